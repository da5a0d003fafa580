"""Makes of the sales what a fit works on: the panel of arrays, and a summary of each series."""

from __future__ import annotations

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.console import amount, counted, some_of
from phantom_market.retail.demand import competitor
from phantom_market.retail.demand.panel import Clock, Panel
from phantom_market.retail.sales.stock_outs import sale_sizes
from phantom_market.retail.sales.table import Sales, latest_tax
from phantom_market.retail.sales.tally import SERIES

# The data says nothing of prices further than this beyond those seen.
_BOUND_MARGIN = 1.05
# Nobody takes a paper bag in place of coffee: a product at this many times its shelf's usual price, or as far below
# it, is no substitute.
_UNLIKE_PRICE = 15.0
_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)


def _seen_price() -> pl.Expr:
    """A series with no evidence yet has only the prices that it was offered at."""
    is_seen = pl.any_horizontal(pl.col("is_stated"), "^is_listed$") & pl.col("units").is_not_null()
    return pl.when(is_seen | ~is_seen.any().over(SERIES)).then("price")


def describe_series(sales: Sales, hidden: NDArray | None) -> pl.DataFrame:
    """`rows` and `total` count the evidence. The prices are those really seen; `latest` is the last asked.

    kept: the share of a price that standing codes and refunds leave. gross_up: a price over what the shop keeps of it.
    """
    rows = sales.rows.lazy().with_columns(series=pl.Series(sales.series))
    if hidden is not None:
        rows = rows.with_columns(pl.when(pl.Series(~hidden)).then(pl.col("asked", "cost")))
    rows, price = rows.with_columns(_seen_price()), pl.col("price")
    # Rows without a time have no latest one.
    latest, cost = (
        pl.col(name).drop_nulls().last() if sales.calendar else pl.col(name).median() for name in ("asked", "cost")
    )
    return (
        rows.group_by("series")
        .agg(
            pl.col(SERIES).first(),
            rows=pl.col("units").count(),
            total=pl.col("units").sum(),
            lowest=price.min(),
            highest=price.max(),
            median_price=price.median(),
            latest=latest,
            cost=cost,
            tax=latest_tax() if "tax" in sales.rows.columns else pl.lit(0.0),
            kept=pl.col("standing_kept").first() if "standing_kept" in sales.rows.columns else pl.lit(1.0),
            price_quantiles=pl.concat_list(price.quantile(q, "linear") for q in _QUANTILES),
        )
        .sort("series")
        .with_columns(price_low=pl.min_horizontal("lowest", "latest") / _BOUND_MARGIN)
        .with_columns(
            gross_up=(1 + pl.col("tax")) / pl.col("kept"),
            unit_cost=pl.coalesce("cost", "price_low"),
            price_high=pl.max_horizontal("highest", "latest", "cost") * _BOUND_MARGIN,
        )
        .collect()
    )


def panel_of(sales: Sales) -> tuple[Panel, NDArray, NDArray]:
    """The panel, what each control was divided by, and each series' median price."""
    rows, index = sales.rows, sales.series
    firsts = np.flatnonzero(np.diff(index, prepend=-1))
    units, market, product = rows["units"].to_numpy(), *(rows[role].to_numpy()[firsts] for role in SERIES)
    is_known = ~np.isnan(units)
    given = [rows[f"control_{k}"].to_numpy() for k in range(len(sales.columns.controls))]
    given += [competitor.log_prices(sales)] if sales.has_competitor else []
    controls = np.zeros((len(given), rows.height))
    scales, counts = np.ones(len(controls)), np.maximum(np.bincount(index, is_known), 1)
    for k, values in enumerate(given):
        values = values - (np.bincount(index, values * is_known) / counts)[index]
        scales[k] = spread if (spread := values[is_known].std()) > 1e-9 else 1.0
        controls[k] = values / scales[k]
    clock, period = None, np.broadcast_to(np.int32(0), rows.height)
    if sales.calendar:
        clock = Clock(rows["period"].unique().sort().to_numpy(), 365.25 / sales.calendar.days)
        period = np.searchsorted(clock.periods, rows["period"].to_numpy()).astype(np.int32)
    median = (
        rows.select(_seen_price(), series=pl.Series(index))
        .group_by("series")
        .median()
        .sort("series")["price"]
        .to_numpy()
    )
    shelf = sales.shelves(market, product)
    on_shelves = pl.DataFrame({"shelf": shelf, "price": median})
    usual_on_shelf = on_shelves.select(pl.col("price").quantile(0.5, "higher").over("shelf")).to_series().to_numpy()
    guessed, competitor_scale = {}, None
    if sales.has_competitor:
        competitor_scale = scales[-1] * (np.bincount(index, ~np.isnan(sales.competitor_prices())) > 0)
    if "exposure" in rows.columns:
        guessed = {name: rows[name].to_numpy()[firsts] for name in ("real", "worth")}
        guessed |= {"exposure": rows["exposure"].to_numpy(), "spread": np.stack([rows["below"], rows["above"]])}
    panel = Panel(
        index,
        period,
        rows["price"].to_numpy() / median[index],
        controls,
        units,
        product,
        sales.category[product] * sales.is_grouped,
        shelf,
        sale_sizes(index, rows),
        clock,
        family=sales.families[product],
        kind=sales.category[product],
        is_rival=np.abs(np.log(median / usual_on_shelf)) < np.log(_UNLIKE_PRICE),
        is_listed=sales.column("is_listed", False),
        season=np.broadcast_to(0.0, rows.height),
        competitor_scale=competitor_scale,
        is_censored=is_sold_out if (is_sold_out := sales.is_sold_out).any() else None,
        **guessed,
    )
    return panel, scales, median


def without_wild_rows(sales: Sales, is_wild: NDArray, expected: NDArray) -> Sales:
    wild = sales.rows.filter(is_wild).with_columns(expected=expected[is_wild])
    worst = wild.sort((pl.col("units") - pl.col("expected")).abs(), descending=True).head(5)
    named = [
        f"row {row}, {sales.products[product]} ({amount(units)} at {price:.4g}, not about {amount(mean)})"
        for row, product, units, price, mean in worst.drop_nulls("row")[
            "row", "product", "units", "price", "expected"
        ].rows()
    ]
    left_out = f"Left out {counted(wild.height, f'product-{sales.noun}')} of wild sales"
    sales = sales.hiding(is_wild).noting(f"{left_out}: {some_of(named, wild.height)}." if named else f"{left_out}.")
    # A wild row at a price like no other is more likely mistyped than today's price, unless several lines have it.
    price, seen = pl.col("price"), pl.col("seen")
    is_lone = (price * 1.3 < seen.min().over(SERIES)) | (price > 1.3 * seen.max().over(SERIES))
    is_typo = is_lone & pl.Series(is_wild & (sales.column("lines", 1) < 3))
    rows = sales.rows.with_columns(seen=_seen_price()).with_columns(pl.when(~is_typo).then("asked"))
    return sales.with_rows(rows.drop("seen"))
