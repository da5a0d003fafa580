"""The reader's fourth stage, which makes one row for each series and period."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.retail.sales import asked, campaigns, order_lines, partial, periods, screening
from phantom_market.retail.sales.cells import Source
from phantom_market.retail.sales.options import ReadingOptions
from phantom_market.retail.sales.periods import PRIOR_PRICE_DAYS, Calendar, TimeScale
from phantom_market.retail.sales.tally import SERIES, Tally
from phantom_market.retail.sales.unit_prices import UnitPrices
from phantom_market.retail.sales.zeros import with_zeros

# So many of the latest order lines are enough to show which products are bought together.
_BASKET_LINES = 300_000


class Timeline(NamedTuple):
    """how: a sentence on how the rows were taken. The rest is as in `Sales`."""

    how: str
    calendar: Calendar | None = None
    last_day: np.datetime64 | None = None
    is_dated_by_end: bool = False
    baskets: pl.DataFrame | None = None


class Totals(NamedTuple):
    """A row for each series and each period in which it was on sale, in order, whether or not the file has one.

    rows: is_stated says whether it has. The units of a period of which the file holds only a part are null.
    shares: the controls that were 0 or 1 in order lines, and so are each period's share of the units.
    """

    rows: pl.DataFrame
    timeline: Timeline
    shares: tuple[int, ...]
    category: NDArray
    takes_whole_money: NDArray
    source: Source
    tally: Tally


def totals_of(priced: UnitPrices, options: ReadingOptions) -> Totals:
    source, tally = priced.source, priced.tally.copy()
    controls = priced.rows.select("^control_.*$")
    shares = tuple(k for k, cells in enumerate(controls) if priced.are_lines and cells.is_in([0.0, 1.0]).all())
    if source.scale:
        rows, timeline = _in_periods(priced, source.scale, options, tally)
    else:
        rows = _as_they_come(priced.rows, options, tally)
        timeline = Timeline("Each is taken as a period's total, as none has a time")
        source = dataclasses.replace(source, columns=source.columns.without("regular_price"))
    return Totals(rows, timeline, shares, priced.category, priced.takes_whole_money, source, tally)


def _as_they_come(rows: pl.DataFrame, options: ReadingOptions, tally: Tally) -> pl.DataFrame:
    if rows.height >= 50 and rows.select((pl.col("units").min() == 1) & (pl.col("units").median() <= 2)).item():
        tally.notes.append(
            "Most rows sold 1 or 2 and none 0, as order lines do. If that is what they are, this fit is wrong: export "
            "their dates, and name them with --time."
        )
    if options.period:
        raise InputError(f"--period is {options.period}, but no column holds times. Name one with --time.")
    rows = rows.drop("reduced", "is_regular", strict=False).sort(SERIES, maintain_order=True)
    return rows.with_columns(period=pl.int_range(pl.len(), dtype=pl.Int32).over(SERIES), is_stated=True)


def _in_periods(
    priced: UnitPrices, scale: TimeScale, options: ReadingOptions, tally: Tally
) -> tuple[pl.DataFrame, Timeline]:
    columns, are_lines = priced.source.columns, priced.are_lines
    own = periods.own_calendar(scale, priced.rows["time"].unique().sort().to_numpy(), columns["time"])
    calendar = periods.chosen_calendar(own, options, columns["time"], are_lines)
    is_summed = are_lines or scale.splits_periods or calendar != own

    lines = order_lines.net_returns(priced.rows, tally)
    times = lines["time"].to_numpy()
    lines = lines.with_columns(period=calendar.number(times))
    if (n_periods := lines["period"].n_unique()) > periods.MOST_PERIODS:
        raise InputError(
            f"Column {columns['time']} makes {n_periods:,} periods, but the limit is {periods.MOST_PERIODS:,}. "
            "Choose a longer --period, or fit the later part of the file."
        )
    cut_short = partial.cut_by_dates(calendar, own, times, lines["units"].to_numpy().clip(0))
    is_dated_by_end = not are_lines and periods.is_dated_by_end(calendar, columns["time"])
    last_day = None
    if scale.are_dates:
        last_day = own.starts(own.number(times.max(keepdims=True)) + 1)[0] - 1
        last_day -= int(calendar.days) - 1 if is_dated_by_end else 0

    lines = screening.without_bulk_orders(lines, calendar, tally) if are_lines else lines
    baskets, lines = _latest_baskets(lines), lines.drop("order", strict=False)
    by_size = order_lines.size_discounts(lines if are_lines else lines.clear(), tally)
    totals = order_lines.summed(lines, by_size if are_lines else None, tally) if is_summed else lines
    totals = totals.drop("time", "turn", "is_regular", *([] if are_lines else ["lines"]), strict=False)
    if calendar == own and not are_lines and not options.whole_periods:
        cut_short = partial.cut_by_units(totals, calendar, last_day)
        last_day = None if last_day is None else last_day - partial.days_missing(cut_short, totals, calendar)
    unusable = priced.stated.join(priced.rows.select("row"), on="row", how="anti").drop_nulls()
    rows = (
        totals.pipe(asked.with_promotions, calendar, columns.get("regular_price"), tally)
        .pipe(
            with_zeros, unusable.select(*SERIES, period=calendar.number(unusable["time"].to_numpy())), calendar, tally
        )
        .with_columns(has_sold=pl.col("units") > 0)
        .join(by_size.with_columns(by_size=True), on=SERIES, how="left", maintain_order="left")
        .join(_lowest_lately(lines, own), on=SERIES, how="left", maintain_order="left")
        .pipe(partial.without, cut_short, calendar, tally)
    )
    rows = campaigns.with_codes(
        campaigns.marked(rows, calendar, tally) if are_lines else rows, columns, calendar, tally
    )
    span = calendar.span(rows["period"].to_numpy())
    summed = f"{'They are order lines, s' if are_lines else 'S'}ummed into {span}, at the mean price paid"
    return rows, Timeline(
        summed if is_summed else f"They are totals for {span}", calendar, last_day, is_dated_by_end, baskets
    )


def _latest_baskets(lines: pl.DataFrame) -> pl.DataFrame | None:
    if "order" not in lines.columns:
        return None
    period = lines["period"].to_numpy()
    counts = np.bincount(period.max() - period).cumsum()
    since = int(period.max()) - max(int(np.searchsorted(counts, _BASKET_LINES)) - 1, 0)
    return lines.select("order", *SERIES, "period", "units").filter(pl.col("period") >= since, pl.col("units") > 0)


def _lowest_lately(rows: pl.DataFrame, own: Calendar) -> pl.DataFrame:
    """Each series' lowest price before discounts, in the file's own periods that reach into its last 30 days."""
    period = own.number(rows["time"].to_numpy())
    is_recent = period > period.max() - own.periods_in(PRIOR_PRICE_DAYS)
    return rows.filter(is_recent, pl.col("units") >= 0).group_by(SERIES).agg(lowest_lately=pl.col("asked").min())
