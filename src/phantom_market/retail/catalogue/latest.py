"""What the sales last showed of each product, with which a catalogue is compared."""

from __future__ import annotations

import polars as pl

from phantom_market.retail.sales.asked import LONGEST_PROMOTION
from phantom_market.retail.sales.table import Sales
from phantom_market.retail.sales.tally import SERIES

# Sales in the last so many days, and at least in the last `_FEWEST_PERIODS`, are recent.
_RECENT_DAYS, _FEWEST_PERIODS = 28, 2


def latest_of(sales: Sales) -> pl.DataFrame:
    """A row for each series, with its market's and its product's name.

    paid: the last price asked. regular: the last outside a promotion. former: a late one before the last.
    revenue: the recent one.
    cost, doubted_cost: the last of each.
    """
    is_recent = is_lately = pl.lit(True)
    if sales.calendar:
        periods = max(sales.calendar.periods_in(_RECENT_DAYS), _FEWEST_PERIODS)
        is_recent = pl.col("period") > int(sales.rows["period"].to_numpy().max()) - periods
        is_lately = pl.col("period") > pl.col("period").max() - sales.calendar.periods_in(LONGEST_PROMOTION)
    rows = sales.rows.select(
        *SERIES,
        "cost",
        doubted_cost=pl.Series(sales.column("doubted_cost", float("nan")), nan_to_null=True),
        paid=pl.when("is_stated").then("asked"),
        regular=pl.when("is_stated", ~pl.Series(sales.is_promoted)).then("asked"),
        former=pl.when("is_stated", is_lately).then("asked"),
        revenue=pl.col("units") * pl.col("price") * is_recent,
    )
    last = pl.col("paid", "regular", "cost", "doubted_cost").drop_nulls().last()
    found = rows.group_by(SERIES, maintain_order=True).agg(
        last,
        pl.col("former").filter(pl.col("former") != pl.col("paid").drop_nulls().last()).last(),
        pl.col("revenue").sum(),
    )
    return found.with_columns(*sales.names, pl.col("regular").fill_null(pl.col("paid")))


def for_rows(latest: pl.DataFrame, keys: pl.DataFrame) -> pl.DataFrame:
    """The row of `latest` for each product in `keys`, or nulls. Unless they name a market, it is the largest one's."""
    largest = latest.sort("revenue", "market").unique(keys.columns, keep="last")
    return keys.join(largest, keys.columns, "left", maintain_order="left")
