"""Fits demand to a sales export, and holds the result together with summary figures for each series."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.retail.demand import competitor
from phantom_market.retail.demand.curves import CURVES, ELASTIC, DemandModel
from phantom_market.retail.demand.expectations import Beliefs, Verdict, expected_of
from phantom_market.retail.demand.fitting import FINE, ROUGH, Result, fit_model
from phantom_market.retail.demand.forecasts import heldout_errors
from phantom_market.retail.demand.influences import MEMORIES, influences
from phantom_market.retail.demand.model import CONTROLS, Fit
from phantom_market.retail.demand.panel import Panel
from phantom_market.retail.demand.posterior import Slopes, draws
from phantom_market.retail.demand.priors import Design, design_of
from phantom_market.retail.demand.seasons import Seasons, seasons_in
from phantom_market.retail.demand.series import describe_series, panel_of, without_wild_rows
from phantom_market.retail.demand.unsold import with_guessed_prices
from phantom_market.retail.sales.table import Sales

NOT_CONVERGED = "The fit has not converged, so its elasticities may be off. Look for mistyped prices or units."
_GROUPED = "Buyers are taken to switch within categories, since the sales do not show them switching across."
# They would have to show it by this many standard errors.
_SURE = 2.0


@dataclasses.dataclass(frozen=True)
class Fitted:
    """The one fit that `fit sales`, `backtest` and `recommend` all use. The panel's rows are those of `sales`.

    series: one row for each; see `describe_series`. The panel's controls are the user's, then the log of any
    competitor's price, and then the `influences`. control_scales: what each of the former was divided by.
    sold: (n,), the units with the wild ones still in. campaign_units: (n,), those of campaigns, and otherwise NaN.
    competitor_follows: whether the `slopes` and their `draws` count on that.
    """

    sales: Sales
    series: pl.DataFrame
    design: Design
    result: Result
    control_scales: NDArray
    seasons: Seasons | None
    heldout_error: dict[str, Any] | None
    sold: NDArray
    campaign_units: NDArray
    competitor_follows: bool = True

    @property
    def panel(self) -> Panel:
        return self.design.panel

    @property
    def fit(self) -> Fit:
        return self.result.state.fit

    @property
    def verdict(self) -> Verdict:
        return self.result.posterior.verdict

    def __getitem__(self, column: str) -> NDArray:
        return self.series[column].to_numpy()

    @functools.cached_property
    def slopes(self) -> Slopes:
        followed = self.design.following.share * self.design.pull(self.fit.parameters[..., None])[0]
        return self._as_counted_on(Slopes(self.fit.shape, self.fit.substitution, followed))

    @functools.cached_property
    def draws(self) -> Slopes:
        return self._as_counted_on(draws(self.design, self.fit, self.result.posterior))

    def _as_counted_on(self, slopes: Slopes) -> Slopes:
        return slopes if self.competitor_follows else slopes.unfollowed()

    @functools.cached_property
    def covariance(self) -> NDArray:
        """(S, 3, 3): of each series' shape and its substitution."""
        drawn = np.stack([*self.draws.shape, self.draws.substitution], axis=-1)
        drawn -= drawn.mean(axis=0)
        return drawn.transpose(1, 2, 0) @ drawn.transpose(1, 0, 2) / len(drawn)

    @property
    def borrowed(self) -> float:
        """The share of what a cut first adds to the units that later periods give back."""
        remembered = max(self.verdict.shared.estimate(**dict.fromkeys(MEMORIES, 1.0))[0], 0.0)
        return remembered / (remembered + float(np.median(self.fit.shape[0])))

    def with_curve(self, curve: DemandModel) -> Fitted:
        """The same model, fitted with another curve."""
        if curve is self.fit.curve:
            return self
        design = design_of(curve, self.plain_panel, self.design.expected, self.design.following, self.influences)
        return dataclasses.replace(self, design=design, result=fit_model(design, FINE, self.result.state))

    @property
    def plain_panel(self) -> Panel:
        """Without the influences."""
        return dataclasses.replace(self.panel, controls=self.panel.controls[: len(self.control_scales)])

    @property
    def influences(self) -> dict[str, NDArray]:
        controls = self.panel.controls[len(self.control_scales) :]
        return dict(zip(self.design.names[-1 - len(controls) : -1], controls, strict=True))

    @functools.cached_property
    def shares(self) -> NDArray:
        """(S,): of its shelf's appeal at the median prices."""
        usual = self.panel.appeal(self.fit.usual_units)
        return usual / np.bincount(self.panel.shelf, usual)[self.panel.shelf]

    @property
    def effects(self) -> NDArray:
        """(S, K): on log units, of one more of each control."""
        return self.fit.parameters[:, CONTROLS : self.design.n_own] / self.control_scales

    def elasticities(self, prices: NDArray, shares: NDArray, series: Any = slice(None)) -> tuple[NDArray, NDArray]:
        """At `prices` with the others held, where each has `shares` of its shelf; and the 95% intervals."""
        fit, relative = self.fit, prices / self["median_price"][series]
        above, below = (
            fit.curve.evaluate(fit.shape[:, series], lambda x: x, relative * np.exp(step)) for step in (1e-4, -1e-4)
        )
        slope, slopes = ((high - low) / 2e-4 for high, low in zip(above, below, strict=True))
        covariance, shares = self.covariance[series], shares * (shares < 1)
        kept = 1 - fit.substitution[series] * shares
        gradient = np.vstack([slopes * kept, -slope * shares]).T
        reach = 1.96 * np.sqrt(np.einsum("si,sij,sj->s", gradient, covariance, gradient).clip(0))
        return slope * kept, np.minimum((slope * kept)[:, None] + reach[:, None] * [-1, 1], 0.0)

    @property
    def flags(self) -> dict[str, NDArray]:
        """What to distrust, each bool (S,)."""
        has_moved, has_sold = self["highest"] > self["lowest"] * 1.001, self["total"] > 0
        return {
            "price never moved": ~has_moved,
            "no sales": ~has_sold,
            "demand rises with price": has_moved & has_sold & (self.result.own_size < 0),
            "larger orders pay less": self.panel.total(self.sales.column("by_size", False)) > 0,
            "often sold out": self.panel.total(self.sales.is_sold_out) > 0.2 * self["rows"],
        }

    def at_usual_level(self) -> NDArray:
        """(n,): the units, less what time, controls and rivals' prices did to them."""
        panel, fit = self.panel, self.fit
        curve = fit.usual_units[panel.series] * fit.on_curve(panel.series, panel.price)
        return panel.units * curve / fit.predict(panel)


def fit_series(sales: Sales, demand: str, beliefs: Beliefs, hidden: NDArray | None = None) -> Fitted:
    """Rows that are `hidden` (n,) can be predicted from their prices and controls, and have no part in the fit."""
    sales = sales if hidden is None else sales.before(hidden)
    # A product that has sold only in campaigns has nothing else to go by.
    has_usual_sales = np.bincount(sales.series, (sales.column("units", 0.0) > 0) & ~sales.is_campaign) > 0
    is_campaign = sales.is_campaign & has_usual_sales[sales.series]
    campaign_units = np.where(is_campaign, sales.column("units", np.nan), np.nan)
    sales = with_guessed_prices(sales.hiding(is_campaign).at_shelf_prices())
    panel, scales, median_price = panel_of(sales)
    series = describe_series(sales, hidden).with_columns(median_price=median_price)
    expected, following, sold = expected_of(sales, series, beliefs), competitor.following(sales), panel.units

    # The first rounds hold the influences at 0, which is several times as fast, and shows the outliers and the seasons.
    design = design_of(CURVES.get(demand, ELASTIC), panel, expected, following, {})
    first = fit_model(design, ROUGH)
    if within := _within_categories(sales, design, first):
        sales, (panel, first) = dataclasses.replace(sales, is_grouped=True).noting(_GROUPED), within
    rough = first.state
    if (is_wild := rough.fit.wild_rows(panel)).any():
        sales, panel = without_wild_rows(sales, is_wild, rough.fit.predict(panel)), panel.hiding(is_wild)
        series = describe_series(sales, hidden).with_columns(median_price=median_price)
    curve, errors = heldout_errors(panel, expected, demand)
    # An outlier may be a holiday, which comes again.
    if (
        seasons := seasons_in(dataclasses.replace(panel, units=np.where(sales.is_campaign, np.nan, sold)), rough.fit)
    ) and panel.clock:
        by_period = seasons.of_categories(panel.clock.periods / panel.clock.year)
        panel = dataclasses.replace(panel, season=by_period[seasons.group[panel.series], panel.period])

    added = influences(panel, sales.is_price_known, sales.column("planned_move", 0.0))
    design = design_of(CURVES[curve], panel, expected, following, added)
    if not (result := fit_model(design, FINE, rough)).has_converged:
        sales = sales.noting(questions=[NOT_CONVERGED])
    return Fitted(sales, series, design, result, scales, seasons, errors, sold, campaign_units)


def _within_categories(sales: Sales, design: Design, across: Result) -> tuple[Panel, Result] | None:
    """The panel with a shelf for each category, and its fit, unless the sales show that buyers switch across them."""
    panel = design.panel
    if sales.is_grouped or not panel.clock or not 1 < len(np.unique(panel.kind)) < len(np.unique(panel.product)):
        return None
    shelf = np.unique(panel.shelf.astype(np.int64) << 32 | panel.kind, return_inverse=True)[1]
    panel = dataclasses.replace(panel, category=panel.kind, shelf=shelf)
    found = fit_model(design_of(design.curve, panel, design.expected, design.following, {}), ROUGH, across.state)
    within, beyond = (np.divide(*one.posterior.verdict.shared.estimate(substitution=1.0)) for one in (found, across))
    return None if beyond > max(_SURE, within) else (panel, found)
