"""`Learner`: the one description of a learner. Nothing here, or in a description's module, imports JAX."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from phantom_market.core.arrays import Array
from phantom_market.core.named import Named, load, wrong_kind
from phantom_market.core.rules import NOT_NEGATIVE, SHARE, ListOf, Number, OursOrYours, choice, count, switch, text
from phantom_market.learners.epochs import Work, rounds_in_an_epoch
from phantom_market.options.config import Config
from phantom_market.options.option import Option

if TYPE_CHECKING:
    from phantom_market.learners.context import TrainingContext
    from phantom_market.learners.spec import PolicySpec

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
            OursOrYours(("shared", "mlp", "attention"), _network), "the network, or yours as module:name"
        ),
        "hidden": Option(_LAYERS, "widths of the hidden layers"),
        "value_hidden": Option(_LAYERS, "widths of the critic's hidden layers"),
        "activation": Option(choice(*ACTIVATIONS), "the hidden layers' activation"),
        "precision": Option(choice("float32", "bfloat16"), "arithmetic in the networks; weights stay float32"),
        "num_envs": Option(SIZE, "markets stepped at once, over all devices"),
        "batch_size": Option(SIZE, "rows in one gradient step (for PPO and A2C, each is an unroll)"),
        "learning_rate": Option(RATE, "the learning rate"),
        "anneal_lr": Option(switch, "let the learning rate fall to 0"),
        "discounting": Option(SHARE, "discount factor"),
        "max_grad_norm": Option(NOT_NEGATIVE, "clip on the gradient's norm; 0 for none"),
        "reward": Option(
            choice("shaped", "expected", "sampled"), "the reward that it learns from; see docs/training.md"
        ),
        "buffer_size": Option(count(1, 2**30), "market steps kept for replay, beside any dataset"),
        "learning_starts": Option(count(0), "market steps before the first update"),
        "dataset": Option(text, "the .npz of logged transitions, from `phantom collect`"),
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
    """A way to train a policy. Define `train` and `act`; the rest has defaults. docs/extending.md has an example.

    options: its own flags, each with its default on a CPU.
    defaults: for `steps` and the `SHARED_OPTIONS` that it uses. `network` brings `NETWORK_DEFAULTS`.
    on_accelerator, on_smoke, on_wide: what changes on a GPU or TPU, with `--smoke`, and from observation version 2 on.
    on_dynamic: what changes from version 3 on, unless the device, the network or `--smoke` has changed it.
    observation_versions: those that it can read. The first is its default in a market with a wide field, and 3,
    if it is among them, in one with a dynamic field.
    actions: the action modes that it can use, its default first.
    shapes: those of its own options that its weights depend on, which a resumed run must keep.
    acting: those that only change how a trained policy acts, which `evaluate` therefore takes.
    weights: a name shared by learners whose weights fit each other.
    latest: the diagnostics for which a log's row takes the newest value rather than the mean.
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
        """Trains as `context.plan` says. `context.run_rounds` does the looping, saving and resuming."""
        raise NotImplementedError

    def act(self, spec: PolicySpec, params: Any, obs: Array, key: Array | None) -> Array:
        """The trained policy: observations (..., size) to actions (..., action_size), without exploring."""
        raise NotImplementedError

    def settle(self, options: dict[str, Any], given: Mapping[str, Any], is_resumed: bool, devices: int) -> None:
        """Makes the `options` that were not `given` agree with those that were, or refuses them."""

    def round_steps(self, config: Config) -> int:
        """The steps in its smallest unit of work."""
        return int(config.num_envs)

    def round_work(self, config: Config) -> Work | None:
        """What one round does, from which an epoch on a GPU gets its length. Without it, that is a million steps."""
        return None

    def data_options(self, config: Config) -> tuple[str, ...]:
        """The options that a built-in learner passes as data. Runs that differ only in them share their programs."""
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
        """The steps taken in markets by the time that it has done `steps` of its own."""
        return steps

    def milestones(self, config: Config) -> tuple[int, ...]:
        """Steps that get an evaluation and a checkpoint, beside the regular ones."""
        return ()

    def memory(self, config: Config) -> dict[str, float]:
        """Rough bytes that it needs beside its networks, batches and replay, under the flags that shrink them."""
        return {}

    def check_resume(self, stored: Mapping[str, Any], step: int, config: Config) -> None:
        """Refuses a `config` that cannot go on from `step` of a run with the `stored` options."""

    def defaults_for(
        self, platform: str = "cpu", network: Any = None, smoke: bool = False, is_wide: bool = False
    ) -> dict[str, Any]:
        """Every option that it takes, with its default."""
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
