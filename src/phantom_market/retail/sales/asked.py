"""Finds the price that a shop was asking at the end of each period, from sales at several prices."""

from __future__ import annotations

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.retail.sales.periods import Calendar
from phantom_market.retail.sales.tally import SERIES, Tally

CELL = [*SERIES, "period"]
# A reduction that lasts longer than this many days is the regular price.
LONGEST_PROMOTION = 63
# A period had a promotion if over this share of its units were sold in one.
PROMOTED_SHARE = 0.25
# A price is on a list if it was charged this often.
_FEWEST_LINES = 3


def in_order(lines: pl.DataFrame) -> pl.DataFrame:
    """By series and time. Within a day that has no clock, a price that is new to the period comes last."""
    price = [*CELL, "asked"]
    clock = ["turn"] if "turn" in lines.columns else []
    return lines.sort(
        *SERIES, "time", *clock, pl.col("time").min().over(price), pl.len().over(price), "asked", "cost", "units"
    )


def last_price(are_lines: bool) -> pl.Expr:
    """Of one period's lines, in order. A single line at a lower price, or a far higher one, is not yet a change."""
    asked = pl.col("asked").drop_nulls()
    last, recent = asked.last(), asked.tail(3)
    if not are_lines:
        return last
    middle = recent.quantile(0.5, "higher")
    return pl.when((recent.n_unique() == 3) | last.is_between(middle, 1.5 * middle)).then(last).otherwise(middle)


def on_main_list(lines: pl.DataFrame, by_size: pl.DataFrame, tally: Tally) -> pl.DataFrame:
    """Where a series sells at several prices side by side, `asked` becomes the one at which most units sell.

    In the series of `by_size` the price paid follows. Otherwise a large order would lower its period's mean price,
    and that would be taken for demand. `lines` are in order.
    """
    days = lines.group_by(*SERIES, "time").agg(
        n=pl.len(), is_mixed=pl.col("asked").max() > 1.02 * pl.col("asked").min()
    )
    mixed = days.filter(pl.col("n") > 1).group_by(SERIES).agg(pl.col("is_mixed").sum(), n=pl.len())
    several = mixed.filter(pl.col("is_mixed") >= (0.25 * pl.col("n")).clip(_FEWEST_LINES)).select(SERIES)
    is_in = pl.struct(SERIES).is_in
    is_by_size = is_in(by_size.select(pl.struct(SERIES)).to_series().implode())
    is_listed = (is_by_size | is_in(several.select(pl.struct(SERIES)).to_series().implode())) & (pl.col("units") > 0)
    at = lines.select((is_listed & pl.col("asked").is_not_null()).arg_true()).to_series()
    if not len(at):
        return lines
    own = lines[at]
    main = _main_prices(own)
    if changed := own.filter(own["asked"] != main).select(SERIES).n_unique():
        tally.notes.append(
            f"Several prices are charged side by side for {changed:,} of the products, as with trade and retail lists. "
            "The price of each is the one at which most of its units sell. If a column tells the lists apart, name it "
            "with --market to price each."
        )
    price = own.select(
        pl.when(is_by_size).then(pl.col("price") * main / pl.col("asked")).otherwise("price")
    ).to_series()
    return lines.with_columns(
        asked=lines["asked"].clone().scatter(at, main), price=lines["price"].clone().scatter(at, price)
    )


def _main_prices(lines: pl.DataFrame) -> NDArray:
    """For each line, the price with the largest share of the units among those that were in force at its time.

    A price is in force from one of its lines to the next, unless far more lines come between than is usual for it.
    """
    place, price = pl.col("place"), [*SERIES, "asked"]
    lines = lines.select(
        *price, place=pl.int_range(pl.len()), units=pl.col("units").clip(0, pl.col("units").quantile(0.9).over(SERIES))
    ).with_columns(
        between=place.diff().over(price) - 1,
        start=place.min().over(SERIES),
        end=place.max().over(SERIES),
        usual_line=pl.col("units").mean().over(SERIES),
    )
    lines = lines.with_columns(patience=2 + 5 * pl.col("between").quantile(0.75, "lower").over(price))
    begins = (pl.col("between") > pl.col("patience")).fill_null(True)
    spells = (
        lines.with_columns(spell=begins.cum_sum().over(price))
        .group_by(*price, "spell")
        .agg(
            pl.col("start", "end", "patience", "usual_line").first(),
            first=place.min(),
            last=place.max(),
            units=pl.col("units").sum(),
            n=pl.len(),
        )
        .filter(pl.col("n") >= _FEWEST_LINES)
    )
    so_far = np.concatenate([[0.0], lines["units"].to_numpy().cumsum()])
    during = so_far[spells["last"].to_numpy() + 1] - so_far[spells["first"].to_numpy()]
    # A price that has just taken over has few units yet. If its lines are not the small ones, it is the main price.
    has_taken_over = (pl.col("first") + pl.col("n") - 1 == pl.col("end")) & (
        pl.col("units") > 0.5 * pl.col("n") * pl.col("usual_line")
    )
    spells = spells.select(
        "asked",
        first=pl.when(pl.col("first") - pl.col("start") <= pl.col("patience")).then("start").otherwise("first"),
        last=pl.when(pl.col("end") - pl.col("last") <= pl.col("patience")).then("end").otherwise("last"),
        share=(pl.col("units") / (pl.col("usual_line") + pl.Series(during))).round(9) + has_taken_over,
    )
    main = lines["asked"].to_numpy(writable=True)
    for asked, first, last, _ in spells.sort("share", "first", "asked").iter_rows():
        main[first : last + 1] = asked
    return main


def with_promotions(rows: pl.DataFrame, calendar: Calendar, column: str | None, tally: Tally) -> pl.DataFrame:
    """Replaces `reduced`, each period's share of units sold below a stated regular price, by the flag `is_reduced`."""
    if "reduced" not in rows.columns:
        return rows
    rows = rows.sort(CELL).with_columns(is_reduced=pl.col("reduced").fill_null(0) > PROMOTED_SHARE).drop("reduced")
    spell, period, is_reduced = pl.struct(*SERIES, "is_reduced").rle_id(), pl.col("period"), pl.col("is_reduced")
    days = (period.max() - period.min() + 1).over("spell") * calendar.days
    is_passing = is_reduced & (days <= LONGEST_PROMOTION) & ~is_reduced.all().over(SERIES)
    rows = rows.with_columns(spell=spell).with_columns(is_reduced=is_passing).drop("spell")
    if rows["is_reduced"].any():
        tally.notes.append(
            f"Sales below column {column} are promotions, unless that has lasted over {LONGEST_PROMOTION} days."
        )
    return rows
