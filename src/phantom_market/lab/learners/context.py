"""Defines `TrainingContext`, which gives a learner its settings, its markets and a training loop.

The loop repeats the learner's rounds in compiled batches, called epochs, and reports progress after each one.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, NamedTuple

from phantom_market.market.envs.shim import device_put_replicated  # isort: skip  (It must come before Brax.)
from phantom_market.market.envs.shim import shard_over  # isort: skip  (It must come before Brax.)

import jax
import jax.numpy as jnp
import numpy as np
from brax.envs.base import State
from flax import serialization
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.common.named import Named
from phantom_market.lab.datasets import Dataset
from phantom_market.lab.learners.epochs import Plan
from phantom_market.lab.learners.marketplace_env import MarketplacesEnv
from phantom_market.lab.learners.shared_options import TRACED_OPTIONS
from phantom_market.lab.learners.snapshot import Snapshot, replicas_of
from phantom_market.lab.learners.spec import PolicySpec
from phantom_market.lab.options.config import Config
from phantom_market.market import noise
from phantom_market.market.envs.batched import PopulationEnv, make_shard, shard_indices
from phantom_market.market.populations.solved import MarketSet
from phantom_market.market.runtime.cores import training_devices
from phantom_market.market.runtime.fusion import storing_shared_values
from phantom_market.market.runtime.programs import compiled, run_once
from phantom_market.market.runtime.xla_flags import gpu_options

AXIS = "i"


class Carry(NamedTuple):
    """The values that a learner passes from one round to the next.

    `params` and `state` are saved in checkpoints. `scratch` is not: each device has its own, and it starts afresh.
    """

    params: dict[str, Any]
    state: Any
    scratch: Any
    env_state: State


# (carry, key, share of the run that is done) -> (carry, diagnostics)
Round = Callable[[Carry, jax.Array, jax.Array], tuple[Carry, dict[str, jax.Array]]]


@dataclasses.dataclass(frozen=True)
class TrainingContext:
    """The argument of `Learner.train`, which holds everything that a learner needs for one run.

    Most learners need only `config`, `spec`, `seed`, `environment` and `run_rounds`. `start` is the snapshot to
    continue from, if there is one. `report` may raise an exception to stop the learner. `data_options` are the options
    that the learner passes to its compiled programs as data.
    """

    # The axis of devices, for `jax.lax.pmean` within a round.
    axis: ClassVar[str] = AXIS

    config: Config
    plan: Plan
    population: MarketSet
    start: Snapshot | None
    report: Callable[[Snapshot], None]
    dataset: Dataset | None = None
    data_options: tuple[str, ...] = ()
    _reward_sums: NDArray = dataclasses.field(default_factory=lambda: np.zeros(2))

    @property
    def spec(self) -> PolicySpec:
        return PolicySpec.of(self.config)

    def environment(self, per_product: bool = True) -> PopulationEnv:
        """Returns the training environment. Rewards are sampled, unless the learner has the option `reward`."""
        options = self.config.learning
        reward, discounting = options.get("reward", "sampled"), options.get("discounting", 0.9)
        kind = MarketplacesEnv if self.config.settings.sellers > 1 else PopulationEnv
        return kind(self.config.settings, self.population, reward, discounting, per_product)

    def run_rounds(
        self,
        env: PopulationEnv,
        one_round: Round,
        params: Any,
        state: Any = (),
        make_scratch: Callable[[State], Any] | None = None,
    ) -> None:
        """Repeats `one_round` in compiled epochs on every device, from fresh `params` and `state` or the checkpoint's.

        `params` is a dict of what acting needs, and `state` the rest, such as the optimiser's. One round is
        `Learner.round_steps` market steps: by default, one step of `env`.
        """
        plan, env_state = self.plan, self.start_environments(env)
        scratch = self.program("scratch", self.pmap(make_scratch), env)(env_state) if make_scratch else ()
        carry = Carry(*self.restored(params, state), scratch, env_state)

        def epoch(carry: Carry, key: jax.Array, progress: jax.Array) -> tuple[Carry, jax.Array, dict[str, jax.Array]]:
            key, rounds_key = noise.split(key)
            inputs = noise.split(rounds_key, plan.rounds), progress
            carry, diagnostics = jax.lax.scan(lambda carry, both: one_round(carry, *both), carry, inputs)
            return carry, key, jax.tree.map(jnp.mean, diagnostics)

        on_devices = self.pmap(storing_shared_values(epoch), donate_argnums=0)
        run_epoch, key = self.program("epoch", on_devices, env), self.device_keys(1)
        self.report_carry(plan.start, carry, {})
        for step in range(plan.start, plan.end, plan.epoch_steps):
            # Steps are counted in Python's integers, which do not wrap; the device gets only shares.
            progress = np.float32((step + plan.round_steps * np.arange(plan.rounds, dtype=float)) / plan.end)
            carry, key, diagnostics = run_epoch(carry, key, device_put_replicated(progress, self.devices))
            self.report_carry(step + plan.epoch_steps, carry, diagnostics)

    def pmap(self, function: Callable[..., Any], **options: Any) -> Any:
        """`jax.pmap` over the run's devices, along `axis`."""
        # Several hosts use all of their devices, which is also what JAX assumes.
        return jax.pmap(function, AXIS, devices=self.devices if jax.process_count() == 1 else None, **options)

    def program(self, name: Hashable, pmapped: Any, env: Any) -> Callable[..., Any]:
        """Compiles one of the learner's programs on `env`, with the compiler's options for this device.

        A study's worker keeps a built-in learner's under `name` for its next run. So whatever such a program reads,
        beside its arguments and what `name` holds, must be in `PolicySpec.as_compiled` or be a size of the plan.
        """
        is_ours = not isinstance(self.config.algo, Named)
        options = gpu_options(self.config.platform, needs_autotuning=not (is_ours and self.spec.has_chunks))
        shape = name, PolicySpec.as_compiled(self.config, self.data_options), self.plan.round_steps, self.plan.rounds
        key = self._key(env, *shape) if is_ours else None
        return compiled(pmapped, options, key)

    def _key(self, env: Any, *more: Hashable) -> Hashable | None:
        """None for an environment of another class, which may depend on anything."""
        if type(env) is not PopulationEnv:
            return None
        # The parts are in the markets' type too, but jaxlib 0.10.2 can take two such types for one.
        return (
            env.settings,
            env.reward,
            env.per_product,
            env.stagger,
            env.opens_shops,
            self.config.own_parts,
            *self.devices,
            *more,
        )

    def as_data(self, carry: Carry) -> Config:
        """Returns the config for use in a round, with the learning rate, discount and epsilons as traced values.

        New values of those options then need no new compilation.
        """
        return dataclasses.replace(
            self.config, learning={**self.config.learning, **carry.env_state.info["coefficients"]}
        )

    def restored(self, params: Any, state: Any) -> tuple[Any, Any]:
        """Returns `params` and `state` on every device, with the values in `start` replacing the fresh ones."""
        if not isinstance(params, dict):
            raise InputError(
                f"The params of {self.config.algo} must be a dict, as a checkpoint's are. Wrap them in one."
            )
        if self.start:
            params = serialization.from_state_dict(params, self.start.params)
            state = serialization.from_state_dict(state, self.start.state) if self.start.state else state
        return device_put_replicated((params, state), self.devices)

    def report_carry(self, step: int, carry: Carry, diagnostics: dict[str, Any]) -> None:
        params, state = (serialization.to_state_dict(tree) for tree in (carry.params, carry.state))
        self.report(self.snapshot(step, params, state, carry.env_state, diagnostics))

    @property
    def devices(self) -> list[Any]:
        return training_devices(self.config.devices)

    @property
    def device_count(self) -> int:
        """The number of devices over all hosts."""
        return self.config.devices * jax.process_count()

    @property
    def ranks(self) -> range:
        """The indices of this host's devices among all."""
        first = jax.process_index() * self.config.devices
        return range(first, first + self.config.devices)

    @property
    def seed(self) -> int:
        """The learner's seed. It depends on the starting step, so a resumed run repeats no random numbers."""
        return int(np.random.SeedSequence([self.config.seed, self.plan.start]).generate_state(1)[0] >> 1)

    def device_keys(self, stream: int) -> jax.Array:
        """A key on each of this host's devices, different on every device of the run."""
        keys = [np.random.SeedSequence([self.seed, stream, rank]).generate_state(2) for rank in self.ranks]
        return shard_over(np.stack(keys), self.devices)

    def start_environments(self, env: PopulationEnv) -> State:
        """Each device's environments, at its place in its own part of the population."""
        cursors = list(self.start.cursors) if self.start else []
        if len(cursors) != self.device_count:
            cursors = [min(cursors, default=0) * len(cursors) // self.device_count] * self.device_count
        shards = [make_shard(self.population, rank, self.device_count, cursors[rank]) for rank in self.ranks]
        stacked = shard_over(jax.tree.map(lambda *parts: np.stack(parts), *shards), self.devices)
        n_envs, keys = self.config.num_envs // self.device_count, self.device_keys(0)
        start = jax.vmap(functools.partial(env.start, n_envs=n_envs), axis_name=AXIS)
        state = run_once(start, self._key(env, "start", n_envs), out_shardings=keys.sharding)(stacked, keys)
        values = {name: np.float32(value) for name, value in self.config.learning.items() if name in TRACED_OPTIONS}
        return state.replace(info=state.info | {"coefficients": device_put_replicated(values, self.devices)})

    def snapshot(self, step: int, params: Any, state: Any, env_state: State, diagnostics: dict[str, Any]) -> Snapshot:
        """Builds a `Snapshot` from values with a leading axis of devices. `cursors` and `seen` cover this host."""
        shard = env_state.info["shard"]
        diagnostics, cursors, seen_rows, sums = jax.device_get(
            (diagnostics, shard.cursor, shard.seen, env_state.info["reward_sums"])
        )
        seen = np.zeros(len(self.population), bool)
        for rank, rows in zip(self.ranks, seen_rows, strict=True):
            indices = shard_indices(len(seen), rank, self.device_count)
            seen[indices] |= rows[: len(indices)]
        params, state = replicas_of(params, state)
        means = {name: float(np.mean(values)) for name, values in diagnostics.items()}
        reward, played = np.asarray(sums, float).sum(axis=(0, 1)) - self._reward_sums
        self._reward_sums[:] += reward, played
        if played:
            means["online_score"] = float(reward / played)
        return Snapshot(step, params, state, cursors.tolist(), seen, means)
