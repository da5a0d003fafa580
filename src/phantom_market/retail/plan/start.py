"""Gathers everything that the moves of a price list are chosen from.

That is the products on sale, their demand today according to the fit, and their business rules.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.retail.demand.expectations import expected_sizes
from phantom_market.retail.demand.fitted import Fitted
from phantom_market.retail.demand.hierarchy import paired_normals
from phantom_market.retail.demand.response import Response, fit_response
from phantom_market.retail.plan import today
from phantom_market.retail.plan.doubts import weakness
from phantom_market.retail.plan.forecast_checks import held_to_sales
from phantom_market.retail.plan.history import History
from phantom_market.retail.plan.outlook import Outlook
from phantom_market.retail.plan.standing import Known, Standing, priced_margins, standing
from phantom_market.retail.plan.stock import Stock
from phantom_market.retail.plan.structure import shop_limits
from phantom_market.shop.pricing.limits import Limits, Obeyed, obey
from phantom_market.shop.pricing.rule_book import RuleBook

DOUBTED_HISTORY = "the history is in doubt"
# The relative variance of a season's total demand that later lists cannot make up for.
_SEASON_DOUBT = 0.005


class Moves(NamedTuple):
    """wanted: the prices before the rules. price, rule: after them, and the rule that bound each.

    base: the price without any test. test: 1 or -1 for a test drawn by lot, and otherwise 0.
    is_returning: whether a move only ends a test. is_blocked: whether the rules left no room for a test.
    broken: the rule that today's price breaks, or "".
    """

    wanted: NDArray
    price: NDArray
    rule: list[str]
    base: NDArray
    test: NDArray
    is_returning: NDArray
    is_blocked: NDArray
    broken: NDArray

    @classmethod
    def untested(cls, wanted: NDArray, allowed: Obeyed) -> Moves:
        none = np.zeros(len(wanted), bool)
        return cls(wanted, allowed.prices, allowed.rule, allowed.prices, none.astype(int), none, none, allowed.broken)


@dataclasses.dataclass(frozen=True)
class Start:
    """Arrays are (n,), for the series of `now`. draws: the outlook for each draw from the posterior.

    counted_cost: what the objective counts for a unit sold, which with limited stock is its salvage value.
    is_priced: whether the price may move. is_corrected: whether real sales stand in for the fit's level.
    weakness: why the evidence is weak, or "". bounds: the lowest and the highest price that is ever considered.
    why_held: why the price must stay whatever the rules say, or "".
    is_control: the rows of the control group, if there is one.
    """

    history: History
    known: Known
    now: Standing
    response: Response
    outlook: Outlook
    draws: Outlook
    counted_cost: NDArray
    is_priced: NDArray
    is_corrected: NDArray
    weakness: NDArray
    limits: Limits
    bounds: tuple[NDArray, NDArray]
    takings: NDArray
    why_held: NDArray
    is_control: NDArray | None = None

    def holding(self, is_control: NDArray) -> Start:
        """Returns a copy in which the control group keeps its prices."""
        limits = dataclasses.replace(self.limits, is_held=self.limits.is_held | is_control)
        why_held = np.where(is_control, "in the control group", self.why_held)
        is_priced = self.is_priced & ~is_control
        return dataclasses.replace(self, is_priced=is_priced, limits=limits, why_held=why_held, is_control=is_control)

    @property
    def is_treated(self) -> NDArray:
        return np.ones(len(self.is_priced), bool) if self.is_control is None else ~self.is_control

    @property
    def is_doubted(self) -> bool:
        return self.response.verdict.is_doubted

    def obeyed(self, wanted: NDArray, start: NDArray | None = None) -> Obeyed:
        """The nearest prices that the rules allow, from today's or from `start`."""
        # The rules ignore tax. Adding tax to the cost as well as the price leaves every margin the same.
        now, cost = self.now, self.now.cost * self.outlook.with_tax
        start = now.price if start is None else start
        return obey(self.limits, wanted, start, cost, self.bounds, now.tick, self.takings, now.competitor)

    def gains(self, prices: NDArray, before: NDArray) -> NDArray:
        """What each one's shelf would lose if it alone went back, since buyers go to and from the other products."""
        return -self.outlook.gain_alone(prices, before, self.counted_cost)


def start_of(fitted: Fitted, book: RuleBook, objective: str, known: Known) -> Start:
    history = History(fitted, np.ones(fitted.sales.rows.height, bool))
    now = standing(history, known)
    response = fit_response(fitted, expected_sizes(*priced_margins(history, now), known.elasticity))
    outlook, is_corrected = _outlook(history, now, response)

    is_limited, price = now.is_paced | (now.stock == 0), now.price
    is_costed = np.isnan(now.doubted_cost) & (~np.isnan(now.cost) | now.is_paced | (objective == "revenue"))
    # A product without a cost holds its price, and counts with the usual margin for the buyers that it gains or loses.
    usual_cost = price * (np.median(ratios) if (ratios := (now.cost / price)[np.isfinite(now.cost)]).size else 0.0)
    cost = 0 * price if objective == "revenue" else np.where(np.isnan(now.cost), usual_cost, now.cost)
    weak = np.select(
        [now.is_dormant, np.full(len(price), response.verdict.is_doubted), is_corrected],
        ["no recent sale", DOUBTED_HISTORY, "the fit is far from its sales"],
        weakness(history)[now.series],
    )
    limits, why_held = shop_limits(history, now, book, known, is_costed)
    # The usual bounds give way to any rule that names a price.
    low = np.where(np.isnan(limits.floor), np.fmin(price / 2, np.fmin(limits.ceiling, limits.fixed)), limits.floor)
    high = np.where(np.isnan(limits.ceiling), np.fmax(price * 2, np.fmax(limits.floor, limits.fixed)), limits.ceiling)
    return Start(
        history,
        known,
        now,
        response,
        outlook,
        _draws(outlook, response, price),
        np.where(is_limited, now.salvage, cost),
        is_costed & (why_held == "") & (now.stock != 0) & (outlook.level > 0) & (~now.is_dormant | now.is_paced),
        is_corrected,
        weak,
        limits,
        (low, high),
        outlook.units(price) * price + 1e-12,
        why_held,
    )


def _outlook(history: History, now: Standing, response: Response) -> tuple[Outlook, NDArray]:
    """Takes today's demand from the plain fit, which forecasts best at known prices, and the slopes from `response`."""
    fitted, series, price = history.fitted, now.series, now.price
    panel, last = fitted.panel, history.last(history.rows)
    has_demand = (now.stock != 0) & ~now.is_far & ((fitted["total"][series] > 0) | (now.row < 0))
    demand = Outlook(fitted, series, today.level_now(history)[series] * has_demand).demand(price)
    held = np.where(demand > 0, held_to_sales(history, series, price, demand), 0.0)
    last_sale = history.last(np.nan_to_num(panel.units) > 0)
    silent = (panel.period.max() - panel.period[np.where(last_sale >= 0, last_sale, last)])[series]
    held = np.where(now.is_dormant & ~now.is_paced, np.minimum(held, panel.lump[series] / (silent + 1)), held)
    stock = None
    if now.is_paced.any():
        periods = np.where(now.is_paced, now.periods_left, 1.0)
        doubt = _SEASON_DOUBT + fitted.fit.dispersion[series] / periods + fitted.fit.drift[series] / 2
        stock = Stock(np.where(now.is_paced, now.stock, np.nan), periods, panel.lump[series], doubt)
    return Outlook(response.fitted, series, held, response.slopes.of(series), stock).through(
        price, held
    ), held != demand


def _draws(outlook: Outlook, response: Response, price: NDArray) -> Outlook:
    """The level is best known at the prices that were lately charged, so each draw pivots about today's."""
    fitted, series, slopes = outlook.fitted, outlook.series, response.draws.of(outlook.series)
    variance = (
        fitted.panel.lump / (fitted["total"] + fitted.panel.lump) + fitted.fit.dispersion / (fitted["rows"] + 1)
    )[series]
    noise = paired_normals(np.random.default_rng(0), slopes.substitution.shape[::-1]).T
    demand = outlook.demand(price) * np.exp(noise * np.sqrt(variance) - variance / 2)
    return dataclasses.replace(outlook, slopes=slopes).through(price, demand)
