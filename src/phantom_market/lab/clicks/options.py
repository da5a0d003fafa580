"""Defines the options of every command that reads a click log."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phantom_market.common.console import counted
from phantom_market.common.options import assignments, option
from phantom_market.common.reading import read_json, read_toml
from phantom_market.common.rules import choice, table, text
from phantom_market.shop.behaviour import EVENTS


def mapping_rule(name: str, raw: Any) -> dict[str, str]:
    """The shop's event names to ours: a table, `clicks=view_item_page,...`, or a JSON or TOML file of one."""
    if isinstance(raw, os.PathLike) or (isinstance(raw, str) and "=" not in raw):
        raw = table(name, (read_json if Path(raw).suffix.lower() == ".json" else read_toml)(raw, "mapping file"))
    return {theirs: choice(*EVENTS)(f"{theirs} in {name}", ours) for theirs, ours in assignments(name, raw).items()}


@dataclasses.dataclass(frozen=True)
class EventOptions:
    mapping: Mapping[str, str] | None = option(
        mapping_rule,
        "map the log's event names to the package's, as clicks=view_item_page,... or in a JSON or TOML file",
    )
    session: str | None = option(text, "the column of session ids")
    event: str | None = option(text, "the column of event names")
    time: str | None = option(text, "the column that holds the time of each event")
    date_order: str | None = option(
        choice("dmy", "mdy"), "whether a date like 01/02/2026 has the day first (dmy) or the month first (mdy)"
    )


def skipped_lines(skipped: Mapping[str, int]) -> list[str]:
    return [f"Skipped {counted(n, 'row')} with {reason}." for reason, n in skipped.items()]
