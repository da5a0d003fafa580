"""`Config` holds every option of a training run. Each learner describes its own; see `learners/base.py`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from phantom_market.common import rules
from phantom_market.common.demand import MAX_MARKETS
from phantom_market.common.errors import InputError
from phantom_market.common.named import Named, is_reference
from phantom_market.common.options import Option
from phantom_market.common.records import KERNELS
from phantom_market.common.rules import POSITIVE, ListOf, Number, choice, count, switch, text
from phantom_market.lab.options.world import WORLD_OPTIONS, eval_with_rule, parts_of, pins_of, settings_from
from phantom_market.market.fields import DEFAULT_PRODUCTS, Parts, fields_of, parts_in_use
from phantom_market.market.files.reading import markets_rule
from phantom_market.market.parts.own import targets
from phantom_market.market.populations.classic import RANGE_RULES, Ranges
from phantom_market.market.populations.distribution import POPULATION_RANGES, other_ranges
from phantom_market.market.populations.modes import mode_rule
from phantom_market.results.runs import RunFiles
from phantom_market.shop.settings import SETTING_RULES, Settings


def address_rule(name: str, raw: Any) -> str:
    host, _, port = str(raw).rpartition(":")
    if raw != "auto" and not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise InputError(f"{name} is {rules.shown(raw)}, but it must be host:port or auto. Name the first host.")
    return str(raw)


def _in(group: str) -> Any:
    def option(rule: Callable[..., Any], help: str, default: Any = None, **more: Any) -> Any:
        return dataclasses.field(default=default, metadata={"option": Option(rule, help, default, group, **more)})

    return option


_run, _markets, _saving, _machine = map(_in, ("run", "markets", "saving and watching", "machine"))


@dataclasses.dataclass(frozen=True)
class Config:
    """A resolved run. The options in `learning` are attributes too: `config.learning_rate`."""

    tag: str | None = _run(
        rules.tag, "name of the run and its files; made from the mode, number of markets and seed unless given"
    )
    out: str = _run(text, "folder for the results", "runs")
    seed: int = _run(rules.SEED, "random seed for the training markets and the learner", 0)
    smoke: bool = _run(switch, "do a tiny run, to check that training works", False)
    resume: bool = _run(switch, "continue from the newest checkpoint, or start afresh if there is none", False)
    overwrite: bool = _run(switch, "replace an earlier run that has the same tag", False)
    init_from: str | None = _run(text, "run or checkpoint whose weights training starts from")
    quiet: bool = _run(switch, "print only warnings", False)

    mode: str = _markets(
        mode_rule,
        "what to train on: scaling (many markets), single (the default market) or test:<name> (a named one)",
        "scaling",
    )
    markets: str | None = _markets(markets_rule, "JSON or CSV file of markets to train on")
    holdout: float | None = _markets(
        Number(0, 0.45), "share of a markets file to hold out for testing; an equal share is used for validation"
    )
    jitter: float | None = _markets(
        Number(0, 10),
        "draw --n_markets markets around those of a markets file, with noise of this many standard errors",
    )
    eval_with: dict[str, Any] | None = _markets(
        eval_with_rule,
        "field values for the test markets in place of the run's own, as in alpha=0.6",
        names_others=True,
    )

    num_evals: int = _saving(
        count(1, 100_000), "number of evaluations during training, each of which writes a log row and a checkpoint", 10
    )
    eval_episodes: int = _saving(count(1, 1000), "number of episodes in each market for the final score", 4)
    checkpoint_minutes: float = _saving(POSITIVE, "longest time between checkpoints, in minutes", 10.0)
    keep: int = _saving(count(1), "number of recent checkpoints to keep, as well as the best one", 5)
    tracker: tuple[str, ...] = _saving(
        ListOf(choice("tensorboard", "wandb"), True, True),
        "experiment trackers to log to: tensorboard, wandb or both",
        (),
    )
    project: str | None = _saving(text, "Weights & Biases project (default: WANDB_PROJECT, or phantom-market)")
    entity: str | None = _saving(text, "Weights & Biases user or team")

    threads: int | None = _machine(
        count(1, 1024), "number of CPU threads, which can affect the last digits of results (default: all cores)"
    )
    coordinator: str | None = _machine(
        address_rule, "for a run on several hosts: host:port of process 0, or auto to detect a TPU pod or Slurm"
    )
    num_processes: int | None = _machine(count(1, 100_000), "number of hosts in a run on several hosts")
    process_id: int | None = _machine(count(0, 99_999), "index of this host in a run on several hosts, counting from 0")
    compile_cache: str | None = _machine(
        text, "folder that keeps compiled code between runs, or off (default: in the user's cache folder)"
    )

    # Where these are not given, the learner, the markets file or the machine settles them.
    algo: str = "ppo"
    steps: int = 1
    n_markets: int = 100
    platform: str = "cpu"
    devices: int = 1
    learning: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    n_products: int = DEFAULT_PRODUCTS
    population: str = "classic"
    parts: tuple[Named, ...] = ()
    behaviours: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    pins: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    settings: Settings = Settings()
    ranges: Ranges = Ranges()
    part_ranges: Mapping[str, tuple[float, float]] = dataclasses.field(default_factory=dict)

    def __getattr__(self, name: str) -> Any:
        if name not in (learning := vars(self).get("learning", {})):
            raise AttributeError(f"This run's learner has no option {name}. List it in its `defaults` or `options`.")
        return learning[name]

    @classmethod
    def from_dict(cls, options: Mapping[str, Any], learning: Iterable[str] = ()) -> Config:
        """From checked options, as `to_dict` gives them. `learning` names those of the learner."""
        options = {name: tuple(value) if isinstance(value, list) else value for name, value in options.items()}
        found, parts = {name: value for name, value in options.items() if value is not None}, parts_of(options)
        return cls(
            **{name: found[name] for name in _PLAIN if name in found},
            learning={name: found.get(name) for name in learning},
            behaviours={name: found[name] for name in (*KERNELS, *KERNELS.values()) if name in found},
            pins=pins_of(found, parts),
            settings=settings_from(found),
            ranges=Ranges(**{name: found[f"{name}_range"] for name in RANGE_RULES if f"{name}_range" in found}),
            part_ranges={name.removesuffix("_range"): found[name] for name in other_ranges(parts) if name in found},
        )

    def to_dict(self) -> dict[str, Any]:
        """Every option that applies, under its flag's name."""
        fields = fields_of(parts_in_use(self.own_parts, {**self.part_ranges, **self.pins}))
        ranges = {name: field.range for name, field in fields.items() if field.range}
        if not is_reference(self.population):
            ranges |= vars(self.ranges)
        ranges |= {name: default for name, (default, _, _) in POPULATION_RANGES.get(self.population, {}).items()}
        ranges |= self.part_ranges
        options = {
            **{name: getattr(self, name) for name in _PLAIN},
            **self.learning,
            **self.behaviours,
            **self.pins,
            **{name: getattr(self.settings, name) for name in SETTING_RULES},
        }
        options |= {f"{name}_range": ends for name, ends in ranges.items()}
        return {name: value for name, value in options.items() if value is not None}

    @property
    def own_parts(self) -> Parts:
        return targets(self.parts)

    @property
    def files(self) -> RunFiles:
        assert self.tag is not None, "A run has its tag once it is claimed."
        return RunFiles(Path(self.out), self.tag)


_DECLARED = {field.name: field.metadata["option"] for field in dataclasses.fields(Config) if field.metadata}
_PLAIN = (*_DECLARED, "algo", "steps", "n_markets", "platform", "devices", "n_products", "population", "parts")
# All but the learners' options, which `learners.TRAIN_OPTIONS` adds.
COMMON_OPTIONS: dict[str, Option] = {
    **_DECLARED,
    "steps": Option(
        count(), "length of training, in market steps, or in updates for a learner that counts those", None, "run"
    ),
    "n_markets": Option(count(1, MAX_MARKETS), "number of markets to train on (default: 100)", None, "markets"),
    "platform": Option(choice("cpu", "gpu", "tpu"), "kind of device to run on; detected unless given", None, "machine"),
    "devices": Option(count(1, 4096), "number of devices to use on each host (default: all)", None, "machine"),
    **WORLD_OPTIONS,
}
