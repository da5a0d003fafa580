"""This module records what was assumed, merged and left out while a sales export was read."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import polars as pl

from phantom_market.core.console import counted

SERIES = ["market", "product"]
_MOST_NAMED = 5


@dataclasses.dataclass
class Tally:
    """not_used: for each reason, the count of rows and the first of them."""

    notes: list[str] = dataclasses.field(default_factory=list)
    not_used: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)

    def without(self, rows: pl.DataFrame, reason: str, applies: pl.Expr | pl.Series) -> pl.DataFrame:
        """`rows`, less those to which the reason `applies`. Their column `row` is the file's."""
        found = rows.select(applies.fill_null(False)).to_series()
        if not found.any():
            return rows
        self.not_used[reason] = {"rows": int(found.sum()), "first_row": rows["row"].filter(found).min()}  # type: ignore[dict-item]
        return rows.filter(~found)

    def copy(self) -> Tally:
        return Tally(list(self.notes), dict(self.not_used))


def some_of(items: list[str], total: int | None = None) -> str:
    """The first few, and how many more there are."""
    more = (len(items) if total is None else total) - min(len(items), _MOST_NAMED)
    return "; ".join(items[:_MOST_NAMED]) + f"; and {more:,} more" * (more > 0)


def understood(what: str, columns: Mapping[str, Any], tally: Tally) -> list[str]:
    """A few lines for the top of any output."""
    roles = ", ".join(f"{role}={','.join(c) if isinstance(c, list) else c}" for role, c in columns.items() if c)
    not_used = [
        f"Not used: {counted(found['rows'], 'row')} with {reason}, the first being row {found['first_row']}."
        for reason, found in tally.not_used.items()
    ]
    return [what, f"Columns: {roles}.", *not_used, *tally.notes]
