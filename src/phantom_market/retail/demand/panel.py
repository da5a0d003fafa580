"""Holds sales as the panel of arrays that a fit works on. A series is one product in one market."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_BLOCK_ROWS, _BLOCK_CELLS = 2**15, 2**17


class Clock(NamedTuple):
    """periods: int (T,), the numbers of those that have a row. year: how many make a year."""

    periods: NDArray
    year: float


class Block(NamedTuple):
    """Whole series, few enough to stay in the processor's cache. `starts` counts from the block's first row."""

    series: slice
    rows: slice
    starts: NDArray
    lengths: NDArray

    def spread(self, values: NDArray) -> NDArray:
        """(..., its series) to (..., its rows)."""
        return np.repeat(values, self.lengths, axis=-1)

    def total(self, values: NDArray) -> NDArray:
        """(..., its rows) to (..., its series)."""
        return np.add.reduceat(values, self.starts, axis=-1)


@dataclasses.dataclass(frozen=True)
class Panel:
    """n rows, sorted by series and then by time.

    series: int (n,). period: int (n,), an index into the clock's; all 0 without a clock.
    price: (n,), over the series' median. controls: (K, n), standardised. units: (n,), NaN where unknown.
    product, category, shelf: int (S,). A shelf is one category in one market: its products take each other's buyers.
    lump: (S,), the amount that sales come in, such as 64 where they are counted in ounces.
    family: int (S,), the same for a product's markets and variants. kind: for products that are alike, on any shelf.
    is_rival: bool (S,), whether it can stand in for others on its shelf.
    is_listed: bool (n,), the prices that our lists set.
    season: (n,), the log of what its category's season adds to the shop's.
    competitor_scale: (S,), what the last control, a competitor's log price, was divided by, or 0 for a series without.
    exposure: (n,), spread: (2, n), real, worth: (S,). They allow for prices that were guessed; see `unsold.Guess`.
    is_censored: bool (n,), the rows that sold out, whose units are a lower bound on demand.
    """

    series: NDArray
    period: NDArray
    price: NDArray
    controls: NDArray
    units: NDArray
    product: NDArray
    category: NDArray
    shelf: NDArray
    lump: NDArray
    clock: Clock | None
    family: NDArray
    kind: NDArray
    is_rival: NDArray
    is_listed: NDArray
    season: NDArray
    competitor_scale: NDArray | None = None
    exposure: NDArray | None = None
    spread: NDArray | None = None
    real: NDArray | None = None
    worth: NDArray | None = None
    is_censored: NDArray | None = None

    @functools.cached_property
    def blocks(self) -> list[Block]:
        lengths = np.bincount(self.series)
        ends = np.concatenate([[0], lengths.cumsum()])
        width = len(self.clock.periods) if self.clock else 1
        filled = ends[:-1] // _BLOCK_ROWS + np.arange(len(lengths)) * width // _BLOCK_CELLS
        cuts = [*np.flatnonzero(np.diff(filled, prepend=-1)), len(lengths)]
        return [
            Block(slice(a, b), slice(ends[a], ends[b]), ends[a:b] - ends[a], lengths[a:b])
            for a, b in itertools.pairwise(cuts)
        ]

    @functools.cached_property
    def rivals(self) -> NDArray | None:
        """int (n,): the same for the rows of one shelf in one period. None if no row has a rival."""
        if not self.clock or not self.has_rivals.any():
            return None
        key = self.shelf[self.series].astype(np.int64) * len(self.clock.periods) + self.period
        return np.unique(key, return_inverse=True)[1].astype(np.int32)

    @functools.cached_property
    def has_rivals(self) -> NDArray:
        """bool (S,): whether a series shares its shelf."""
        return (np.bincount(self.shelf, self.is_rival) > 1)[self.shelf] & self.is_rival

    @functools.cached_property
    def highest_sold(self) -> NDArray:
        """(S,): the highest relative price at which something was sold, or 1."""
        starts = np.flatnonzero(np.diff(self.series, prepend=-1))
        return np.maximum.reduceat(np.where(self.units > 0, self.price, 1.0), starts)

    def appeal(self, usual_units: NDArray) -> NDArray:
        """(S,): what each series counts for on its shelf."""
        return usual_units * np.where(self.is_rival, 1.0, 1e-9)

    def total(self, values: NDArray) -> NDArray:
        """(n,) to (S,)."""
        return np.bincount(self.series, values, len(self.product))

    def hiding(self, rows: NDArray) -> Panel:
        return dataclasses.replace(self, units=np.where(rows, np.nan, self.units))

    def only(self, series: NDArray) -> Panel:
        """The series where `series` (S,) is true."""
        rows = series[self.series]
        of_rows = "period", "price", "controls", "units", "is_listed", "season", "exposure", "spread", "is_censored"
        of_series = "product", "category", "shelf", "lump", "family", "kind", "is_rival", "competitor_scale"
        kept = dict.fromkeys(of_rows, rows) | dict.fromkeys((*of_series, "real", "worth"), series)
        return dataclasses.replace(
            self,
            series=(np.cumsum(series, dtype=np.int32) - 1)[self.series[rows]],
            **{name: values[..., own] for name, own in kept.items() if (values := getattr(self, name)) is not None},
        )
