"""Reads the control variables, and finds the columns that mark promotions.

A promotion comes with advertising, so its sales would otherwise be credited to its price alone.
"""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.common.numbers import are_numbers, read_numbers
from phantom_market.common.tables import Table, plain_name
from phantom_market.retail.sales.asked import LONGEST_PROMOTION
from phantom_market.retail.sales.options import NONE, ReadingOptions
from phantom_market.retail.sales.roles import NOTHING, Columns
from phantom_market.retail.sales.tally import SERIES

# A flag with a plain name is used as it is. One with a likely name must have lower prices too.
PLAIN_NAME = r"promo|^(is|on)?(deal|feat|featured?|display)$|onsale|^tpr"
_LIKELY_NAME = r"mark(ed)?down|disc(ount|$)|reduc|sale$|offer|special|clearance|campaign|aktion|angebot|rabatt"
_NO_FLAG = r"(price|amount|discount|id|code)s?$"
# Such a column divides a shop's trade, even if prices are lower on one side of it.
_DIVIDES = r"store|branch|outlet|channel|country|region|size|colou?r|varia|status|year|month|week|day|season"
# By how much prices must be lower, in logs: to count as a promotion at all, for a likely name, and for any name.
_LOWER, _CLEARLY_LOWER, _FAR_LOWER = 0.01, 0.03, 0.08
_SAMPLE_ROWS, _FEW_KINDS = 1_000, 6


class Controls(NamedTuple):
    """values: (rows,) for each column, in order. promotions: the places of those that mark promotions."""

    values: dict[str, NDArray]
    promotions: tuple[int, ...]
    notes: list[str]


class _Prices:
    """The rows' series, times and prices, by which a column is judged. `days` is the length of one unit of time."""

    def __init__(self, rows: pl.DataFrame, days: float) -> None:
        self.rows, self.days = rows, days

    @functools.cached_property
    def relative(self) -> NDArray:
        """(rows,): the log of each price over its series' median, or NaN."""
        price = pl.when(pl.col("asked") > 0).then("asked")
        return self.rows.select((price / price.median().over(SERIES)).log()).to_series().to_numpy()

    def reduction(self, is_on: NDArray) -> float:
        """How much lower the prices are, in logs, where a flag is on."""
        is_known = np.isfinite(self.relative)
        if not ((is_on & is_known).any() and (~is_on & is_known).any()):
            return 0.0
        return float(self.relative[~is_on & is_known].mean() - self.relative[is_on & is_known].mean())

    def changes(self, is_on: NDArray) -> bool:
        """Whether a flag is on in some of a series' rows and off in others."""
        shares = self.rows.select(*SERIES, is_on=is_on).group_by(SERIES).mean()["is_on"]
        return bool(shares.is_between(0, 1, closed="none").any())

    def looks_like_promotions(self, is_on: NDArray) -> bool:
        """Whether a flag marks rows that are nearly all far cheaper than usual, at times that are few and pass."""
        if "time" not in self.rows.columns or np.mean(self.relative[is_on] < -_FAR_LOWER) < 0.8:
            return False
        times = self.rows.select(*SERIES, "time", is_on=is_on).drop_nulls().group_by(*SERIES, "time").max()
        spells = times.sort(*SERIES, "time").with_columns(spell=pl.struct(*SERIES, "is_on").rle_id()).filter("is_on")
        lengths = spells.group_by("spell").agg(pl.col("time").max() - pl.col("time").min())["time"].to_numpy()
        return bool(0 < 2 * spells.height <= times.height and np.median(lengths) * self.days <= LONGEST_PROMOTION)


def read_controls(
    table: Table, rows: pl.DataFrame, columns: Columns, options: ReadingOptions, has_dates: bool
) -> Controls:
    """Those of `--controls`, and then the flags of promotions that `--promotions` names, or else that are found."""
    prices, notes = _Prices(rows, 1.0 if has_dates else 7.0), list[str]()
    values = {name: _given(table, name, prices, options.decimal, notes) for name in columns.controls}
    named = [table.need("--promotions", name) for name in options.promotions if name.lower() != NONE]
    for name in named:
        if (flag := _flag(table, name, prices, options.decimal)) is None:
            raise InputError(
                f"{table.path}, column {name} does not say which rows are promotions. For --promotions it needs two "
                "values, or a blank or 0 wherever there was none."
            )
        values[name] = flag
    for name in table.frame.columns if not options.promotions else ():
        if name not in columns.used and (flag := _found(table, name, prices, options.decimal)) is not None:
            values[name] = flag
            notes.append(f"Column {name} marks promotions, so it is a control variable. --promotions none ignores it.")

    def marks_promotions(name: str) -> bool:
        is_on = values[name] > 0
        is_flag = not (values[name] < 0).any() and 0 < is_on.mean() < 0.9
        return name in named or (is_flag and prices.reduction(is_on) > _LOWER)

    return Controls(values, tuple(k for k, name in enumerate(values) if marks_promotions(name)), notes)


def _given(table: Table, column: str, prices: _Prices, decimal: str | None, notes: list[str]) -> NDArray:
    cells = table.frame[column]
    is_of_words = cells.n_unique() == 2 and not are_numbers(cells.unique()).all()
    if is_of_words:
        flag = _flag(table, column, prices, decimal)
        return (cells == cells.max()).fill_null(False).to_numpy().astype(float) if flag is None else flag
    values = read_numbers(table, column, decimal)
    is_blank = np.isnan(values)
    if is_blank.any() and (values != 0).all() and (is_blank.mean() > 0.3 or np.ptp(values[~is_blank]) == 0):
        notes.append(f"Column {column} has blanks and no 0, so its blanks are taken as 0.")
        values[is_blank] = 0.0
    return values


def _found(table: Table, column: str, prices: _Prices, decimal: str | None) -> NDArray | None:
    """The flag, if this column plainly marks promotions. The vaguer its name, the more the prices must show."""
    name, cells = plain_name(column), table.frame[column]
    is_plain = bool(re.search(PLAIN_NAME, name))
    sample = cells.gather_every(1 + len(cells) // _SAMPLE_ROWS)
    kinds = _words(sample.unique())
    has_likely_word = len(kinds) <= _FEW_KINDS and kinds.str.contains(f"{PLAIN_NAME}|{_LIKELY_NAME}").any()
    if not (is_plain or has_likely_word or (kinds.n_unique() <= 2 and _words(cells.unique()).n_unique() == 2)):
        return None
    if (flag := _flag(table, column, prices, decimal)) is None or not prices.changes(is_on := flag > 0):
        return None
    if is_plain and not re.search(_NO_FLAG, name) and (_words(cells.unique()).n_unique() == 2 or (flag % 1).any()):
        return flag
    if is_plain or has_likely_word or re.search(_LIKELY_NAME, name):
        return flag if prices.reduction(is_on) > _CLEARLY_LOWER else None
    return flag if not re.search(_DIVIDES, name) and prices.looks_like_promotions(is_on) else None


def _words(cells: pl.Series) -> pl.Series:
    """In lower case, and empty wherever a cell says that there is nothing."""
    words = cells.cast(pl.String).str.to_lowercase().fill_null("")
    return pl.select(pl.when(words.str.contains(NOTHING)).then(pl.lit("")).otherwise(words)).to_series()


def _flag(table: Table, column: str, prices: _Prices, decimal: str | None) -> NDArray | None:
    """(rows,): 1 in a promotion and 0 outside it, or a share of the period. Of two words, the cheaper one is 1."""
    cells = table.frame[column].cast(pl.String).fill_null("")
    distinct = cells.unique().sort()
    words = _words(distinct)

    def where(is_meant: pl.Series) -> NDArray:
        return cells.is_in(distinct.filter(is_meant).implode()).to_numpy()

    if words.n_unique() == 2:
        is_on = where(words == words.max())
        if abs(reduction := prices.reduction(is_on)) > _CLEARLY_LOWER:
            return (is_on if reduction > 0 else ~is_on).astype(float)
    elif are_numbers(distinct).all():
        values = np.nan_to_num(read_numbers(table, column, decimal))
        if values.min() == 0 and values.max() == 1:
            return values
    return where(words != "").astype(float) if (words == "").any() else None
