"""What every learner is given, and what it reports after each epoch."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from phantom_market.shim import shard_over  # isort: skip  (It must come before Brax.)

import jax
import numpy as np
from brax.envs.base import State
from numpy.typing import NDArray

from phantom_market.files.datasets import Dataset
from phantom_market.market_sets import MarketSet
from phantom_market.options.config import Config
from phantom_market.options.sizes import Plan
from phantom_market.population_env import PopulationEnv, make_shard, shard_indices

AXIS = "i"


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """A learner between two epochs, in built-in types and NumPy arrays.

    params: what acting needs. state: the rest that going on needs, such as the optimiser's moments.
    cursors: each device's place in its part of the population. seen: bool (n_markets,).
    """

    step: int
    params: dict[str, Any]
    state: dict[str, Any] = dataclasses.field(default_factory=dict)
    cursors: Sequence[int] = ()
    seen: NDArray | None = None
    diagnostics: dict[str, float] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Job:
    """`start` is where to go on from, if anywhere. `report` may raise to stop the learner."""

    config: Config
    plan: Plan
    population: MarketSet
    start: Snapshot | None
    report: Callable[[Snapshot], None]
    dataset: Dataset | None = None
    _takings: NDArray = dataclasses.field(default_factory=lambda: np.zeros(2))

    @property
    def devices(self) -> list[Any]:
        return jax.local_devices()[: self.config.devices]

    @property
    def device_count(self) -> int:
        """Over all hosts."""
        return self.config.devices * jax.process_count()

    @property
    def ranks(self) -> range:
        """The indices of this host's devices among all."""
        first = jax.process_index() * self.config.devices
        return range(first, first + self.config.devices)

    @property
    def seed(self) -> int:
        """Depends on the step too, so that a resumed run replays no random numbers."""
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
        start = functools.partial(env.start, n_envs=self.config.num_envs // self.device_count)
        return jax.pmap(start, axis_name=AXIS)(stacked, self.device_keys(0))

    def snapshot(self, step: int, params: Any, state: Any, env_state: State, diagnostics: dict[str, Any]) -> Snapshot:
        """From values with a leading axis of devices. `cursors` and `seen` cover this host only."""
        shard = env_state.info["shard"]
        params, state, diagnostics, cursors, seen_rows = jax.device_get(
            (params, state, diagnostics, shard.cursor, shard.seen)
        )
        seen = np.zeros(len(self.population), bool)
        for rank, rows in zip(self.ranks, seen_rows, strict=True):
            indices = shard_indices(len(seen), rank, self.device_count)
            seen[indices] |= rows[: len(indices)]
        params, state = jax.tree.map(lambda replicas: np.array(replicas[0]), (params, state))
        means = {name: float(np.mean(values)) for name, values in diagnostics.items()}
        earned, played = np.asarray(env_state.info["takings"], float).sum(axis=(0, 1)) - self._takings
        self._takings[:] += earned, played
        if played:
            means["online_score"] = float(earned / played)
        return Snapshot(step, params, state, cursors.tolist(), seen, means)
