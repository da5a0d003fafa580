"""Finds a first or last period of which an export holds only a part, whose sales would pass for a slump."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.retail.sales.periods import Calendar
from phantom_market.retail.sales.tally import SERIES, Tally

# A period is whole if the file covers this share of its usual trade.
_WHOLE = 0.85
# Totals do not say which days they cover. One must be under this share of the usual trade to pass for a part, and
# lie this many standard deviations of the shop's own swings below it.
_SLUMP, _DEVIATIONS = 0.6, 4.0
# The usual trade is that of the `_NEAR` periods beside it, or of the `_QUARTER`, if that is less, as after Christmas.
_NEAR, _QUARTER = 3, 13
# A rise in prices is allowed to explain a fall in sales up to this elasticity.
_STEEPEST = 3.0


class Part(NamedTuple):
    """share: of the usual trade that the period has, if only its units show that it is a part."""

    period: int
    share: float | None = None


def cut_by_dates(calendar: Calendar, own: Calendar, times: NDArray, units: NDArray) -> list[Part]:
    """For rows that are summed into longer periods than their `own`. Each day counts by its weekday's trade."""
    if calendar == own:
        return []
    first, last = times.min(), times.max()
    around = np.arange(first - 31 * own.step, last + 32 * own.step, own.step)
    by_weekday = np.bincount(times.astype(np.int64) % 7, np.minimum(units, np.quantile(units, 0.9) + 1), 7)
    trade, periods = by_weekday[around.astype(np.int64) % 7], calendar.number(around)
    covered = trade * (around >= first) * (around <= last)
    ends = np.unique(calendar.number(np.array([first, last])))
    return [Part(int(end)) for end in ends if covered[periods == end].sum() < _WHOLE * trade[periods == end].sum()]


def cut_by_units(totals: pl.DataFrame, calendar: Calendar, last_day: np.datetime64 | None) -> list[Part]:
    """For totals: an end at which the whole shop sold far less than its prices and its own swings can explain."""
    periods = totals["period"].unique().sort().to_numpy()
    if len(periods) <= _NEAR + 1:
        return []
    # Weekdays differ, so a day is compared with the same day of other weeks.
    stride = 7 if calendar.noun == "day" else 1
    is_running = last_day is not None and last_day - int(calendar.days) < np.datetime64("today") <= last_day
    found = []
    for end, inward in ((periods[0], 1), (periods[-1], -1)):
        share, swing = _share_of_usual(totals, end + inward * stride * np.arange(_QUARTER + 1))
        is_slump = share < min(_SLUMP, np.exp(-_DEVIATIONS * swing))
        if share > 0 and (is_slump or (is_running and inward < 0 and share < _WHOLE)):
            found.append(Part(int(end), share))
    return found


def _share_of_usual(totals: pl.DataFrame, periods: NDArray) -> tuple[float, float]:
    """The trade of the first of `periods` over that of the others, and by how much, in logs, those swing."""
    rows, is_end = totals.filter(pl.col("period").is_in(periods.tolist())), pl.col("period") == int(periods[0])
    can_sell = is_end & (pl.col("stock").fill_null(1) > 0) if "stock" in rows.columns else is_end
    # Only what was still on sale counts, at its usual price, and as it would have sold at a higher price at the end.
    rows = rows.filter(can_sell.any().over(SERIES))
    rise = pl.col("price").filter(is_end).first() / pl.col("price")
    value = pl.col("units") * (pl.col("price").median() / rise.clip(1) ** _STEEPEST).over(SERIES)
    trade = rows.with_columns(value=value).group_by("period").agg(pl.col("value", "units").sum())
    trade = trade.sort((pl.col("period") - int(periods[0])).abs())
    end, others = trade["value"].to_numpy()[:1], trade["value"].to_numpy()[1:]
    if len(others) < _NEAR or not (others > 0).all():
        return 1.0, 0.0
    swing = np.median(np.abs(np.diff(np.log(others)))) / 0.6745  # The median of a standard normal's size.
    by_chance = np.median(trade["units"].to_numpy()[1:]) ** -0.5
    return float(end[0] / min(np.median(others[:_NEAR]), np.median(others))), float(max(swing, by_chance))


def days_missing(parts: list[Part], totals: pl.DataFrame, calendar: Calendar) -> int:
    """How long before the end of its last period an export of totals was made, to judge by what it has of it."""
    share = next((part.share for part in parts if part.period == totals["period"].max()), None)
    return 0 if share is None else min(round((1 - share) * calendar.days), int(calendar.days) - 1)


def without(rows: pl.DataFrame, parts: list[Part], calendar: Calendar, tally: Tally) -> pl.DataFrame:
    """Makes the units of those periods null. Their prices and stock still count."""
    if not parts or rows["period"].n_unique() <= len(parts):
        return rows
    for part in parts:
        left_out = f"Left out the {calendar.noun} of {calendar.label(np.array([part.period]))[0]}"
        if part.share is None:
            tally.notes.append(f"{left_out}, of which the file has only a part.")
        else:
            tally.questions.append(
                f"{left_out} as only a part of one, since it has {part.share:.0%} of the usual sales. If trade really "
                "fell so far, add --whole_periods."
            )
    return rows.with_columns(units=pl.when(~pl.col("period").is_in([part.period for part in parts])).then("units"))
