"""Models limited stock that must last until an end date, and the sales to be expected from it."""

from __future__ import annotations

import datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from phantom_market.common.errors import InputError
from phantom_market.retail.sales.table import Sales

# No season is this long. A date further off, such as 9999-12-31 or 1900-01-01, stands for no end at all.
LONGEST_SEASON_DAYS = 550


class Stock(NamedTuple):
    """Each is (n,). units: on hand, and NaN where there is no limit. periods: how many they must last.

    lump: the amount that sales come in. doubt: the relative variance of total demand, beyond that of counts.
    """

    units: NDArray
    periods: NDArray
    lump: NDArray
    doubt: NDArray

    @property
    def is_limited(self) -> NDArray:
        return ~np.isnan(self.units)

    def sold(self, demand: NDArray) -> NDArray:
        """The mean units in a period until the end, if total demand is log-normal about `demand` (..., n) a period."""
        total, units = np.maximum(demand * self.periods, 1e-12), np.maximum(self.units, 1e-300)
        spread = np.sqrt(np.log1p(self.lump / total + self.doubt))
        cover = np.log(units / total) / spread
        met = total * special.ndtr(cover - spread / 2) + units * special.ndtr(-cover - spread / 2)
        return np.where(self.is_limited, met / self.periods * (self.units > 0) * (demand > 0), demand)

    def leftover(self, sold: NDArray) -> NDArray:
        return np.maximum(self.units - sold * self.periods, 0.0)


def end_of(given: str, sales: Sales) -> float:
    """`--ends` as a day since 1970, or as a period's number where the sales count in those."""
    if not sales.calendar or sales.calendar.labels:
        raise InputError(
            f"--ends is {given}, but the sales have no dates or numbered periods to count from. Name a column of "
            "dates with --time."
        )
    try:
        if sales.last_day is None:
            return float(int(given))
        return float((datetime.date.fromisoformat(given.partition(" ")[0]) - datetime.date(1970, 1, 1)).days)
    except ValueError:
        wanted = "a period's number, as in the sales" if sales.last_day is None else "a date such as 2026-12-31"
        raise InputError(f"--ends is {given}, but it must be {wanted}, or a column of the catalogue.") from None


def periods_until(ends: NDArray, sales: Sales, whose: str) -> NDArray:
    """From the export's end to the last day of selling, which is included. It is 0 or less once that day has passed."""
    if np.isnan(ends).all():
        return ends
    if not (calendar := sales.calendar) or calendar.labels:
        raise InputError(f"{whose} needs dates or numbered periods in the sales. Name a column of dates with --time.")
    if sales.last_day is None:
        return (ends - float(calendar.starts(sales.rows["period"].to_numpy().max()))) / calendar.step
    return (ends - sales.last_day.astype(int)) / calendar.days


def is_placeholder(periods: NDArray, sales: Sales) -> NDArray:
    return np.abs(periods) * (sales.calendar.days if sales.calendar else 0) > LONGEST_SEASON_DAYS
