"""Finds the most profitable list that gives up no more revenue, or no more units, than a manager allows.

A limit is met by pricing what it protects: each unit sold, or each unit of revenue, counts for a little more. That is
a Lagrange multiplier, and the smallest one that is enough is found by bisection.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.retail.plan.planning import moves_without_tests, planned_moves
from phantom_market.retail.plan.start import Moves, Start

_HALVINGS, _PASSES = 9, 3
# The largest multiplier. For units, it is a multiple of the mean price.
_HIGHEST = 20.0


def moves_within(start: Start, limits: Mapping[str, float]) -> Moves:
    """`limits` has the largest loss, as a share, of "revenue", of "units", or of both.

    The loss is counted from today's prices, and also from those before the ledger's lists, so that it cannot add up.
    Price tests use up some of it, so they are left out where the rest of the list would then have to lose money.
    """
    tested = _within(start, planned_moves, limits)
    if start.gain_at(tested.price) >= 0 or np.array_equal(tested.price, planned_moves(start).price):
        return tested
    return max(tested, _within(start, moves_without_tests, limits), key=lambda moves: start.gain_at(moves.price))


def _within(start: Start, plan: Callable[[Start], Moves], limits: Mapping[str, float]) -> Moves:
    today, own = _totals(start, start.now.price), _totals(start, _shops_own_prices(start))
    least = {name: (1 - limit) * today[name] for name, limit in limits.items()}
    wanted = {name: max(least[name], (1 - limits[name]) * own[name]) for name in limits}
    weights = dict.fromkeys(limits, 0.0)

    def short(moves: Moves, floors: Mapping[str, float]) -> list[str]:
        totals = _totals(start, moves.price)
        return [name for name, floor in floors.items() if totals[name] < floor * (1 - 1e-9)]

    def planned(weights: Mapping[str, float]) -> Moves:
        for_a_unit = weights.get("units", 0.0) * today["revenue"] / max(today["units"], 1e-300)
        cost = (start.counted_cost - for_a_unit) / (1 + weights.get("revenue", 0.0))
        return plan(dataclasses.replace(start, counted_cost=cost))

    moves = bolder = planned(weights)
    for _ in range(_PASSES if len(limits) > 1 else 1):
        for name in short(moves, wanted):
            low, high = np.log1p(weights[name]), np.log1p(_HIGHEST)
            for _ in range(_HALVINGS):
                is_short = name in short(planned(weights | {name: np.expm1((low + high) / 2)}), wanted)
                low, high = ((low + high) / 2, high) if is_short else (low, (low + high) / 2)
            weights[name] = float(np.expm1(high))
            moves, bolder = planned(weights), planned(weights | {name: np.expm1(low)})
    if any(weights.values()) and not short(moves, wanted):
        return _furthest_towards(start, moves, bolder, lambda found: not short(found, wanted))
    if not short(moves, least):
        return moves
    # Price tests, or a rise that pays under any weight, may be all that is lost.
    held = Moves.untested(start.now.price, start.obeyed(start.now.price))
    if not (broken := short(held, least)):
        return held
    name = broken[0]
    loss = 1 - max(_totals(start, one.price)[name] for one in (moves, held)) / today[name]
    rules = " or ".join(sorted({rule for rule in held.rule if rule})) or "its rules"
    raise InputError(
        f"--max_{name}_loss is {limits[name]:g}, but the moves that the rules demand ({rules}) already lose {loss:.1%} "
        f"of the {name}. Give --max_{name}_loss {np.ceil(100 * loss) / 100:g}, or loosen those rules."
    )


def _furthest_towards(start: Start, allowed: Moves, bolder: Moves, is_allowed: Callable[[Moves], bool]) -> Moves:
    """A slightly smaller multiplier can make a whole move at once. This makes as much of it as the limits allow."""
    is_between = allowed.base != bolder.base
    allowed_tests = np.where(is_between, 0, allowed.test)
    low, high, best = 0.0, 1.0, allowed
    for _ in range(_HALVINGS if is_between.any() else 0):
        share = (low + high) / 2
        wanted = np.where(is_between, allowed.price + share * (bolder.price - allowed.price), allowed.wanted)
        price, rule, broken, _ = start.obeyed(wanted)
        base = np.where(allowed_tests == 0, price, allowed.base)
        if is_allowed(
            found := allowed._replace(
                wanted=wanted, price=price, rule=rule, base=base, test=allowed_tests, broken=broken
            )
        ):
            low, best = share, found
        else:
            high = share
    return max(allowed, best, key=lambda moves: start.gain_at(moves.price))


def _totals(start: Start, prices: NDArray) -> dict[str, float]:
    units = start.units_at(prices)
    return {"units": float(units.sum()), "revenue": float(units @ start.outlook.revenue(prices))}


def _shops_own_prices(start: Start) -> NDArray:
    """Today's, less the moves that our lists have made and the shop still charges."""
    earlier, price = start.known.earlier, start.now.price
    return earlier.before_our_moves(price, start.now.series) if earlier else price
