"""A sales export's fitted demand, with what is known of each series."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.core.console import amount, counted
from phantom_market.fitting import screening
from phantom_market.fitting.curves import CURVES, ELASTIC, WILLINGNESS
from phantom_market.fitting.demand import BEND, CONTROLS, SIZE, Fit, fit_demand
from phantom_market.fitting.forecasts import heldout_errors
from phantom_market.fitting.order_lines import SERIES
from phantom_market.fitting.panel import Clock, Panel
from phantom_market.fitting.sales_table import Sales
from phantom_market.fitting.tally import some_of

# The data says nothing of prices further than this beyond those seen.
_BOUND_MARGIN = 1.05
_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)


@dataclasses.dataclass(frozen=True)
class Fitted:
    """The panel's rows are those of `sales`. series: one row for each; see `describe_series`.

    control_scales: (K,), what each control was divided by.
    """

    sales: Sales
    series: pl.DataFrame
    panel: Panel
    control_scales: NDArray
    fit: Fit
    heldout_error: dict[str, Any] | None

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
        by_size = self.sales.rows.get_column("by_size", default=pl.repeat(False, len(self.panel.series), eager=True))
        has_moved, has_sold = self["highest"] > self["lowest"] * 1.001, self["total"] > 0
        return {
            "price never moved": ~has_moved,
            "no sales": ~has_sold,
            "demand rises with price": has_moved & has_sold & (self.fit.own_size < 0),
            "larger orders pay less": self.panel.total(by_size.fill_null(False).to_numpy()) > 0,
        }

    def at_usual_level(self) -> NDArray:
        """(n,): the units, less what time, controls and rivals' prices did to them."""
        panel, fit = self.panel, self.fit
        curve = fit.usual_units[panel.series] * fit.on_curve(panel.series, panel.price)
        return panel.units * curve / fit.predict(panel)


def fit_series(sales: Sales, demand: str = "auto", hidden: NDArray | None = None) -> Fitted:
    """Rows that are `hidden` (n,) can be predicted from their prices and controls, and have no part in the fit."""
    sales = (sales if hidden is None else sales.hiding(hidden)).without_stock_outs()
    series = describe_series(sales, hidden)
    panel, scales = _panel(sales, series)
    fit = fit_demand(CURVES.get(demand, ELASTIC), panel)
    if (is_wild := fit.wild_rows(panel)).any():
        _name_wild_rows(sales, is_wild, fit.predict(panel))
        sales, panel = sales.hiding(is_wild), panel.hiding(is_wild)
        fit = fit_demand(fit.curve, panel)
        series = describe_series(sales, hidden).with_columns(series["median_price"])
        # A wild row at a price like no other is more likely mistyped than today's price.
        price, (low, high) = sales.rows["price"], (series[end].gather(panel.series) for end in ("lowest", "highest"))
        is_typo = pl.Series(is_wild) & ((price * 1.3 < low) | (price > 1.3 * high))
        sales = sales.with_rows(sales.rows.with_columns(pl.when(~is_typo).then("asked")))
        series = describe_series(sales, hidden).with_columns(series["median_price"])
    chosen, errors = heldout_errors(panel, demand)
    fit = fit if chosen == fit.curve.name else fit_demand(CURVES[chosen], panel)
    # The fit took the prices of unsold periods as known. Where all are guessed, up to half of its evidence is too.
    guessed = panel.total(sales.rows["row"].is_null().to_numpy() & (panel.units == 0)) / np.maximum(
        series["rows"].to_numpy(), 1
    )
    fit.covariance[:, SIZE, SIZE] /= 1 - 0.5 * guessed
    fit.own_precision, fit.own_size = (values * (1 - 0.5 * guessed) for values in (fit.own_precision, fit.own_size))
    return Fitted(sales, series, panel, scales, fit, errors)


def describe_series(sales: Sales, hidden: NDArray | None) -> pl.DataFrame:
    """`rows` and `total` count the evidence. The prices are those really seen; `latest` is the last asked."""
    rows = sales.rows.lazy().with_columns(series=pl.Series(sales.series))
    if hidden is not None:
        rows = rows.with_columns(pl.when(pl.Series(~hidden)).then(pl.col("asked", "cost")))
    is_seen = pl.col("row").is_not_null() & pl.col("units").is_not_null()
    # A series with no evidence yet has only the prices that it was offered at.
    rows = rows.with_columns(pl.when(is_seen | ~is_seen.any().over("series")).then("price"))
    price = pl.col("price")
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


def _panel(sales: Sales, series: pl.DataFrame) -> tuple[Panel, NDArray]:
    rows, index = sales.rows, sales.series
    units, product = rows["units"].to_numpy(), series["product"].to_numpy()
    is_known = ~np.isnan(units)
    controls = np.zeros((len(sales.columns["controls"]), rows.height))
    scales, counts = np.ones(len(controls)), np.maximum(np.bincount(index, is_known), 1)
    for k in range(len(controls)):
        values = rows[f"control_{k}"].to_numpy()
        values = values - (np.bincount(index, values * is_known) / counts)[index]
        scales[k] = spread if (spread := values[is_known].std()) > 1e-9 else 1.0
        controls[k] = values / scales[k]
    category = sales.category[product] * sales.is_grouped
    shelf = np.unique(
        series["market"].to_numpy().astype(np.int64) * (category.max() + 1) + category, return_inverse=True
    )[1]
    clock, period = None, np.broadcast_to(np.int32(0), rows.height)
    if sales.calendar:
        clock = Clock(rows["period"].unique().sort().to_numpy(), 365.25 / sales.calendar.days)
        period = np.searchsorted(clock.periods, rows["period"].to_numpy()).astype(np.int32)
    price = rows["price"].to_numpy() / series["median_price"].to_numpy()[index]
    return Panel(
        index, period, price, controls, units, product, category, shelf, screening.lumps(index, units), clock
    ), scales


def _name_wild_rows(sales: Sales, is_wild: NDArray, expected: NDArray) -> None:
    wild = sales.rows.filter(is_wild).with_columns(expected=expected[is_wild])
    worst = wild.sort((pl.col("units") - pl.col("expected")).abs(), descending=True).head(5)
    named = [
        f"row {row}, {sales.products[product]} ({amount(units)} at {price:.4g}, not about {amount(mean)})"
        for row, product, units, price, mean in worst.drop_nulls("row")[
            "row", "product", "units", "price", "expected"
        ].rows()
    ]
    left_out = f"Left out {counted(wild.height, f'product-{sales.noun}')} of wild sales"
    sales.tally.notes.append(f"{left_out}: {some_of(named, wild.height)}." if named else f"{left_out}.")
