"""Designs the randomised price tests: when one is worth its cost, its size and its direction.

A test lies above or below a base price, which it leaves unchanged, so tests never add up to a drift in price.
"""

from __future__ import annotations

import hashlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.retail.demand.hierarchy import sum_by
from phantom_market.retail.ledger.earlier_lists import same_price
from phantom_market.retail.plan.start import Start
from phantom_market.shop.pricing.limits import neighbours

LARGEST_TEST, _SMALLEST_TEST = 0.045, 0.02
# The direction in each week of a cycle, whose sign is drawn at random. Each lasts, so that buyers get used to it.
_CYCLE = np.array([1, 1, 1, 0, -1, -1, -1, 0])
# What a test teaches is taken to be of use for this many weeks.
_HORIZON = 13
# A test is made where it is worth `_LEAST_WORTH` times its cost, and reaches its full size at `_FULL_WORTH` times.
_LEAST_WORTH, _FULL_WORTH = 1.5, 8.0
# The probability and the largest relative size of a bias that a history hides. With a ledger, tests check for one.
_HIDDEN_BIAS, _LARGEST_BIAS = 0.1, 0.35


class Lots(NamedTuple):
    """The random directions of the tests, for n rows.

    unit: int (n,), the same for rows that must have one price.
    next, last: (n,), 1 (up), -1 (down) or 0 (no test), for the coming period and for the one before it.
    began: the first period of the run of weeks that `last` belongs to.
    """

    unit: NDArray
    next: NDArray
    last: NDArray
    began: NDArray


def lots_of(start: Start) -> Lots:
    """Draws the timing and the directions from the shop's seed, so that no two shops test in step.

    Neighbouring products get opposite directions.
    """
    sales, series, chain = start.outlook.fitted.sales, start.now.series, start.limits.chain
    _, first, unit = np.unique(
        np.arange(len(series)) if chain is None else chain, return_index=True, return_inverse=True
    )
    names = sales.names[series[first[::2]]].rows()
    pair, calendar, last = unit // 2, sales.calendar, int(sales.rows["period"].to_numpy().max())
    each_week = max(1, round(7 / calendar.days)) if calendar else 1
    # Counted from a fixed day, since the first period of an export may change.
    since = round(calendar.origin / calendar.step) if calendar else 0

    seed = start.known.seed
    phases = np.random.default_rng(seed).integers(len(_CYCLE)) + np.arange(len(names))

    def lot(period: int) -> tuple[NDArray, NDArray]:
        cycle, week = np.divmod((period + since) // each_week + phases, len(_CYCLE))
        coins = [
            hashlib.sha256(repr((seed, name, int(own))).encode()).digest()[0] % 2
            for name, own in zip(names, cycle, strict=True)
        ]
        return (1 - 2 * ((np.array(coins)[pair] + unit) % 2)) * _CYCLE[week[pair]], week[pair]

    (following, _), (latest, week) = lot(last + 1), lot(last)
    began = last - (last + since) % each_week - week % (len(_CYCLE) // 2) * each_week
    return Lots(unit, following, latest, began)


def base_prices(start: Start, lots: Lots) -> NDArray:
    """Today's prices without the tests that are under way."""
    history, series, price = start.history, start.now.series, start.now.price
    if earlier := start.known.earlier:
        if not (last := earlier.last_period):
            return price
        listed, base, test = (last[column][series] for column in ("new_price", "base_price", "test"))
        return np.where(same_price(price, listed) & (test != 0), base, price)
    # Without a ledger, a test shows as a small change where one is due, that came with its lot and went that way.
    sales, today = history.fitted.sales, np.full(len(history.fitted.panel.product), np.nan)
    today[series], period = price, sales.rows["period"].to_numpy()
    asked, is_regular = sales.column("asked", np.nan), sales.is_price_known & ~history.is_promoted
    is_todays = same_price(asked, today[sales.series])
    other = history.last(is_regular & ~is_todays & np.isfinite(asked))
    since = np.where(is_regular & (np.arange(len(period)) > other[sales.series]), period, np.inf)
    changed = np.minimum.reduceat(since, np.flatnonzero(np.diff(sales.series, prepend=-1)))[series]
    before = np.where(other >= 0, asked[other], today)[series]
    below, above = neighbours(start.limits, before, start.now.tick)
    is_small = (
        (np.abs(np.log(price / before)) < 1.3 * LARGEST_TEST) | same_price(price, below) | same_price(price, above)
    )
    is_small &= (test_sizes(start, price) > 0) & ~start.now.is_paced & (start.limits.only_markdowns != 1)
    return np.where(is_small & (changed >= lots.began) & (np.sign(price - before) == lots.last), before, price)


def test_sizes(start: Start, base: NDArray) -> NDArray:
    """(n,): in logs, and 0 where a test would cost more than it teaches.

    A relative error e in an elasticity loses e^2 / 2 of the profit, and a test of size d loses (elasticity * d)^2 / 2.
    So with a relative variance v, and information w about log demand in a period, a test earns horizon * w * v^2 times
    its cost. What it says of its product in other markets, and of the whole shop, counts for all their profit.
    """
    if start.is_doubted and not start.known.earlier:  # No later list could settle the doubt by them.
        return np.full(len(base), _SMALLEST_TEST)
    outlook, draws, series = start.outlook, start.draws, start.now.series
    fitted, demand = outlook.fitted, outlook.demand(base)
    profit = np.abs(demand * outlook.margin(base, start.counted_cost)) + 1e-12
    assert draws.slopes
    sizes = draws.slopes.shape[0] - draws.slopes.followed
    errors = (sizes - sizes.mean(axis=0)) / np.maximum(sizes.mean(axis=0), 1.0)
    stakes = []
    for group in (np.arange(len(series)), fitted["product"][series], np.zeros(len(series), int)):
        total = np.bincount(group, profit)[group]
        shared = sum_by(group, (errors * profit).T)
        # The two agree for normal errors. The first is larger for an unlikely bias, which only a ledger can rule out.
        squared = np.mean(shared**4, axis=1) / 3 if start.known.earlier else np.mean(shared**2, axis=1) ** 2
        stakes.append(squared[group] / (total**3 * profit))
    if start.known.earlier:
        stakes.append(_HIDDEN_BIAS * min(fitted.verdict.own_error, _LARGEST_BIAS) ** 4 * profit.sum() / profit)
    information = demand / (fitted.panel.lump[series] + (fitted.fit.dispersion + fitted.fit.drift / 4)[series] * demand)
    periods = _HORIZON * (7 / fitted.sales.calendar.days if fitted.sales.calendar else 1)
    worth = np.maximum(periods * information * np.max(stakes, axis=0), _FULL_WORTH * start.is_doubted)
    sizes = np.interp(np.log(worth + 1e-9), np.log([_LEAST_WORTH, _FULL_WORTH]), [_SMALLEST_TEST, LARGEST_TEST])
    return sizes * (worth > _LEAST_WORTH)
