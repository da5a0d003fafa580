"""Adds the periods in which a product was on sale but sold nothing, for which most exports have no row."""

from __future__ import annotations

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import gammaln

from phantom_market.common.console import counted
from phantom_market.common.memory import check_memory
from phantom_market.retail.sales.periods import Calendar
from phantom_market.retail.sales.tally import SERIES, Tally

# A market in which so many products usually sell was closed in a period when none did.
_BUSY = 5
# A product was not on sale before its first sale, or after its last, if chance would so rarely leave that silence.
_UNLIKELY = 1e-3
_YEAR = 366


def log_chance_of_silence(silent: NDArray, sold: NDArray, periods: NDArray) -> NDArray:
    """The log probability that a run of `silent` periods has none of the `sold` ones, placed at random in `periods`."""
    rest = np.maximum(periods - silent, sold)
    return gammaln(rest + 1) - gammaln(rest - sold + 1) - gammaln(periods + 1) + gammaln(periods - sold + 1)


def with_zeros(rows: pl.DataFrame, unusable: pl.DataFrame, calendar: Calendar, tally: Tally) -> pl.DataFrame:
    """Adds the periods without a row in which a series was on sale. They are not `is_stated`.

    They take the cells of the dearer row beside them, as the one that is less likely a promotion.
    `unusable` lists the series and periods whose row was left out: those are no zeros.
    """
    rows = rows.sort(*SERIES, "period")
    gaps = _gaps(rows, calendar)
    absent = int(gaps["gap"].sum())
    # A slow seller may well go a year without a sale.
    gaps = gaps.filter((pl.col("gap") * calendar.days <= _YEAR) | (pl.col("stated") < 12)).drop("stated")
    check_memory({"the number of products, markets and periods (--period)": 400.0 * int(gaps["gap"].sum())})
    zeros = (
        gaps.with_columns(period=pl.int_ranges("period", pl.col("period") + pl.col("gap"), dtype=pl.Int32))
        .explode("period", empty_as_null=False)
        .with_columns(pl.lit(0.0).alias(name) for name in ("units", "lines") if name in rows.columns)
        .drop("gap")
    )
    for place in ([], ["market"]):
        opened = rows.group_by(*place, "period").len()
        busy = opened.filter(pl.col("len").median().over(place or pl.lit(0)) >= _BUSY)
        may_be_shut = pl.col("market").is_in(busy["market"].unique().implode()) if place else pl.lit(busy.height > 0)
        zeros = zeros.join(opened, on=[*place, "period"], how="left")
        zeros = zeros.filter(pl.col("len").is_not_null() | ~may_be_shut).drop("len")
    if closed := absent - zeros.height:
        tally.notes.append(
            f"Left out {counted(closed, f'product-{calendar.noun}')} without a row, in which the market was closed or "
            "the product away for over a year."
        )
    zeros = zeros.join(unusable, on=[*SERIES, "period"], how="anti")
    rows, zeros = rows.with_columns(is_stated=True), zeros.with_columns(is_stated=False)
    return pl.concat([rows, zeros], how="diagonal").sort(*SERIES, "period") if zeros.height else rows


def _gaps(rows: pl.DataFrame, calendar: Calendar) -> pl.DataFrame:
    """Each run of absent periods: its first `period`, its length `gap`, and the cells that it takes."""
    cells = [name for name in rows.columns if name in ("price", "asked", "cost", "kept") or name.startswith("control_")]
    period, price = pl.col("period"), pl.col("price")
    is_same = pl.all_horizontal(pl.col(name) == pl.col(name).shift(-1) for name in SERIES).fill_null(False)
    spans = _spans(rows, calendar)
    inner = rows.select(
        *SERIES,
        period + 1,
        pl.when(price >= price.shift(-1)).then(pl.col(cells)).otherwise(pl.col(cells).shift(-1)),
        gap=pl.when(is_same).then(period.shift(-1) - period - 1).otherwise(0),
    )
    first, last = (rows.filter(~flag).join(spans, on=SERIES) for flag in (is_same.shift(fill_value=False), is_same))
    before = first.select(*SERIES, pl.col("opened").alias("period"), *cells, gap=period - pl.col("opened"))
    after = last.select(*SERIES, period + 1, *cells, gap=pl.col("closed") - period)
    gaps = pl.concat([inner, before, after], how="vertical_relaxed").filter(pl.col("gap") > 0)
    return gaps.join(spans.select(*SERIES, "stated"), on=SERIES)


def _spans(rows: pl.DataFrame, calendar: Calendar) -> pl.DataFrame:
    """For each series: the periods `opened` and `closed` between which it was on sale, and how many are `stated`.

    A slow seller's first sale is not its launch. Starting there would make it look several times as fast as it is.
    """
    period = pl.col("period")
    lines = pl.col("lines").sum() if "lines" in rows.columns else pl.lit(0)

    def spans_of(keys: list[str]) -> pl.DataFrame:
        return rows.group_by(keys).agg(first=period.min(), last=period.max(), stated=period.n_unique(), lines=lines)

    series = spans_of(SERIES)
    # A file that states its zeros would have a row for these too.
    if (rows["units"] == 0).sum() > 0.02 * rows.height:
        return series.select(*SERIES, "stated", opened="first", closed="last")
    fill = series.filter(pl.col("stated") >= 3).select(pl.col("stated") / (pl.col("last") - pl.col("first") + 1))
    has_slow_sellers = not fill.height or (fill.to_series() < 0.5).sum() > 0.1 * fill.height

    def widened(spans: pl.DataFrame) -> pl.DataFrame:
        """Within the `opened` and `closed` of the whole that each belongs to."""
        first, last, stated, opened, closed = (
            spans[name].to_numpy().astype(np.int64) for name in ("first", "last", "stated", "opened", "closed")
        )
        # One or two sales say nothing of a launch, so then the rest of the catalogue decides.
        is_slow = has_slow_sellers & (spans["lines"].to_numpy() < 4 * stated)

        def is_chance(silent: NDArray) -> NDArray:
            log_chance = log_chance_of_silence(silent, stated, closed - opened + 1)
            return np.where(stated < 3, is_slow, log_chance > np.log(_UNLIKELY))

        is_current = is_chance(closed - last) & ((closed - last) * calendar.days <= 2 * _YEAR)
        return spans.with_columns(
            opened=np.where(is_chance(first - opened), opened, first), closed=np.where(is_current, closed, last)
        )

    series = series.with_columns(opened=pl.col("first").min(), closed=pl.col("last").max())
    whole = {end: pl.lit(series[end][0]) for end in ("opened", "closed")}
    for role in SERIES:  # A store opens, and a product is launched in all stores at once.
        outer = widened(spans_of([role]).with_columns(**whole)).select(role, since="opened", until="closed")
        series = series.join(outer, on=role).with_columns(
            opened=pl.max_horizontal("opened", "since"), closed=pl.min_horizontal("closed", "until")
        )
        series = series.drop("since", "until")
    return widened(series).select(*SERIES, "stated", "opened", "closed")
