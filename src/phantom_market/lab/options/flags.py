"""The flags of `train`, as one frozen value.

A field of `RunOptions` is at once a flag, a config-file key, a Python keyword and an attribute of `Config`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phantom_market.common import rules
from phantom_market.common.demand import MAX_MARKETS
from phantom_market.common.errors import InputError
from phantom_market.common.options import flag, option, table_of
from phantom_market.common.rules import POSITIVE, ListOf, Number, choice, count, switch, text
from phantom_market.lab.options.world import eval_with_rule
from phantom_market.market.files.reading import markets_rule
from phantom_market.market.populations.named import mode_rule
from phantom_market.results.runs import RunFiles

# The headings of `--help`.
_RUN, _MARKETS, _SAVING, _MACHINE = "run", "markets", "saving and watching", "machine"
_HOST_FLAGS = ("coordinator", "num_processes", "process_id")


def address_rule(name: str, raw: Any) -> str:
    host, _, port = str(raw).rpartition(":")
    if raw != "auto" and not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise InputError(f"{name} is {rules.shown(raw)}, but it must be host:port or auto. Name the first host.")
    return str(raw)


@dataclasses.dataclass(frozen=True)
class RunOptions:
    """The options that every run has, whatever its learner and its markets."""

    tag: str | None = option(
        rules.tag,
        "name of the run and its files; made from the mode, number of markets and seed unless given",
        None,
        _RUN,
    )
    out: str = option(text, "folder for the results", "runs", _RUN)
    seed: int = option(rules.SEED, "random seed for the training markets and the learner", 0, _RUN)
    smoke: bool = option(switch, "do a tiny run, to check that training works", False, _RUN)
    resume: bool = option(switch, "continue from the newest checkpoint, or start afresh if there is none", False, _RUN)
    overwrite: bool = option(switch, "replace an earlier run that has the same tag", False, _RUN)
    init_from: str | None = option(text, "run or checkpoint whose weights training starts from", None, _RUN)
    quiet: bool = option(switch, "print only warnings", False, _RUN)

    mode: str = option(
        mode_rule,
        "what to train on: scaling (many markets), single (the default market) or test:<name> (a named one)",
        "scaling",
        _MARKETS,
    )
    markets: str | None = option(markets_rule, "JSON or CSV file of markets to train on", None, _MARKETS)
    holdout: float | None = option(
        Number(0, 0.45),
        "share of a markets file to hold out for testing; an equal share is used for validation",
        None,
        _MARKETS,
    )
    jitter: float | None = option(
        Number(0, 10),
        "draw --n_markets markets around those of a markets file, with noise of this many standard errors",
        None,
        _MARKETS,
    )
    robust_training: str = option(
        choice("cover", "adversary"),
        "the agents' share in training: cover alpha ± robust_radius, most where the score is worst, or the adversary's",
        "cover",
        _MARKETS,
    )
    eval_with: dict[str, Any] | None = option(
        eval_with_rule,
        "field values for the test markets in place of the run's own, as in alpha=0.6",
        None,
        _MARKETS,
        names_others=True,
    )

    num_evals: int = option(
        count(1, 100_000),
        "number of evaluations during training, each of which writes a log row and a checkpoint",
        10,
        _SAVING,
    )
    eval_episodes: int = option(count(1, 1000), "number of episodes in each market for the final score", 4, _SAVING)
    checkpoint_minutes: float = option(POSITIVE, "longest time between checkpoints, in minutes", 10.0, _SAVING)
    keep: int = option(count(1), "number of recent checkpoints to keep, as well as the best one", 5, _SAVING)
    tracker: tuple[str, ...] = option(
        ListOf(choice("tensorboard", "wandb"), distinct=True, may_be_empty=True),
        "experiment trackers to log to: tensorboard, wandb or both",
        (),
        _SAVING,
    )
    project: str | None = option(
        text, "Weights & Biases project (default: WANDB_PROJECT, or phantom-market)", None, _SAVING
    )
    entity: str | None = option(text, "Weights & Biases user or team", None, _SAVING)

    threads: int | None = option(
        count(1, 1024),
        "number of CPU cores to use, which affects a run's random numbers (default: all cores)",
        None,
        _MACHINE,
    )
    coordinator: str | None = option(
        address_rule,
        "for a run on several hosts: host:port of process 0, or auto to detect a TPU pod or Slurm",
        None,
        _MACHINE,
    )
    num_processes: int | None = option(count(1, 100_000), "number of hosts in a run on several hosts", None, _MACHINE)
    process_id: int | None = option(
        count(0, 99_999), "index of this host in a run on several hosts, counting from 0", None, _MACHINE
    )
    compile_cache: str | None = option(
        text,
        "folder that keeps compiled code between runs, or off (default: in the user's cache folder)",
        None,
        _MACHINE,
    )

    @property
    def files(self) -> RunFiles:
        assert self.tag is not None, "A run has its tag once it is claimed."
        return RunFiles(Path(self.out), self.tag)


@dataclasses.dataclass(frozen=True)
class Flags(RunOptions):
    """What a user asked of a run. Making one refuses flags that contradict each other.

    given: every flag that was given, checked, by name. That includes those of the markets, the parts and the learner,
    which are only known at run time.
    """

    # Where these are None, the learner, the markets file or the machine settles them.
    steps: int | None = option(
        count(), "length of training, in market steps, or in updates for a learner that counts those", None, _RUN
    )
    n_markets: int | None = option(
        count(1, MAX_MARKETS), "number of markets to train on (default: 100)", None, _MARKETS
    )
    platform: str | None = option(
        choice("cpu", "gpu", "tpu"), "kind of device to run on; detected unless given", None, _MACHINE
    )
    devices: int | None = option(count(1, 4096), "number of devices to use on each host (default: all)", None, _MACHINE)

    given: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, checked: Mapping[str, Any]) -> Flags:
        return cls(**{name: checked[name] for name in table_of(cls) if name in checked}, given=dict(checked))

    def with_tag(self, tag: str) -> Flags:
        return self.of({**self.given, "tag": tag})

    def __post_init__(self) -> None:
        if self.resume and self.tag is None:
            raise InputError("--resume needs a tag, to know which run. Add --tag NAME.")
        if self.resume and self.overwrite:
            raise InputError("--resume keeps a run and --overwrite replaces it, so only one may be given. Drop one.")
        self._check_markets()
        if self.given.get("reward") == "shaped" and self.given.get("discounting") == 1:
            raise InputError(
                "--discounting is 1, but --reward shaped needs it below 1. Lower it, or use --reward expected."
            )
        self._check_hosts()

    def _check_markets(self) -> None:
        if self.mode != "scaling" and self.n_markets not in (None, 1):
            raise InputError(
                f"--n_markets is {self.n_markets}, but --mode {self.mode} has one market. Use --mode scaling."
            )
        if self.markets is None:
            for name, value in (("holdout", self.holdout), ("jitter", self.jitter)):
                if value is not None:
                    raise InputError(f"{flag(name)} is {value}, but it applies to a markets file. Add --markets FILE.")
        elif self.mode != "scaling":
            raise InputError(
                f"--mode {self.mode} and --markets both choose the markets, so only one may be given. Drop one."
            )
        elif self.given.get("population", "classic") != "classic":
            raise InputError("--population and --markets both choose the markets, so only one may be given. Drop one.")

    def _check_hosts(self) -> None:
        given = [flag(name) for name in _HOST_FLAGS if name in self.given]
        if 0 < len(given) < len(_HOST_FLAGS) and self.coordinator != "auto":
            raise InputError(
                f"You gave only {' and '.join(given)}, but training on several hosts needs --coordinator, "
                "--num_processes and --process_id together. Add the rest."
            )
        if self.process_id and self.num_processes and self.process_id >= self.num_processes:
            raise InputError(
                f"--process_id is {self.process_id}, but it must be below --num_processes ({self.num_processes}). "
                "Count from 0."
            )
