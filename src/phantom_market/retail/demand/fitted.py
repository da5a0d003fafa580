"""Fits demand to a sales export, and holds the result together with summary figures for each series."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.console import amount, counted, some_of
from phantom_market.retail.demand import competitor
from phantom_market.retail.demand.curves import CURVES, ELASTIC, WILLINGNESS
from phantom_market.retail.demand.forecasts import heldout_errors
from phantom_market.retail.demand.model import BEND, CONTROLS, SIZE, Fit, fit_demand
from phantom_market.retail.demand.panel import Clock, Panel
from phantom_market.retail.demand.unsold import with_guessed_prices
from phantom_market.retail.sales.stock_outs import sale_sizes
from phantom_market.retail.sales.table import Sales, latest_tax
from phantom_market.retail.sales.tally import SERIES

# The data says nothing of prices further than this beyond those seen.
_BOUND_MARGIN = 1.05
_FEW_WILD = 1e-3
_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)


@dataclasses.dataclass(frozen=True)
class Fitted:
    """The panel's rows are those of `sales`. series: one row for each; see `describe_series`.

    The panel's controls are the user's, and then the log of any competitor's price.
    control_scales: (K,), what each control was divided by. sold: (n,), the units, with the wild ones still in.
    """

    sales: Sales
    series: pl.DataFrame
    panel: Panel
    control_scales: NDArray
    fit: Fit
    heldout_error: dict[str, Any] | None
    sold: NDArray | None = None

    def __getitem__(self, column: str) -> NDArray:
        return self.series[column].to_numpy()

    @functools.cached_property
    def normal(self) -> Fit:
        """The fit of the normal curve, whichever was chosen."""
        return self.fit if self.fit.curve is WILLINGNESS else fit_demand(WILLINGNESS, self.panel)

    @functools.cached_property
    def shares(self) -> NDArray:
        """(S,): of its shelf's units at the median prices."""
        return self.fit.usual_units / np.bincount(self.panel.shelf, self.fit.usual_units)[self.panel.shelf]

    @property
    def effects(self) -> NDArray:
        """(S, K): on log units, of one more of each control."""
        return self.fit.parameters[:, CONTROLS:] / self.control_scales

    def elasticities(self, prices: NDArray, shares: NDArray, series: Any = slice(None)) -> tuple[NDArray, NDArray]:
        """At `prices` with the others held, where each has `shares` of its shelf; and the 95% intervals."""
        fit, relative = self.fit, prices / self["median_price"][series]
        above, below = (
            fit.curve.evaluate(fit.shape[:, series], lambda x: x, relative * np.exp(step)) for step in (1e-4, -1e-4)
        )
        slope, slopes = ((high - low) / 2e-4 for high, low in zip(above, below, strict=True))
        covariance, shares = fit.covariance[series], shares * (shares < 1)
        gradient, kept = np.zeros(covariance.shape[:2]), 1 - fit.substitution[series] * shares
        gradient[:, [SIZE, BEND]], gradient[:, -1] = (slopes * kept).T, -slope * shares
        reach = 1.96 * np.sqrt(np.einsum("si,sij,sj->s", gradient, covariance, gradient).clip(0))
        return slope * kept, np.minimum((slope * kept)[:, None] + reach[:, None] * [-1, 1], 0.0)

    @property
    def flags(self) -> dict[str, NDArray]:
        """What to distrust, each bool (S,)."""
        has_moved, has_sold = self["highest"] > self["lowest"] * 1.001, self["total"] > 0
        return {
            "price never moved": ~has_moved,
            "no sales": ~has_sold,
            "demand rises with price": has_moved & has_sold & (self.fit.own_size < 0),
            "larger orders pay less": self.panel.total(self.sales.column("by_size", False)) > 0,
            "often sold out": self.panel.total(self.sales.is_sold_out) > 0.2 * self["rows"],
        }

    def at_usual_level(self) -> NDArray:
        """(n,): the units, less what time, controls and rivals' prices did to them."""
        panel, fit = self.panel, self.fit
        curve = fit.usual_units[panel.series] * fit.on_curve(panel.series, panel.price)
        return panel.units * curve / fit.predict(panel)


def fit_series(sales: Sales, demand: str = "auto", hidden: NDArray | None = None, is_final: bool = True) -> Fitted:
    """Rows that are `hidden` (n,) can be predicted from their prices and controls, and have no part in the fit.

    A fit that only starts another (`is_final` is false) is not repeated for a few outliers, which had little weight.
    """
    sales = with_guessed_prices(sales if hidden is None else sales.before(hidden))
    panel, scales, median_price = _panel(sales)
    fit, sold = fit_demand(CURVES.get(demand, ELASTIC), panel), panel.units
    if (is_wild := fit.wild_rows(panel)).any():
        sales = _without_wild_rows(sales, is_wild, fit.predict(panel))
        panel = panel.hiding(is_wild)
    chosen, errors = heldout_errors(panel, demand)
    if is_wild.mean() > (0 if is_final else _FEW_WILD) or chosen != fit.curve.name:
        fit = fit_demand(CURVES[chosen], panel)
    series = describe_series(sales, hidden).with_columns(median_price=median_price)
    return Fitted(sales, series, panel, scales, fit, errors, sold)


def _seen_price() -> pl.Expr:
    """A series with no evidence yet has only the prices that it was offered at."""
    is_seen = pl.any_horizontal(pl.col("is_stated"), "^is_listed$") & pl.col("units").is_not_null()
    return pl.when(is_seen | ~is_seen.any().over(SERIES)).then("price")


def describe_series(sales: Sales, hidden: NDArray | None) -> pl.DataFrame:
    """`rows` and `total` count the evidence. The prices are those really seen; `latest` is the last asked."""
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
            price_quantiles=pl.concat_list(price.quantile(q, "linear") for q in _QUANTILES),
        )
        .sort("series")
        .with_columns(price_low=pl.min_horizontal("lowest", "latest") / _BOUND_MARGIN)
        .with_columns(
            unit_cost=pl.coalesce("cost", "price_low"),
            price_high=pl.max_horizontal("highest", "latest", "cost") * _BOUND_MARGIN,
        )
        .collect()
    )


def _panel(sales: Sales) -> tuple[Panel, NDArray, NDArray]:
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
    guessed = {}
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
        sales.shelves(market, product),
        sale_sizes(index, rows),
        clock,
        kind=sales.category[product],
        is_censored=is_sold_out if (is_sold_out := sales.is_sold_out).any() else None,
        **guessed,
    )
    return panel, scales, median


def _without_wild_rows(sales: Sales, is_wild: NDArray, expected: NDArray) -> Sales:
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
