"""`upgrade` converts every stored record on loading, so that other code handles only the current format."""

from __future__ import annotations

from typing import Any

from phantom_market.common.errors import InputError
from phantom_market.common.writes import StrPath

FORMAT = 1

# Options that some stored runs lack, each with the value that gives what those runs did. Add a line
# with each new option. The value is history, and stays when the default changes.
_BEFORE_IT_EXISTED = {"population": "classic", "parts": [], "observation_version": 1, "history": 0, "train_history": 0}
# The tiers that needed no training, before a benchmark listed them.
_FIRST_BASELINES = ["static", "informed", "surge", "linear", "thompson", "bayes", "climb", "pace"]


class NewerFormat(InputError):
    """A whole file from a later release, which must not be mistaken for a torn one."""


def upgrade(record: dict[str, Any], source: StrPath) -> dict[str, Any]:
    """A log, checkpoint, study, search definition, dataset or markets file, as this release would write it."""
    found = record.get("format", FORMAT)
    if not isinstance(found, int) or found < 1:
        raise InputError(f"{source} has format {found!r}, but a format is a whole number from 1. Use {FORMAT}.")
    if found > FORMAT:
        raise NewerFormat(
            f"{source} has format {found}, but this release reads up to {FORMAT}. Upgrade phantom-market."
        )
    record = dict(record)
    if isinstance(config := record.get("config"), dict):
        record["config"] = config | {name: value for name, value in _BEFORE_IT_EXISTED.items() if name not in config}
    if record.get("kind") == "benchmark":
        record.setdefault("untrained", _FIRST_BASELINES)
    if "parameters" in record and "judge" in record:  # A search's definition.
        record["eval_with"] = record.pop("judge")
    return record
