"""Finds the campaigns in a shop's orders, and what its standing codes take off its prices at other times.

A campaign, such as a site-wide code or a flash sale, comes with advertising that brings buyers to every product. So its
sales show neither what a price does, nor the usual level of trade.
"""

from __future__ import annotations

import numpy as np
import polars as pl

from phantom_market.common.console import counted, some_of
from phantom_market.retail.sales.periods import Calendar
from phantom_market.retail.sales.roles import Columns
from phantom_market.retail.sales.tally import SERIES, Tally

# A code is a campaign's if it leaves this much less of the price than the usual ones do.
_DEEPER = 0.04
# One that lasts longer than so many days is a standing code.
_LONGEST_CODE_DAYS = 35
# A cut is a flash sale's if it is this deep and ends within so many days. One that has not ended yet must have come
# in one step, which is deeper than a price list's.
_CUT, _OPEN_CUT, _BRIEF_DAYS = 0.08, 0.15, 21
# In a shop that makes such cuts all the time, only those of this depth stand out.
_DEEP_CUT = 0.25
# A campaign reaches this share of the lines, this much more than is usual, and by this many standard deviations.
_REACH, _MORE, _DEVIATIONS = 0.35, 0.25, 3.0
# A sale on fewer products is those products' promotion.
_FEWEST_PRODUCTS = 5
# Codes change, so only so many of the latest days show the standing ones.
_STANDING_DAYS = 91
_MARKET_PERIOD = ["market", "period"]


def marked(rows: pl.DataFrame, calendar: Calendar, tally: Tally) -> pl.DataFrame:
    """Adds `is_campaign` to the totals of order lines, which are in order, if they show any campaign."""
    cells = rows.filter("is_stated", pl.col("lines") > 0)
    cuts = _with_brief_cuts(cells, calendar)
    found = [
        _unusual(cuts.with_columns(is_hit=pl.col("cut") > depth), trials=pl.len(), fewest=_FEWEST_PRODUCTS)
        for depth in (_CUT, _DEEP_CUT)
    ]
    if "kept" in rows.columns:
        usual = cells.group_by(_MARKET_PERIOD).agg(
            usual=(pl.col("kept") * pl.col("lines")).sum() / pl.col("lines").sum()
        )
        cells = cells.join(usual.group_by("market").agg(pl.col("usual").median()), "market")
        is_coded = pl.col("kept") < pl.col("usual") - _DEEPER
        coded = _unusual(cells.with_columns(is_hit=is_coded), trials=pl.col("lines").sum(), fewest=1).sort(
            _MARKET_PERIOD
        )
        run = pl.col("period") - pl.int_range(pl.len())
        is_brief = pl.len().over("market", "run") <= calendar.periods_in(_LONGEST_CODE_DAYS)
        found.append(coded.with_columns(run=run).filter(is_brief).drop("run"))
    if not (periods := pl.concat(found).unique()).height:
        return rows
    labels = calendar.label(periods["period"].unique().sort(descending=True).to_numpy())
    tally.notes.append(
        f"Found a site-wide code or a flash sale in {counted(len(labels), calendar.noun)}: {some_of(labels)}. Those "
        "sales are evidence neither of elasticity nor of today's level."
    )
    rows = rows.join(periods.with_columns(is_campaign=True), _MARKET_PERIOD, "left", maintain_order="left")
    return rows.with_columns(pl.col("is_campaign").fill_null(False))


def _with_brief_cuts(cells: pl.DataFrame, calendar: Calendar) -> pl.DataFrame:
    """`cut` is how far, in logs, a price lies below the series' own shortly before and after it."""
    price = (pl.col("price") / pl.col("kept") if "kept" in cells.columns else pl.col("price")).log()
    cells = cells.with_columns(log_price=price, series=pl.struct(SERIES).rle_id())
    reach = calendar.periods_in(_BRIEF_DAYS)

    def above(side: int) -> pl.Expr:
        """How far the dearest of the next few prices on one side lies above this one, or null if there is none."""
        steps = [side * step for step in np.unique(np.linspace(1, reach, 6).round().astype(int)).tolist()]
        is_near = [
            (pl.col("series").shift(step) == pl.col("series"))
            & ((pl.col("period").shift(step) - pl.col("period")).abs() <= reach if abs(step) > 1 else True)
            for step in steps
        ]
        near = (
            pl.when(is_so).then(pl.col("log_price").shift(step)) for is_so, step in zip(is_near, steps, strict=True)
        )
        return pl.max_horizontal(near) - pl.col("log_price")

    is_open = pl.col("period") > pl.col("period").max() - reach
    deep, step = -np.log1p(-_OPEN_CUT), -pl.col("log_price").diff().over("series")
    has_fallen = (step.fill_null(0).rolling_max(reach, min_samples=1).over("series") > deep) & (above(1) > deep)
    cut = (
        pl.when(is_open & has_fallen)
        .then(above(1))
        .otherwise(pl.min_horizontal(above(side).fill_null(0) for side in (1, -1)))
    )
    return cells.with_columns(cut=cut)


def _unusual(cells: pl.DataFrame, trials: pl.Expr, fewest: int) -> pl.DataFrame:
    """The markets and periods in which far more lines are `is_hit` than usually. `trials` counts independent ones."""
    lines, share = pl.col("lines"), pl.col("share")
    found = cells.group_by(_MARKET_PERIOD).agg(
        share=(lines * pl.col("is_hit")).sum() / lines.sum(), n=trials, products=pl.col("is_hit").sum()
    )
    usual = share.median().over("market")
    spread = ((usual * (1 - usual)).clip(0.05) / pl.col("n")).sqrt()
    is_unusual = (share >= _REACH) & (share - usual >= pl.max_horizontal(_MORE, _DEVIATIONS * spread))
    return found.filter(is_unusual, pl.col("products") >= fewest).select(_MARKET_PERIOD)


def with_codes(rows: pl.DataFrame, columns: Columns, calendar: Calendar, tally: Tally) -> pl.DataFrame:
    """Adds each market's `standing_kept`. A discount that most lines have counts as a code, and goes into `kept`."""
    has_line_discounts = "discount" in columns or "revenue" in columns
    if "kept" not in rows.columns and not has_line_discounts:
        return rows
    is_usual = pl.col("units") > 0
    is_usual &= ~pl.col("is_campaign") if "is_campaign" in rows.columns else True
    is_usual &= pl.col("period") > (pl.col("period").filter(is_usual).max() - calendar.periods_in(_STANDING_DAYS))
    kept = pl.col("kept").clip(0.05) if "kept" in rows.columns else pl.lit(1.0)
    if has_line_discounts:
        of_lines = (pl.col("price") / kept / pl.col("asked")).filter(is_usual).median().over("market")
        kept = kept * of_lines.fill_null(1).clip(0.05, 1).round(3)
    takings = (pl.col("price") * pl.col("units")).filter(is_usual)
    standing = (takings.sum() / (takings / pl.col("kept").filter(is_usual)).sum()).over("market")
    found = rows.with_columns(kept=kept).with_columns(standing_kept=standing.fill_nan(1).round(4))
    if (found["kept"] == 1).all():
        return rows.drop("kept", strict=False)
    if (off := 1 - float(np.median(found["standing_kept"].to_numpy()))) >= 0.001:
        tally.notes.append(f"Standing codes and refunds take {off:.1%} off the prices, and so off the margins.")
    return found
