"""Gathers everything that the moves of a price list are chosen from.

That is the products on sale, their demand today according to the fit, and their business rules.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.retail.demand.baskets import Baskets, baskets_in
from phantom_market.retail.demand.hierarchy import paired_normals
from phantom_market.retail.plan import today
from phantom_market.retail.plan.ahead import Ahead, ahead_of
from phantom_market.retail.plan.doubts import weakness
from phantom_market.retail.plan.forecast_checks import held_to_sales
from phantom_market.retail.plan.history import History
from phantom_market.retail.plan.outlook import Outlook
from phantom_market.retail.plan.standing import Known, Standing, standing
from phantom_market.retail.plan.stock import Stock
from phantom_market.retail.plan.structure import shop_limits
from phantom_market.shop.pricing.limits import Limits, Obeyed, obey
from phantom_market.shop.pricing.rule_book import RuleBook

DOUBTED_HISTORY = "the history is in doubt"
# The relative variance of a season's total demand that later lists cannot make up for.
_SEASON_DOUBT = 0.005
_MANY_MOVES = 0.5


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

    order_cost: a unit's part in the fees of the orders that it brings. credit: what the add-ons that it brings earn.
    counted_cost: what the objective counts for a unit sold, after those. Limited stock costs its salvage value.
    is_priced: whether the price may move. is_corrected: whether real sales stand in for the fit's level.
    weakness: why the evidence is weak, or "". bounds: the lowest and the highest price that is ever considered.
    why_held: why the price must stay whatever the rules say, or "".
    is_control: the rows of the control group, if there is one.
    """

    history: History
    known: Known
    now: Standing
    ahead: Ahead
    baskets: Baskets | None
    order_cost: NDArray
    credit: NDArray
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
        return self.history.fitted.verdict.is_doubted

    @property
    def break_even(self) -> NDArray:
        """The price at which a unit earns nothing by itself. The rules take it for the cost, and need know no more."""
        return (self.now.cost + self.order_cost) * self.outlook.gross_up

    def units_at(self, prices: NDArray) -> NDArray:
        """With the add-ons that moves from today's prices would bring or lose."""
        return self.outlook.sold(self.with_add_ons(*(self.outlook.demand(own) for own in (self.now.price, prices))))

    def gain_at(self, prices: NDArray) -> float:
        """The share by which the objective is expected to grow from today's prices to these."""
        outlook, today = self.outlook, self.now.price
        before, after = (outlook.units(own) @ outlook.margin(own, self.counted_cost) for own in (today, prices))
        # Add-ons are counted with the products that bring them, and once more as themselves.
        return float((after - before) / max(abs(before - outlook.units(today) @ self.credit), 1e-300))

    def unhurried(self) -> Start:
        """As if one list could make all the moves of many."""
        limits = dataclasses.replace(self.limits, max_change=np.maximum(self.limits.max_change, _MANY_MOVES))
        return dataclasses.replace(self, limits=limits, weakness=np.full(len(self.weakness), ""))

    def with_add_ons(self, demand: NDArray, new_demand: NDArray) -> NDArray:
        """Each is (..., n). Only sales bring add-ons, and so demand beyond the stock brings none."""
        if not self.baskets:
            return new_demand
        brought = self.baskets.brought(self.outlook.sold(new_demand) - self.outlook.sold(demand))
        return new_demand * (1 + brought / np.maximum(demand, 1e-300) * (demand > 0)).clip(0.2, 5)

    def obeyed(self, wanted: NDArray, start: NDArray | None = None) -> Obeyed:
        """The nearest prices that the rules allow, from today's or from `start`."""
        now, cost = self.now, self.break_even
        start = now.price if start is None else start
        return obey(self.limits, wanted, start, cost, self.bounds, now.tick, self.takings, now.competitor)

    def gains(self, prices: NDArray, before: NDArray) -> NDArray:
        """What each one's shelf would lose if it alone went back, since buyers go to and from the other products."""
        return -self.outlook.gain_alone(prices, before, self.counted_cost)


def start_of(history: History, book: RuleBook, objective: str, known: Known, series: NDArray | None = None) -> Start:
    """For the `series` that are given, or else for those that are on sale."""
    fitted, now = history.fitted, standing(history, known, series)
    ahead, baskets = ahead_of(fitted, now), baskets_in(fitted.sales)
    baskets = baskets.of(now.series) if baskets else None
    outlook, is_corrected = _outlook(history, now, ahead, known.fee_share)

    is_limited, price = now.is_paced | (now.stock == 0), now.price
    is_costed = np.isnan(now.doubted_cost) & (~np.isnan(now.cost) | now.is_paced | (objective == "revenue"))
    # A product without a cost holds its price, and counts with the usual margin for the buyers that it gains or loses.
    usual_cost = price * (np.median(ratios) if (ratios := (now.cost / price)[np.isfinite(now.cost)]).size else 0.0)
    cost = 0 * price if objective == "revenue" else np.where(np.isnan(now.cost), usual_cost, now.cost)
    # Where the sales have no orders, each unit is one.
    order_cost = known.fee_per_order * (baskets.orders_per_unit if baskets else np.ones(len(price)))
    cost = np.where(is_limited, now.salvage, cost) + (order_cost if objective == "profit" else 0.0)
    # Limited stock may sell out without the add-on.
    credit = baskets.credit(outlook.margin(price, cost) * ~is_limited * (outlook.level > 0)) if baskets else 0 * price
    weak = np.select(
        [now.is_dormant, np.full(len(price), fitted.verdict.is_doubted), is_corrected],
        ["no recent sale", DOUBTED_HISTORY, "the fit is far from its sales"],
        weakness(history)[now.series],
    )
    limits, why_held = shop_limits(history, now, book, known, is_costed)
    # The usual bounds give way to any rule that names a price.
    low = np.where(np.isnan(limits.floor), np.fmin(price / 2, np.fmin(limits.ceiling, limits.fixed)), limits.floor)
    high = np.where(np.isnan(limits.ceiling), np.fmax(price * 2, np.fmax(limits.floor, limits.fixed)), limits.ceiling)
    can_move = (why_held == "") & (now.stock != 0) & (outlook.level > 0) & ~now.is_overruled
    return Start(
        history=history,
        known=known,
        now=now,
        ahead=ahead,
        baskets=baskets,
        order_cost=order_cost,
        credit=credit,
        outlook=outlook,
        draws=_draws(outlook, price),
        counted_cost=cost - credit,
        is_priced=is_costed & can_move & (~now.is_dormant | now.is_paced),
        is_corrected=is_corrected,
        weakness=weak,
        limits=limits,
        bounds=(low, high),
        takings=outlook.units(price) * price + 1e-12,
        why_held=why_held,
    )


def _outlook(history: History, now: Standing, ahead: Ahead, fee_share: float) -> tuple[Outlook, NDArray]:
    """The demand ahead, and where real sales stand in for the fit's level of today's."""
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
    outlook = Outlook(fitted, series, held, stock=stock, fee_share=fee_share)
    return outlook.through(price, held * ahead.lift), held != demand


def _draws(outlook: Outlook, price: NDArray) -> Outlook:
    """The level is best known at the prices that were lately charged, so each draw pivots about today's."""
    fitted, series, slopes = outlook.fitted, outlook.series, outlook.fitted.draws.of(outlook.series)
    variance = (
        fitted.panel.lump / (fitted["total"] + fitted.panel.lump) + fitted.fit.dispersion / (fitted["rows"] + 1)
    )[series]
    noise = paired_normals(np.random.default_rng(0), slopes.substitution.shape[::-1]).T
    demand = outlook.demand(price) * np.exp(noise * np.sqrt(variance) - variance / 2)
    return dataclasses.replace(outlook, slopes=slopes).through(price, demand)
