"""Offers flow map Q-guidance (FMQ) as an object, for callers who step the shop themselves."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import serialization
from numpy.typing import ArrayLike

from phantom_market.common.errors import InputError, RunFailed
from phantom_market.common.named import require_named_again
from phantom_market.common.records import make_checkpoint
from phantom_market.common.rules import count
from phantom_market.common.writes import StrPath, output_file
from phantom_market.lab.datasets import Dataset, load_dataset
from phantom_market.lab.learners.fmq import updates
from phantom_market.lab.learners.replay import Replay, Transition
from phantom_market.lab.learners.resolve import resolve
from phantom_market.lab.learners.spec import PolicySpec
from phantom_market.lab.learners.trained import TrainedPolicy
from phantom_market.lab.options.world import without_former_parts
from phantom_market.market.runtime.programs import in_32_bits
from phantom_market.shop.policy_files import read_policy_file, write_pickle

_MOST_SKIPPED_IN_A_ROW = 100


class FMQ:
    """Trains a policy by flow map Q-guidance (FMQ) in a shop that you step yourself.

    Call `train_offline()`, then `freeze_anchor()`, and then `act` and `store_and_update` for each step. `options` are
    FMQ's flags of `phantom train`. `checkpoint` is the `.pkl` of an FMQ run to continue from, whose options apply
    unless you give others.
    """

    @in_32_bits
    def __init__(self, dataset: Dataset | StrPath, checkpoint: StrPath | None = None, **options: Any) -> None:
        dataset = dataset if isinstance(dataset, Dataset) else load_dataset(dataset)
        record = read_policy_file(checkpoint) if checkpoint else None
        if record and (algo := record["config"].get("algo")) != "fmq":
            raise InputError(f"{checkpoint} is a {algo} run, but it must be FMQ's. Use one.")
        # The caller runs the shop, so the markets that the checkpoint came from have no say.
        unplaced = {"parts": (), "population": "classic", "demand": None}
        stored = without_former_parts(record, ()) | unplaced if record else {}
        require_named_again(stored, options, checkpoint)
        given = {
            "algo": "fmq",
            "n_products": dataset.n_products,
            "observation_version": dataset.observation_version,
            **options,
        }
        self.config = config = resolve(given, inherited=stored | dataset.layout_options())
        dataset.check_fits(config.n_products, config.settings)

        self.params = record["params"] if record else updates.fresh_params(config, dataset, config.seed)
        self.state = updates.fresh_state(self.params)
        self._is_frozen = False
        if record:
            self.state = serialization.from_state_dict(self.state, record["learner"]["state"])
            self._is_frozen = record.get("is_frozen", record["step"] > record["config"]["offline_steps"])
        self._logged = jax.device_put(updates.logged_rows(config, dataset))
        self._replay = Replay.empty(self._logged, config.buffer_size)
        self._key = jax.random.fold_in(jax.random.PRNGKey(config.seed), self.state["k"])
        self._skipped_in_a_row = 0

        def update(is_online: bool, params: Any, state: Any, logged: Transition, replay: Any, key: jax.Array) -> Any:
            batch_key, update_key = jax.random.split(key)
            batch = updates.mixed_batch(logged, replay, batch_key, config.batch_size)
            return updates.update(config, params, state, batch, update_key, is_online)

        def offline(params: Any, state: Any, logged: Transition, keys: jax.Array) -> Any:
            def one(both: Any, key: jax.Array) -> Any:
                *both, figures = update(False, both[0], both[1], logged, None, key)
                return tuple(both), figures

            return jax.lax.scan(one, (params, state), keys)

        self._offline, self._online = jax.jit(offline), jax.jit(functools.partial(update, True))
        self._explore = jax.jit(functools.partial(updates.explore, config))
        self._store = jax.jit(Replay.add, donate_argnums=0)

    @in_32_bits
    def train_offline(self, steps: int | None = None) -> dict[str, float]:
        """Makes `steps` updates on the dataset, by default `offline_steps`.

        Returns the losses and other diagnostics, averaged over the last hundred updates.
        """
        steps = count(0)("steps", self.config.offline_steps if steps is None else steps)
        if not steps:
            return {}
        skipped = int(self.state["skipped_updates"])
        keys = jax.random.split(self._next_key(), steps)
        (self.params, self.state), figures = self._offline(self.params, self.state, self._logged, keys)
        if (skipped := int(self.state["skipped_updates"]) - skipped) > max(steps / 2, 1):
            raise RunFailed(f"{skipped} of {steps} updates had a loss that was not finite. Try lower learning rates.")
        return {name: float(values[-100:].mean()) for name, values in figures.items()}

    def freeze_anchor(self) -> None:
        """Stores a frozen copy of the actor, called the anchor, which the online updates stay close to."""
        self.state, self._is_frozen = updates.freeze_anchor(self.params, self.state), True

    @in_32_bits
    def act(self, obs: ArrayLike) -> jax.Array:
        """Returns exploring actions, each one step from fresh noise, for one observation or a batch (rows, size).

        Use `policy` to act without exploring.
        """
        action, bad_actions = self._explore(self.params, jnp.atleast_2d(jnp.asarray(obs)), self._next_key())
        self.state = self.state | {"bad_actions": self.state["bad_actions"] + bad_actions}
        return action.reshape(*np.shape(obs)[:-1], -1)

    @in_32_bits
    def store_and_update(
        self,
        obs: ArrayLike,
        action: ArrayLike,
        reward: ArrayLike,
        next_obs: ArrayLike,
        terminated: ArrayLike = False,
        product_rewards: ArrayLike | None = None,
    ) -> dict[str, float]:
        """Stores one transition or a batch, makes one update, and returns that update's diagnostics.

        Until `learning_starts` transitions are stored, it makes no update and returns an empty dict. `next_obs` is the
        observation from before any reset, and reaching a time limit does not count as `terminated`. If the dataset has
        `product_rewards` and this call has none, the reward is shared equally among the products.
        """
        if not self._is_frozen:
            raise InputError("Online updates stay near the anchor, but there is none yet. Call freeze_anchor() first.")
        rewards, clip = np.atleast_1d(reward), self.config.action_clip
        ended = np.broadcast_to(terminated, rewards.shape)
        parts = None if product_rewards is None else np.atleast_2d(product_rewards)
        actions = np.clip(np.atleast_2d(action), -clip, clip)
        checked = Dataset(
            np.atleast_2d(obs), actions, rewards, np.atleast_2d(next_obs), ended, np.zeros_like(ended), parts
        )
        checked.check_fits(self.config.n_products, self.config.settings)
        rows, width = updates.logged_rows(self.config, checked), self._logged.reward.shape[-1]
        if rows.reward.shape[-1] != width:
            rows = rows._replace(reward=jnp.repeat(checked.rewards[:, None], width, axis=1))
        self._replay = self._store(self._replay, rows)
        if self._replay.filled < min(self.config.learning_starts, self.config.buffer_size):
            return {}
        skipped = int(self.state["skipped_updates"])
        self.params, self.state, figures = self._online(
            self.params, self.state, self._logged, self._replay, self._next_key()
        )
        self._skipped_in_a_row = self._skipped_in_a_row + 1 if self.state["skipped_updates"] > skipped else 0
        if self._skipped_in_a_row >= _MOST_SKIPPED_IN_A_ROW:
            raise RunFailed(
                f"{self._skipped_in_a_row} updates in a row had a loss that was not finite. Try lower rates."
            )
        return {name: float(value) for name, value in figures.items()}

    @property
    def policy(self) -> TrainedPolicy:
        """The current policy, which chooses its actions as the option `selector` says."""
        return TrainedPolicy(self.params, PolicySpec.of(self.config))

    def save(self, path: StrPath, overwrite: bool = False) -> None:
        """Writes a `.pkl` that `load_policy`, `evaluate`, `--init_from` and `checkpoint=` open."""
        params, state = (jax.device_get(serialization.to_state_dict(tree)) for tree in (self.params, self.state))
        record = make_checkpoint(self.config.to_dict(), params, int(state["k"]), {"state": state})
        record["is_frozen"] = self._is_frozen
        write_pickle(output_file(path, overwrite), record)

    def _next_key(self) -> jax.Array:
        self._key, key = jax.random.split(self._key)
        return key
