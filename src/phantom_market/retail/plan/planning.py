"""Plans the moves of a price list, which is the default way to choose them.

Each price moves towards the one that earns most under the fitted demand. A price test is added where what it would
teach is worth its cost.
"""

from __future__ import annotations

import dataclasses

import numpy as np
from numpy.typing import NDArray

from phantom_market.retail.plan.outlook import Outlook
from phantom_market.retail.plan.price_tests import Lots, base_prices, lots_of, test_sizes
from phantom_market.retail.plan.start import Moves, Start
from phantom_market.shop.pricing.limits import neighbours

# The largest planned move of a product whose own sales say little.
WEAK_MOVE = 0.05
# The fit is trusted up to this factor beyond the prices that a series has had.
_BEYOND = 1.25
_GRID, _ROUNDS = 61, 3
# The smallest move as a share of the price, and the smallest gain as a share of the profit and in standard errors.
_LEAST_MOVE, _LEAST_GAIN, _LEAST_SURE = 0.01, 0.002, 0.45


def _wanted_prices(start: Start, before: NDArray) -> tuple[NDArray, NDArray]:
    """The prices that are wanted after those `before`, and which of them are moves."""
    price, best = start.now.price, _best_prices(start, start.outlook, before)
    if (start.ahead.hope > 1).any():  # Sold stock cannot be had back, so a markdown must pay even if demand rises.
        hopeful = dataclasses.replace(start.outlook, level=start.outlook.level * start.ahead.hope)
        best = np.where(
            start.ahead.hope > 1, before.clip(best, np.maximum(best, _best_prices(start, hopeful, before))), best
        )
    reach = np.where((start.weakness != "") & ~start.now.is_paced, WEAK_MOVE, np.inf)
    is_worth = _is_worth_moving(start, before, best)
    step = best.clip(before * (1 - reach), before * (1 + reach)).clip(price * (1 - reach), price * (1 + reach))
    return np.where(is_worth, step, before), is_worth


def moves_without_tests(start: Start) -> Moves:
    wanted, _ = _wanted_prices(start, start.now.price)
    return Moves.untested(wanted, start.obeyed(wanted))


def planned_moves(start: Start) -> Moves:
    lots, price = lots_of(start), start.now.price
    # A variant that is sold out, or has stopped selling, goes along with the others' tests.
    is_idle = ~start.is_priced & (start.why_held == "") & (np.bincount(lots.unit, start.is_priced) > 0)[lots.unit]
    before = np.where(start.is_priced | is_idle, base_prices(start, lots), price)
    wanted, is_worth = _wanted_prices(start, before)
    planned = start.obeyed(wanted, before)
    base = planned.prices
    # A price that is still moving towards its best value needs no test, since the move itself is informative.
    is_free = start.is_priced & ~start.now.is_paced & (np.abs(base / before - 1) < 0.03) & (planned.still_broken == "")
    tested, is_blocked = _tested(start, base, lots, is_free | is_idle)
    is_test = tested != base
    wanted = np.where(is_test, tested, wanted)
    allowed, rule, broken, _ = start.obeyed(wanted)
    test = np.where(is_test & (np.sign(allowed - base) == lots.next), lots.next, 0)
    base = np.where(test != 0, base, allowed)
    is_returning = (test == 0) & ~is_worth & (before != price) & (allowed != price)
    return Moves(wanted, allowed, rule, base, test, is_returning, is_blocked, broken)


def _best_prices(start: Start, outlook: Outlook, before: NDArray) -> NDArray:
    """Returns the best price of each product for its shelf, given the others. `max_change` does not cap the result."""
    fitted, series, limits = start.outlook.fitted, start.now.series, start.limits
    cost = start.break_even
    low = np.maximum(np.minimum(fitted["lowest"][series], before) / _BEYOND, start.bounds[0])
    low = np.fmax(low, np.fmax(np.where(limits.below_cost > 0, np.nan, cost), cost / (1 - limits.min_margin)) * 0.99)
    high = np.minimum(np.maximum(fitted["highest"][series], before) * _BEYOND, start.bounds[1])
    low, high = np.minimum(low, before / 1.02), np.maximum(high, before * 1.02)
    is_held = ~start.is_priced | np.isfinite(limits.fixed)
    grid, every, prices = np.geomspace(low, high, _GRID), np.arange(len(before)), before
    for _ in range(_ROUNDS):
        profits = outlook.alone(prices, grid, start.counted_cost)[1]
        at = profits.argmax(axis=0).clip(1, _GRID - 2)
        below, middle, above = (profits[at + side, every] for side in (-1, 0, 1))
        peak = ((above - below) / np.maximum(4 * middle - 2 * (above + below), 1e-12)).clip(-1, 1)
        best = np.where(is_held, before, grid[at, every] * (grid[1] / grid[0]) ** peak)
        prices = best.clip(
            before * (1 - limits.max_change), before * (1 + limits.max_change * (limits.only_markdowns != 1))
        )
    return best


def _is_worth_moving(start: Start, before: NDArray, best: NDArray) -> NDArray:
    outlook, cost = start.outlook, start.counted_cost
    gain = outlook.gain_alone(before, best, cost)
    nudged = before * (1 + 0.01 * np.sign(best - before))
    slopes = start.draws.gain_alone(before, nudged, cost)
    is_worth = (np.abs(best / before - 1) > _LEAST_MOVE) & (slopes.mean(axis=0) > _LEAST_SURE * slopes.std(axis=0))
    is_worth &= gain > _LEAST_GAIN * np.abs(outlook.units(before) * outlook.margin(before, cost))
    is_held = start.is_doubted and start.known.elasticity is None
    return is_worth & (start.now.is_paced | (not is_held))


def _tested(start: Start, base: NDArray, lots: Lots, is_free: NDArray) -> tuple[NDArray, NDArray]:
    """Returns `base` with the tests applied, and where a test is due but the rules do not allow both directions."""
    size = test_sizes(start, base) * is_free
    size = (np.bincount(lots.unit, size * start.takings) / np.bincount(lots.unit, start.takings))[lots.unit]
    size = np.minimum(size, start.limits.max_change * 0.95) * (np.bincount(lots.unit, ~is_free) == 0)[lots.unit]
    below, above = neighbours(start.limits, base, start.now.tick)
    wanted = np.minimum(base * np.exp(-size), below), np.maximum(base * np.exp(size), above)
    down, up = (start.obeyed(np.where(size > 0, prices, base), base).prices for prices in wanted)
    fall, rise = np.log(base / down), np.log(up / base)
    is_even = (size > 0) & (np.minimum(fall, rise) > 0.4 * np.maximum(fall, rise))
    tested = np.select([is_even & (lots.next > 0), is_even & (lots.next < 0)], [up, down], base)
    # A test that is under way keeps its price.
    price = start.now.price
    is_going = (
        (tested != base)
        & (np.sign(price - base) == lots.next)
        & (np.abs(np.log(tested / price)) < 0.6 * np.abs(np.log(tested / base)))
    )
    return np.where(is_going, price, tested), (size > 0) & ~is_even
