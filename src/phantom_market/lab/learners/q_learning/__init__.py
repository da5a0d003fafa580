"""Provides two learners that estimate the value of each of a few price moves, called levels.

One is a deep Q-network (DQN), and the other is a table of values, the Q-table.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from phantom_market.common.arrays import Array
from phantom_market.common.errors import InputError
from phantom_market.common.options import Option
from phantom_market.common.rules import SHARE, count
from phantom_market.lab.learners.base import Learner, round_up
from phantom_market.lab.learners.epochs import Work
from phantom_market.lab.learners.q_learning.table import table_shape
from phantom_market.lab.learners.shared_options import SIZE, TRACED_OPTIONS
from phantom_market.lab.learners.spec import PolicySpec
from phantom_market.lab.options.config import Config

if TYPE_CHECKING:
    from phantom_market.lab.learners.context import TrainingContext

_BYTES_PER_CELL = 24.0  # The table, its tally of errors and their copies, in float32.


class _EpsilonGreedy(Learner):
    options: ClassVar = {
        "epsilon_start": Option(
            SHARE, "probability of exploring with a random price move at the start of training", 1.0
        ),
        "epsilon_end": Option(
            SHARE, "probability of exploring with a random price move once it has finished falling", 0.05
        ),
        "exploration_fraction": Option(
            SHARE, "share of the run over which the probability of a random price move falls to its final value", 0.2
        ),
    }
    defaults: ClassVar = {"reward": "expected", "anneal_lr": True}
    actions = ("levels", "uniform")
    latest = ("learning_rate", "epsilon")

    def act(self, spec: PolicySpec, params: Any, obs: Array, key: Array | None) -> Array:
        from phantom_market.lab.learners.q_learning import action_values

        return action_values.act(spec, params, obs, key)

    def data_options(self, config: Config) -> tuple[str, ...]:
        return TRACED_OPTIONS


class DQN(_EpsilonGreedy):
    options: ClassVar = _EpsilonGreedy.options | {
        "train_freq": Option(SIZE, "market steps collected for each gradient update", 64),
        "target_update": Option(
            count(), "market steps between copies of the trained network to the target network", 1_000
        ),
    }
    defaults: ClassVar = _EpsilonGreedy.defaults | {
        "steps": 1_000_000,
        "network": "shared",
        "hidden": (64, 64),
        "max_grad_norm": 1.0,
        "num_envs": 128,
        "batch_size": 256,
        "learning_rate": 0.001,
        "discounting": 0.8,
        "buffer_size": 50_000,
        "learning_starts": 2_000,
    }
    on_accelerator: ClassVar = {
        "steps": 20_000_000,
        "num_envs": 1024,
        "batch_size": 2048,
        "train_freq": 512,
        "buffer_size": 500_000,
    }

    def train(self, context: TrainingContext) -> None:
        from phantom_market.lab.learners.q_learning import dqn

        dqn.train(context)

    def round_steps(self, config: Config) -> int:
        return round_up(config.train_freq, config.num_envs)

    def round_work(self, config: Config) -> Work:
        steps = self.round_steps(config)
        updates = steps // config.train_freq
        return Work(steps // config.num_envs + updates, steps, updates * config.batch_size)


class QTable(_EpsilonGreedy):
    options: ClassVar = _EpsilonGreedy.options | {
        "bins": Option(
            count(2, 100_000), "number of bins into which the Q-table divides each feature of the observation", 6
        ),
    }
    defaults: ClassVar = _EpsilonGreedy.defaults | {"steps": 3_000_000, "learning_rate": 0.1, "discounting": 0.7}
    on_accelerator: ClassVar = {"steps": 100_000_000, "num_envs": 4096}
    shapes = ("bins",)
    observation_versions = (1,)

    def train(self, context: TrainingContext) -> None:
        from phantom_market.lab.learners.q_learning import qtable

        qtable.train(context)

    def settle(self, options: dict[str, Any], given: Mapping[str, Any], is_resumed: bool, devices: int) -> None:
        if options["learning_rate"] > 1:
            raise InputError(f"--learning_rate is {options['learning_rate']:g}, but a Q-table's is at most 1. Try 0.1.")

    def round_work(self, config: Config) -> Work:
        return Work(2, config.num_envs, 0)

    def memory(self, config: Config) -> dict[str, float]:
        return {"--bins": _BYTES_PER_CELL * math.prod(table_shape(config))}
