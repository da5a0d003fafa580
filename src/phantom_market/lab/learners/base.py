"""`Learner`, the base class of every training algorithm, and the order in which its tables of defaults apply.

Neither this module nor one that defines a built-in learner imports JAX when it is loaded.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from phantom_market.common.arrays import Array
from phantom_market.common.options import Option
from phantom_market.lab.learners.epochs import Plan, Work, rounds_in_an_epoch
from phantom_market.lab.learners.spec import PolicySpec
from phantom_market.lab.options.config import Config

if TYPE_CHECKING:
    from phantom_market.lab.learners.context import TrainingContext

# The defaults of every learner, and those that `action_network` adds if its `defaults` name a network.
_EVERY_LEARNER = {"steps": 1_000_000, "num_envs": 256}
NETWORK_DEFAULTS = {"network": "shared", "hidden": (32, 32), "activation": "relu", "precision": "float32"}
# What `--network mlp` and `--smoke` change, in each learner that has these options.
_MLP_ON_CPU = {"hidden": (64, 64), "learning_rate": 0.001}
_MLP_ON_ACCELERATOR = {"hidden": (256, 256, 128), "value_hidden": (256, 256, 128), "learning_rate": 0.0003}
_SMOKE = {"steps": 40_960, "num_envs": 128, "batch_size": 32}
# The share by which a run may grow so that its epochs are equal.
_MOST_EXTRA_ROUNDS = 0.01


def _units_in(value: int, unit: int) -> int:
    """Rounded up, and exact for integers of any size."""
    return -(-value // unit)


def round_up(value: int, unit: int) -> int:
    return _units_in(value, unit) * unit


class Learner:
    """The base class of an algorithm that trains a policy.

    Define `train` and `act`; everything else has a default. docs/extending.md has an example.

    options: the learner's own flags, each with its default on a CPU.
    defaults: the defaults of `steps` and of the `SHARED_OPTIONS` that it uses. `network` adds `NETWORK_DEFAULTS`.

    Five tables change those defaults. Where several apply, the later one wins, and a flag wins over them all:

    on_wide: from observation version 2 on, which the wide population has.
    on_dynamic: from version 3 on, which the dynamic population has.
    on_accelerator: on a GPU or TPU.
    tuned: by (platform, observation version), for a full run of the `shared` or `attention` network.
    on_smoke: with `--smoke`.

    observation_versions: the versions that it can read. The first is its default in a market with a field of the wide
    population. Version 3, if it is listed, is its default in one with a field of the dynamic population, and version 4
    in one whose money moves.
    actions: the action modes that it can use, with its default first.
    shapes: those of its own options that its weights depend on, which a resumed run must keep.
    acting: the options that only change how a trained policy acts, which `evaluate` therefore accepts.
    weights: a name shared by learners that can load each other's weights.
    latest: the diagnostics for which the log records the newest value rather than the mean.
    least_envs_per_core: if set, a run on a CPU makes a device of each core that would have so many environments.
    """

    options: ClassVar[Mapping[str, Option]] = {}
    defaults: ClassVar[Mapping[str, Any]] = {}
    on_wide: ClassVar[Mapping[str, Any]] = {}
    on_dynamic: ClassVar[Mapping[str, Any]] = {}
    on_accelerator: ClassVar[Mapping[str, Any]] = {}
    tuned: ClassVar[Mapping[tuple[str, int], Mapping[str, Any]]] = {}
    on_smoke: ClassVar[Mapping[str, Any]] = {}
    observation_versions: ClassVar[tuple[int, ...]] = (2, 1, 3, 4)
    actions: ClassVar[tuple[str, ...]] = ("continuous",)
    shapes: ClassVar[tuple[str, ...]] = ()
    acting: ClassVar[tuple[str, ...]] = ()
    weights: ClassVar[str | None] = None
    latest: ClassVar[tuple[str, ...]] = ("learning_rate",)
    least_envs_per_core: ClassVar[int | None] = None

    def train(self, context: TrainingContext) -> None:
        """Trains for the steps in `context.plan`. `context.run_rounds` does the looping, saving and resuming."""
        raise NotImplementedError

    def act(self, spec: PolicySpec, params: Any, obs: Array, key: Array | None) -> Array:
        """Returns the policy's actions (..., action_size) for observations (..., size), without exploring."""
        raise NotImplementedError

    def settle(self, options: dict[str, Any], given: Mapping[str, Any], is_resumed: bool, devices: int) -> None:
        """Adjusts the `options` that were not `given` to agree with those that were, or raises an error."""

    def round_steps(self, config: Config) -> int:
        """Returns the number of steps in a round, which is the learner's smallest unit of work."""
        return int(config.num_envs)

    def round_work(self, config: Config) -> Work | None:
        """Returns the work in one round, which sets an epoch's length on a GPU. None means a million steps."""
        return None

    def data_options(self, config: Config) -> tuple[str, ...]:
        """Returns the options passed to compiled code as data. Runs that differ only in them share that code."""
        return ()

    def plan(self, config: Config, start: int = 0) -> Plan:
        """Rounds the steps up to whole rounds, and by at most 1% more to get equal epochs."""
        unit = self.round_steps(config)
        total = _units_in(config.steps, unit)
        left = _units_in(max(0, config.steps - start), unit)
        longest = max(1, min(rounds_in_an_epoch(config, unit, self.round_work(config)), total // config.num_evals))
        # Epochs that fit the whole run too, so that a resumed run finds its code compiled.
        rounds = next(n for n in range(longest, 0, -1) if max(-total % n, -left % n) <= _MOST_EXTRA_ROUNDS * total)
        return Plan(start, unit, rounds, _units_in(left, rounds))

    def market_steps(self, config: Config, steps: int) -> int:
        """Returns how many steps it has taken in markets after `steps` of its own."""
        return steps

    def milestones(self, config: Config) -> tuple[int, ...]:
        """Returns the steps that get an evaluation and a checkpoint, in addition to the regular ones."""
        return ()

    def memory(self, config: Config) -> dict[str, float]:
        """Estimates the bytes needed beyond networks, batches and replay, keyed by the flags that reduce them."""
        return {}

    def check_resume(self, stored: Mapping[str, Any], step: int, config: Config) -> None:
        """Raises an error if `config` cannot resume, at `step`, a run that had the `stored` options."""

    def defaults_for(
        self, platform: str = "cpu", network: Any = None, smoke: bool = False, *, observation_version: int = 1
    ) -> dict[str, Any]:
        """Returns every option that the learner takes, with its default."""
        found = {
            **_EVERY_LEARNER,
            **(NETWORK_DEFAULTS if "network" in self.defaults else {}),
            **{name: option.default for name, option in self.options.items()},
            **self.defaults,
        }
        is_tuned = network in (None, "shared", "attention") and not smoke
        tables: list[tuple[bool, Mapping[str, Any]]] = [
            (observation_version >= 2, self.on_wide),
            (observation_version >= 3, self.on_dynamic),
            (platform != "cpu", self.on_accelerator),
            (network == "mlp", _MLP_ON_CPU if platform == "cpu" else _MLP_ON_ACCELERATOR),
            (is_tuned, self.tuned.get((platform, observation_version), {})),
            (smoke, {**_SMOKE, **self.on_smoke}),
        ]
        for applies, table in tables:
            if applies:
                found |= {name: value for name, value in table.items() if name in found}
        return found

    @property
    def names(self) -> tuple[str, ...]:
        """The options that go into `Config.learning`."""
        return tuple(name for name in self.defaults_for() if name != "steps")
