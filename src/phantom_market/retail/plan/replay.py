"""Simulates a backtest's later periods under several ways of pricing, and compares what they earn.

The simulated demand is fitted to all periods, but each way of pricing has seen only the earlier ones.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.demand import cost_of_appeal
from phantom_market.retail.demand.fitted import Fitted
from phantom_market.retail.plan.history import History, limits_of
from phantom_market.retail.plan.outlook import Outlook
from phantom_market.retail.plan.planning import moves_without_tests
from phantom_market.retail.plan.standing import Known
from phantom_market.retail.plan.start import start_of
from phantom_market.shop.policies.plain_policy import PlainPolicy, plain_policy
from phantom_market.shop.pricing.limits import obey
from phantom_market.shop.pricing.rule_book import RuleBook

# Takes a period's costs and what sold in the one before, if it was replayed, and gives the period's prices.
Pricing = Callable[[NDArray, NDArray | None], NDArray]


def replay(
    history: History, world: Fitted, series: NDArray, policy: PlainPolicy, book: RuleBook, objective: str, seed: int
) -> list[dict[str, Any]]:
    """Each pricer's figures. `world` has the same rows as the history's fit, and `series` lie in both parts."""
    earlier, periods = history.fitted, list(_later_periods(history, world, series))
    low, high, last = earlier["price_low"][series], earlier["price_high"][series], history.regular_price[series]
    counts_cost, gross_up = objective == "profit", earlier["gross_up"][series]

    limits = limits_of(book, earlier.sales, earlier["product"][series], earlier["market"][series])
    competitor = earlier.sales.competitor_prices()[history.last(history.rows)][series]

    def obeyed(wanted: NDArray, prices: NDArray, cost: NDArray) -> NDArray:
        return obey(limits, wanted, prices, cost, (low, high), competitor=competitor).prices

    def planned() -> Pricing:
        """The very moves of `recommend`, but for its tests."""
        start = start_of(history, book, objective, Known(), series)
        start = dataclasses.replace(start, bounds=(low, high))

        def pricing(cost: NDArray, sold: NDArray | None) -> NDArray:
            nonlocal start
            change = np.nan_to_num(cost - start.now.cost) * counts_cost
            start = dataclasses.replace(
                start, now=dataclasses.replace(start.now, cost=cost), counted_cost=start.counted_cost + change
            )
            prices = moves_without_tests(start).price
            start = dataclasses.replace(start, now=dataclasses.replace(start.now, price=prices))
            return prices

        return pricing

    def played(policy: PlainPolicy, has_rules: bool = False) -> Pricing:
        shelves, prices = history.played(policy, series, book.general["eta_ux"] * has_rules), last

        def pricing(cost: NDArray, sold: NDArray | None) -> NDArray:
            nonlocal prices
            if sold is not None:
                shelves.record(sold, prices)
            cost = cost * gross_up
            wanted = prices * shelves.factors(low, high, np.nan_to_num(cost) * counts_cost)
            prices = obeyed(wanted, prices, cost) if has_rules else wanted.clip(low, high)
            return prices

        return pricing

    pricings: dict[str, Pricing] = {
        policy.name: played(policy),
        f"{policy.name}, under the rules": played(policy, has_rules=True),
        "baseline:climb": played(plain_policy("baseline:climb")),
        "the last price": lambda cost, sold: last,
        "the median price": lambda cost, sold: earlier["median_price"][series],
    }
    if counts_cost:
        markup = _best_markup(
            Outlook(earlier, series, earlier.fit.usual_units[series]), history.regular_cost[series], low, high
        )
        pricings["the best flat margin"] = lambda cost, sold: (cost * gross_up * markup).clip(low, high)
    pricings["the plan, fitted once, under the rules"] = planned()

    def counted(cost: NDArray) -> NDArray:
        return cost if counts_cost else np.zeros(len(series))

    def earned(pricing: Pricing) -> float:
        total, sold, lump, dispersion = 0.0, None, world.panel.lump[series], world.fit.dispersion[series]
        for index, (outlook, cost) in enumerate(periods):
            prices, rng = pricing(cost, sold), np.random.default_rng([seed, index])
            units = outlook.units(prices)
            total += float(units @ outlook.margin(prices, counted(cost)))
            drawn = rng.poisson(np.minimum(units / lump * rng.gamma(1 / dispersion, dispersion), 1e15))
            sold = np.where(outlook.level > 0, drawn, np.nan)
        return total / len(periods)

    ahead = iter(periods)
    best = earned(lambda cost, sold: _best_prices(next(ahead)[0], counted(cost), low, high))
    found = {name: earned(pricing) for name, pricing in pricings.items()}
    held = found["the last price"]
    return [
        {
            "name": name,
            "per_period": value,
            "gain": value / held - 1 if held > 0 else None,
            "score": value / best if best > 0 else None,
        }
        for name, value in found.items()
    ]


def _best_prices(outlook: Outlook, cost: NDArray, low: NDArray, high: NDArray) -> NDArray:
    """The yardstick of a score: the prices from `low` to `high` that earn most for a seller who knows the demand.

    Each product's cost is raised by the profit that its buyers would have brought to the others on its shelf.
    """
    grid, every = np.geomspace(low, high, 120), np.arange(len(low))
    curves, prices = outlook.on_curve(grid), np.sqrt(low * high)
    profits = outlook.uncrowded(grid, curves) * outlook.margin(grid, cost)
    for _ in range(8):
        curve = outlook.on_curve(prices)
        earned = outlook.over_shelf(outlook.uncrowded(prices, curve) * outlook.margin(prices, cost))
        shadow = cost_of_appeal(outlook.substitution, earned, outlook.over_shelf(outlook.weight * curve))
        prices = grid[(profits - shadow * outlook.weight * curves).argmax(axis=0), every]
    return prices


def _later_periods(history: History, world: Fitted, series: NDArray) -> Iterator[tuple[Outlook, NDArray]]:
    """Each one's demand, with the controls at their means, and its costs."""
    panel, place = world.panel, np.full(len(world.panel.product), -1)
    place[series] = np.arange(len(series))
    rows = np.flatnonzero(~history.rows & (place[panel.series] >= 0))
    rows = rows[np.argsort(panel.period[rows], kind="stable")]
    levels, costs = np.exp(world.fit.by_time(panel)), world.sales.rows["cost"].to_numpy()
    # A cost that comes from a margin would follow the prices that were really charged.
    are_real = world.sales.columns.margin is None
    outlook, cost = Outlook(world, series, np.zeros(len(series))), history.regular_cost[series]
    for own in np.split(rows, np.flatnonzero(np.diff(panel.period[rows])) + 1):
        level, cost, at = np.zeros(len(series)), cost.copy(), place[panel.series[own]]
        level[at], cost[at] = levels[own], np.where(np.isnan(costs[own]) | (not are_real), cost[at], costs[own])
        yield dataclasses.replace(outlook, level=level), cost


def _best_markup(outlook: Outlook, cost: NDArray, low: NDArray, high: NDArray) -> NDArray:
    """For each series, the one multiple of cost that earns its shelf most."""
    markups = 1 / (1 - np.linspace(0, 0.95, 96))
    prices = [(cost * outlook.gross_up * markup).clip(low, high) for markup in markups]
    return markups[
        np.argmax([outlook.over_shelf(outlook.units(own) * outlook.margin(own, cost)) for own in prices], axis=0)
    ]
