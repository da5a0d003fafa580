"""Defines `Learner`, the base class of every training algorithm, and the options that learners share.

Neither this module nor one that defines a built-in learner imports JAX when it is loaded.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from phantom_market.common.arrays import Array
from phantom_market.common.named import Named, load, wrong_kind
from phantom_market.common.options import Option
from phantom_market.common.rules import NOT_NEGATIVE, SHARE, ListOf, Number, OursOrYours, choice, count, switch, text
from phantom_market.lab.learners.epochs import Work, rounds_in_an_epoch
from phantom_market.lab.options.config import Config

if TYPE_CHECKING:
    from phantom_market.lab.learners.context import TrainingContext
    from phantom_market.lab.learners.spec import PolicySpec

ACTIVATIONS = ("relu", "swish", "tanh", "gelu", "elu")
SIZE, RATE = count(1, 2**24), Number(0, 1e38, above=True)
_LAYERS = ListOf(count(1, 16_384))
_SMOKE = {"steps": 40_960, "num_envs": 128, "batch_size": 32}
_MLP_ON_CPU = {"hidden": (64, 64), "learning_rate": 0.001}
_MLP_ON_ACCELERATOR = {"hidden": (256, 256, 128), "value_hidden": (256, 256, 128), "learning_rate": 0.0003}
NETWORK_EXPECTED = "a Flax module class with the attributes hidden, outputs and activation"


def _network(label: str, raw: Any) -> Named:
    named = load(label, raw, NETWORK_EXPECTED)
    attributes = getattr(named.target, "__dataclass_fields__", {}) if hasattr(named.target, "apply") else {}
    if not isinstance(named.target, type) or not {"hidden", "outputs", "activation"} <= attributes.keys():
        raise wrong_kind(label, named, NETWORK_EXPECTED)
    return named


def in_group(group: str, options: Mapping[str, Option]) -> dict[str, Option]:
    return {name: dataclasses.replace(option, group=group) for name, option in options.items()}


# A learner takes those of these that it gives a default for.
SHARED_OPTIONS = in_group(
    "learner",
    {
        "network": Option(
            OursOrYours(("shared", "mlp", "attention"), _network),
            "the policy's neural network: a built-in architecture, or your own Flax module as module:name",
        ),
        "hidden": Option(_LAYERS, "widths of the network's hidden layers, such as 64,64"),
        "value_hidden": Option(
            _LAYERS, "widths of the hidden layers of the critic, the network that estimates future reward"
        ),
        "activation": Option(choice(*ACTIVATIONS), "activation function of the hidden layers"),
        "precision": Option(
            choice("float32", "bfloat16"),
            "floating-point type of the networks' arithmetic; the weights are always stored as float32",
        ),
        "num_envs": Option(SIZE, "number of markets simulated in parallel, in total over all devices"),
        "batch_size": Option(
            SIZE, "samples in one gradient step; for PPO and A2C, a sample is a sequence of --unroll_length steps"
        ),
        "learning_rate": Option(RATE, "step size of the learner's updates"),
        "anneal_lr": Option(switch, "lower the learning rate gradually to 0 over the run"),
        "discounting": Option(SHARE, "discount factor on future rewards"),
        "max_grad_norm": Option(NOT_NEGATIVE, "clip each gradient to this norm; 0 turns clipping off"),
        "reward": Option(
            choice("shaped", "expected", "sampled"),
            "the training reward: sampled from sales, its expected value, or shaped (the change in that value)",
        ),
        "buffer_size": Option(count(1, 2**30), "market steps kept in the replay buffer, in addition to any --dataset"),
        "learning_starts": Option(count(0), "market steps to collect in the replay buffer before learning from it"),
        "dataset": Option(text, "an .npz file of logged transitions to learn from, as `phantom collect` writes"),
    },
)
# What `TrainingContext.as_data` traces.
TRACED_OPTIONS = ("learning_rate", "discounting", "epsilon_start", "epsilon_end")
# What `action_network` reads.
NETWORK_DEFAULTS = {"network": "shared", "hidden": (32, 32), "activation": "relu", "precision": "float32"}


class Plan(NamedTuple):
    """The rest of a run: `epochs` compiled calls, each of `rounds` rounds of `round_steps` steps."""

    start: int
    round_steps: int
    rounds: int
    epochs: int

    @property
    def epoch_steps(self) -> int:
        return self.round_steps * self.rounds

    @property
    def end(self) -> int:
        return self.start + self.epochs * self.epoch_steps


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


class Learner:
    """The base class of an algorithm that trains a policy.

    Define `train` and `act`; everything else has a default. docs/extending.md has an example.

    options: the learner's own flags, each with its default on a CPU.
    defaults: the defaults of `steps` and of the `SHARED_OPTIONS` that it uses. `network` adds `NETWORK_DEFAULTS`.
    on_accelerator, on_smoke: the defaults that change on a GPU or TPU, and with `--smoke`.
    on_wide: the defaults that change from observation version 2 on.
    on_dynamic: the defaults that change from version 3 on, unless the device, network or `--smoke` has changed them.
    observation_versions: the versions that it can read. The first is its default in a market with a field of the wide
    population. Version 3, if it is listed, is its default in one with a field of the dynamic population.
    actions: the action modes that it can use, with its default first.
    shapes: those of its own options that its weights depend on, which a resumed run must keep.
    acting: the options that only change how a trained policy acts, which `evaluate` therefore accepts.
    weights: a name shared by learners that can load each other's weights.
    latest: the diagnostics for which the log records the newest value rather than the mean.
    """

    options: ClassVar[Mapping[str, Option]] = {}
    defaults: ClassVar[Mapping[str, Any]] = {}
    on_accelerator: ClassVar[Mapping[str, Any]] = {}
    on_smoke: ClassVar[Mapping[str, Any]] = {}
    on_wide: ClassVar[Mapping[str, Any]] = {}
    on_dynamic: ClassVar[Mapping[str, Any]] = {}
    observation_versions: ClassVar[tuple[int, ...]] = (2, 1, 3)
    actions: ClassVar[tuple[str, ...]] = ("continuous",)
    shapes: ClassVar[tuple[str, ...]] = ()
    acting: ClassVar[tuple[str, ...]] = ()
    weights: ClassVar[str | None] = None
    latest: ClassVar[tuple[str, ...]] = ("learning_rate",)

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
        total, left = (-(-steps // unit) for steps in (config.steps, max(0, config.steps - start)))
        longest = max(1, min(rounds_in_an_epoch(config, unit, self.round_work(config)), total // config.num_evals))
        # Epochs that fit the whole run too, so that a resumed run finds its code compiled.
        rounds = next(n for n in range(longest, 0, -1) if max(-total % n, -left % n) <= 0.01 * total)
        return Plan(start, unit, rounds, max(0, -(-(config.steps - start) // (unit * rounds))))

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
        self, platform: str = "cpu", network: Any = None, smoke: bool = False, is_wide: bool = False
    ) -> dict[str, Any]:
        """Returns every option that the learner takes, with its default."""
        found = {"steps": 1_000_000, "num_envs": 256, **(NETWORK_DEFAULTS if "network" in self.defaults else {})}
        found |= {name: option.default for name, option in self.options.items()} | dict(self.defaults)
        changes = dict(self.on_wide if is_wide else {}) | dict({} if platform == "cpu" else self.on_accelerator)
        if network == "mlp":
            changes |= _MLP_ON_CPU if platform == "cpu" else _MLP_ON_ACCELERATOR
        if smoke:
            changes |= _SMOKE | dict(self.on_smoke)
        return found | {name: value for name, value in changes.items() if name in found}

    @property
    def names(self) -> tuple[str, ...]:
        """The options that go into `Config.learning`."""
        return tuple(name for name in self.defaults_for() if name != "steps")
