"""Records what was assumed, merged and left out while a sales export was read."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.console import counted

SERIES = ["market", "product"]


def series_of(rows: pl.DataFrame) -> NDArray:
    """int (n,): each row's series, counted from 0, for rows that are sorted by it."""
    return rows.select(pl.struct(SERIES).rle_id()).to_series().to_numpy().astype(np.int32)


@dataclasses.dataclass
class Tally:
    """not_used: for each reason, the count of rows and the first of them.

    questions: notes that the user must answer, since the result is wrong if the reader's assumption is.
    """

    notes: list[str] = dataclasses.field(default_factory=list)
    not_used: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)
    questions: list[str] = dataclasses.field(default_factory=list)

    def without(self, rows: pl.DataFrame, reason: str, applies: pl.Expr | pl.Series) -> pl.DataFrame:
        """`rows`, less those to which the reason `applies`. Their column `row` is the file's."""
        found = rows.select(applies.fill_null(False)).to_series()
        if not found.any():
            return rows
        self.not_used[reason] = {"rows": int(found.sum()), "first_row": rows["row"].filter(found).min()}  # type: ignore[dict-item]
        return rows.filter(~found)

    def not_used_line(self, reason: str) -> str:
        found = self.not_used[reason]
        return f"Not used: {counted(found['rows'], 'row')} with {reason}, the first being row {found['first_row']}."

    def copy(self) -> Tally:
        return Tally(list(self.notes), dict(self.not_used), list(self.questions))


def understood(what: str, columns: Mapping[str, Any], tally: Tally) -> list[str]:
    """A few lines for the top of any output."""
    roles = ", ".join(f"{role}={','.join(c) if isinstance(c, list) else c}" for role, c in columns.items() if c)
    return [what, f"Columns: {roles}.", *map(tally.not_used_line, tally.not_used), *tally.notes, *tally.questions]
