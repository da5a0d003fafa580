"""Continues an earlier study with the options that are stored in its folder.

An option that the user does not give keeps the study's own value, even if its default has since changed.
"""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from phantom_market.common.console import warn
from phantom_market.common.errors import InputError
from phantom_market.common.named import CODE_OPTIONS, require_named_again
from phantom_market.common.options import Options, as_flags, check_options, extended
from phantom_market.common.reading import read_json
from phantom_market.common.records import BOOKKEEPING, KERNELS, RunLog
from phantom_market.common.upgrade import NewerFormat
from phantom_market.common.writes import StrPath, plain
from phantom_market.lab.learners import TRAIN_OPTIONS
from phantom_market.lab.learners.resolve import resolve
from phantom_market.lab.options.config import Config
from phantom_market.lab.options.world import without_kernels
from phantom_market.lab.training.inputs import Inputs
from phantom_market.lab.training.prepare import preflight
from phantom_market.market.files.reading import IN_MEMORY

# Holds a study's options from its start until its result does.
UNFINISHED = Path("checkpoints", ".unfinished.json")
# What belongs to one start of a study, or to the machine.
_NOT_KEPT = {*BOOKKEEPING, "platform", "devices"} - {"tag", "smoke", "num_evals"}
# Other defaults depend on these, or a run cannot be resolved without them.
_FIRST = ("algo", "network", "markets", "dataset")


def stored_study(given: Mapping[str, Any], out: StrPath, result: str, kind: str) -> dict[str, Any]:
    """The record of the study of this `kind` that the `given` options go on with; empty if there is none."""
    for path in (Path(out, UNFINISHED), Path(out, result)):
        try:
            stored = None if given.get("overwrite") else read_json(path, "result")
        except NewerFormat:
            raise
        except InputError:
            continue
        if (
            isinstance(stored, dict)
            and stored.get("kind") == kind
            and isinstance(options := stored.get("options"), dict)
        ):
            return stored if given.get("tag") == options.get("tag") else {}
    return {}


def with_stored_options(
    given: Mapping[str, Any], stored: Mapping[str, Any], options: Options, out: StrPath
) -> dict[str, Any]:
    """The `given` options, and for the others the `stored` study's. Both are checked against `options`."""
    kept = {name: value for name, value in stored.items() if name not in _NOT_KEPT and value is not None}
    require_named_again(kept, given, f"The study in {out}", (*CODE_OPTIONS, "tiers"))
    is_same_learners = all(plain(given[name]) == kept.get(name) for name in ("algo", "tiers") if name in given)
    table, replaced = extended(options, given), [kernels for file, kernels in KERNELS.items() if file in given]
    kept = {
        name: value
        for name, value in kept.items()
        if name in table
        and name not in (*given, *replaced)
        and (is_same_learners or not table[name].group.startswith("learner"))
    }
    if kept.get("markets") == IN_MEMORY:
        raise InputError(f"The study in {out} trained on markets in memory. Pass them as markets= again.")
    merged = check_options(kept | dict(given), options)
    tell_of_kept({name: merged[name] for name in kept if merged[name] != table[name].default}, out)
    return merged


def tell_of_kept(kept: Mapping[str, Any], out: StrPath) -> None:
    if shown := as_flags(without_kernels(kept)):
        warn(
            f"The study in {out} goes on with its own {shlex.join(shown)}. "
            "To start a new study, use another --out or --overwrite."
        )


def kept_options(run: Mapping[str, Any], log: RunLog, varied: Collection[str], inputs: Inputs) -> dict[str, Any]:
    """What `run` must be given as well, to be like the stored run `log` in all but what the study has `varied`.

    That is nothing, unless a default has changed since or the user has left out a flag.
    """
    stored = log["config"]
    require_named_again(stored, run, f"The run {stored.get('tag')!r}")
    free = {
        name: value
        for name, value in stored.items()
        if name not in (*run, *varied, *BOOKKEEPING, "platform", "devices")
    }
    its_own = dict(run) | {name: stored[name] for name in varied if name in stored and name not in CODE_OPTIONS}
    kept = {name: free[name] for name in _FIRST if name in free}
    while True:  # One option can move another's default.
        config, inputs = preflight(
            check_options(kept | its_own, TRAIN_OPTIONS),
            stored["platform"],
            stored["devices"],
            inputs,
            is_elsewhere=True,
        )
        now = plain(config.to_dict())
        if not (more := {name: value for name, value in free.items() if now.get(name) != value and name not in kept}):
            usual = resolve({"algo": config.algo}).to_dict() | {"algo": Config.algo}
            return {name: value for name, value in kept.items() if name not in _FIRST or value != usual.get(name)}
        kept |= more
