"""`upgrade` converts every stored record on loading, so that other code handles only the current format."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from phantom_market.common.errors import InputError
from phantom_market.common.writes import StrPath

FORMAT = 1

# Options that some stored runs lack, each with the value that gives what those runs did. Add a line
# with each new option. The value is history, and stays when the default changes.
_BEFORE_IT_EXISTED = {
    **{"population": "classic", "parts": [], "observation_version": 1, "history": 0, "train_history": 0},
    "sellers": 1,
    "robust_training": "adversary",
}
# The tiers that needed no training, before a benchmark listed them.
_FIRST_BASELINES = ["static", "informed", "surge", "linear", "thompson", "bayes", "climb", "pace"]
# The fields of built-in parts, and the populations' ranges, before a run listed its `part_options`. Neither ever grows.
_FIRST_PART_FIELDS = (
    *("reference_price", "willing_share", "elasticity", "curvature", "substitution", "traffic", "season"),
    *("season_length", "traffic_noise", "product_noise", "popularity_drift", "valuation_drift", "valuation_jumps"),
    *("cost_jumps", "agent_waves", "agent_stealth", "start_price", "records", "missing"),
)
_FIRST_RANGES = (
    *("reference_price", "price_spread", "popularity_spread", "elasticity", "elasticity_spread", "curvature"),
    *("willing_share", "substitution", "shop_mispricing", "product_mispricing", "room", "units", "product_noise"),
    *("traffic_noise", "popularity_drift", "season", "valuation_drift", "eta_ux", "agent_stealth", "valuation_jumps"),
    *("cost_jumps", "agent_waves", "missing"),
)
# The built-in demand curves, before a run listed its `part_curves`.
_FIRST_CURVES = ("normal", "elastic")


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
        taken = {*config, *record.get("part_options", ())}
        record["config"] = config | {name: value for name, value in _BEFORE_IT_EXISTED.items() if name not in taken}
    if record.get("kind") == "benchmark":
        record.setdefault("untrained", _FIRST_BASELINES)
    if record.get("kind") == "search" and str((options := record.get("options", {})).get("kind")).endswith(".toml"):
        record["options"] = options | {"kind": None, "space": options["kind"]}  # `--kind` once took a file too.
    if "parameters" in record and "judge" in record:  # A search's definition.
        record["eval_with"] = record.pop("judge")
    return record


def part_options(record: Mapping[str, Any], built_in: Iterable[str]) -> set[str]:
    """The options that a stored run may have had from parts of its own, whatever those names mean today.

    `built_in` are today's fields of built-in parts and ranges of populations. A run that does not list its options can
    have had the newer of those only from its own parts.
    """
    if not record["config"].get("parts"):
        return set()
    if "part_options" in record:
        return set(record["part_options"])
    return set(built_in) - {*_FIRST_PART_FIELDS, *(f"{name}_range" for name in _FIRST_RANGES)}


def part_curves(record: Mapping[str, Any], built_in: Iterable[str]) -> set[str]:
    """As `part_options`, for the names of demand curves."""
    if not record["config"].get("parts"):
        return set()
    return set(record.get("part_curves", set(built_in) - set(_FIRST_CURVES)))
