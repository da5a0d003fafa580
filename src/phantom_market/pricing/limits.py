"""This module finds the prices that obey every business rule and are nearest to those wanted.

Each row's own rules leave it a set of allowed prices, and a rule between rows only says that one price is at most a
multiple of another. Constraint propagation therefore shows whether all rules can hold: every row's lowest and highest
price are narrowed until nothing changes.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Prices this close, relatively, are the same.
_SLACK = 1e-10


@dataclasses.dataclass(frozen=True)
class Limits:
    """The rules of n rows, each (n,) and NaN where there is none.

    endings: sets of endings, each with the rows that must use it. ladder: rows, rows that they stay below, and by what
    ratio. chain: (n,), the same for rows that must have one price, by the rule `chain_rule`.
    """

    max_change: NDArray
    min_change: NDArray
    min_margin: NDArray
    floor: NDArray
    ceiling: NDArray
    below_cost: NDArray
    fixed: NDArray
    endings: list[tuple[NDArray, NDArray]]
    ladder: tuple[NDArray, NDArray, NDArray]
    chain: NDArray | None
    only_markdowns: NDArray | float = 0.0
    min_competitor_ratio: NDArray | float = np.nan
    max_competitor_ratio: NDArray | float = np.nan
    chain_rule: NDArray | str = "chain"

    def joining(self, group: NDArray) -> Limits:
        """Rows with the same `group` (n,) must have one price too."""
        if len(np.unique(group)) == len(group):
            return self
        chain = np.arange(len(group)) if self.chain is None else self.chain
        while True:
            joined = _lowest_of(chain, _lowest_of(group, chain))
            if (joined == chain).all():
                break
            chain = joined
        rule = np.where(np.bincount(group)[group] > 1, "same_price", self.chain_rule)
        return dataclasses.replace(self, chain=chain, chain_rule=rule)


def _lowest_of(group: NDArray, values: NDArray) -> NDArray:
    lowest = np.full(group.max() + 1, values.max())
    np.minimum.at(lowest, group, values)
    return lowest[group]


class Obeyed(NamedTuple):
    """rule: the one that bound each price, or "", or `conflict:` and those that cannot all hold."""

    prices: NDArray
    rule: list[str]


@dataclasses.dataclass(frozen=True)
class _Steps:
    """The prices that a row may have, bounds aside: on its grid, and today's or far enough from it."""

    limits: Limits
    today: NDArray
    tick: NDArray

    def on_grid(self, prices: NDArray, sign: int) -> NDArray:
        """The nearest at or above `prices` if `sign` is 1, and at or below if it is -1."""
        least, today = sign * prices - _SLACK * np.abs(prices), sign * self.today
        found = np.where(
            self.tick > 0, np.ceil(least / np.where(self.tick > 0, self.tick, 1)) * self.tick, sign * prices
        )
        found = np.where((least <= today) & (today < found), today, found)
        for endings, rows in self.limits.endings:
            found[rows] = (np.ceil(least[rows, None] - sign * endings) + sign * endings).min(axis=1)
        return sign * found

    def next(self, prices: NDArray, sign: int) -> NDArray:
        found, reach = self.on_grid(prices, sign), self.limits.min_change * self.today
        move = sign * (found - self.today)
        is_slight = ~_same(found, self.today) & (np.abs(move) < reach - _SLACK * self.today)
        may_stay = _same(self.on_grid(self.today, sign), self.today) & (move < 0)
        return np.where(is_slight, np.where(may_stay, self.today, self.on_grid(self.today + sign * reach, sign)), found)

    def nearest(self, prices: NDArray, low: NDArray, high: NDArray) -> NDArray:
        prices = prices.clip(low, high)
        below, above = self.next(prices, -1), self.next(prices, 1)
        return np.where(prices - below <= above - prices, below, above).clip(low, high)


def _same(first: NDArray, second: NDArray) -> NDArray:
    return np.abs(first - second) <= 10 * _SLACK * np.abs(second)


def obey(
    limits: Limits,
    wanted: NDArray,
    today: NDArray,
    cost: NDArray,
    bounds: tuple[NDArray, NDArray],
    tick: NDArray | float = 0.0,
    weights: NDArray | None = None,
    competitor: NDArray | float = np.nan,
) -> Obeyed:
    """A row whose rules cannot all hold keeps `today`'s price. Others are multiples of `tick`, or stay.

    `cost` and the `competitor`'s price may be NaN. A chain's price is the mean of those wanted, by `weights`.
    """
    (low, low_rule), (high, high_rule) = _own_bounds(limits, today, cost, bounds, competitor)
    chain_rule = np.broadcast_to(limits.chain_rule, today.shape)
    steps = _Steps(limits, today, np.where(np.isnan(limits.fixed), tick, 0.0))
    own_low, own_high = steps.next(low, 1), steps.next(high, -1)
    has_endings = np.zeros(len(today), bool)
    for _, rows in limits.endings:
        has_endings[rows] = True
    in_ladder = np.isin(np.arange(len(today)), np.concatenate(limits.ladder[:2]))
    in_chain = np.bincount(limits.chain)[limits.chain] > 1 if limits.chain is not None else np.zeros(len(today), bool)

    is_kept = _crossed(own_low, own_high)
    conflicts = {}
    for row in np.flatnonzero(is_kept):
        is_coarse = not _crossed(low[row], high[row])
        grid = ["endings"] * bool(has_endings[row]) + ["min_change"] * bool(limits.min_change[row])
        conflicts[row] = [low_rule[row], high_rule[row], *grid * is_coarse]
    while True:
        lowest, highest = _narrowed(
            steps, np.where(is_kept, today, own_low), np.where(is_kept, today, own_high), is_kept
        )
        if not (emptied := np.flatnonzero(_crossed(lowest, highest))).size:
            break
        for row in emptied:
            own = [high_rule[row]] * bool(lowest[row] > own_low[row]) + [low_rule[row]] * bool(
                highest[row] < own_high[row]
            )
            conflicts[row] = ["below"] * bool(in_ladder[row]) + [chain_rule[row]] * bool(in_chain[row]) + own
        is_kept[emptied] = True

    target = wanted
    if limits.chain is not None:
        weights = np.ones(len(today)) if weights is None else weights
        target = (
            np.bincount(limits.chain, weights * wanted)[limits.chain] / np.bincount(limits.chain, weights)[limits.chain]
        )
    unlinked = np.where(is_kept, today, steps.nearest(target, lowest, highest))
    # What is left to settle between rows is settled by lowering, which cannot pass any row's lowest price.
    prices = _narrowed(steps, lowest, unlinked, is_kept)[1]

    alone = np.where(is_kept, today, steps.nearest(wanted, own_low, own_high))
    is_linked = ~_same(prices, alone)
    is_slight = (np.abs(wanted / today - 1) < limits.min_change) & ~_same(wanted, today)
    rule = np.select(
        [
            ~np.isnan(limits.fixed),
            is_linked
            & in_ladder
            & (~in_chain | ~_same(prices, steps.nearest(target, own_low, np.maximum(own_low, own_high)))),
            is_linked,
            wanted < low,
            wanted > high,
            is_slight,
            has_endings & ~_same(prices, wanted),
        ],
        ["fixed", "below", chain_rule, low_rule, high_rule, "min_change", "endings"],
        "",
    ).tolist()
    for row, names in conflicts.items():
        rule[row] = f"conflict: {', '.join(dict.fromkeys(names))}"
    # Rounding takes out what binary fractions leave, as in 2.9900000000000002.
    return Obeyed(np.where(_same(prices, today), today, np.where(prices > 1e-3, prices.round(12), prices)), rule)


def neighbours(limits: Limits, prices: NDArray, tick: NDArray) -> tuple[NDArray, NDArray]:
    """The smallest steps down and up from `prices` that the endings, `tick` and `min_change` allow."""
    steps = _Steps(limits, prices, tick)
    return steps.next(prices * (1 - 1e-6), -1), steps.next(prices * (1 + 1e-6), 1)


def _crossed(low: NDArray, high: NDArray) -> NDArray:
    return low > high * (1 + 10 * _SLACK)


def _own_bounds(
    limits: Limits, today: NDArray, cost: NDArray, bounds: tuple[NDArray, NDArray], competitor: NDArray | float
) -> list[tuple[NDArray, NDArray]]:
    """The lowest and the highest price that each row's own rules allow, each with the rule that sets it."""
    lows = {
        "fixed": limits.fixed,
        "floor": limits.floor,
        "min_margin": cost / (1 - limits.min_margin),
        "cost": np.where(limits.below_cost > 0, np.nan, cost),
        "min_competitor_ratio": competitor * limits.min_competitor_ratio + 0 * today,
        "max_change": today * (1 - limits.max_change),
        "bounds": bounds[0],
    }
    highs = {
        "fixed": limits.fixed,
        "ceiling": limits.ceiling,
        "only_markdowns": np.where(np.greater(limits.only_markdowns, 0), today, np.nan),
        "max_competitor_ratio": competitor * limits.max_competitor_ratio + 0 * today,
        "max_change": today * (1 + limits.max_change),
        "bounds": bounds[1],
    }
    found = []
    for rules, tightest in ((lows, np.nanargmax), (highs, np.nanargmin)):
        values = np.stack(list(rules.values()))
        index = tightest(values, axis=0)
        found.append((values[index, np.arange(len(today))], np.array(list(rules))[index]))
    return found


def _narrowed(steps: _Steps, low: NDArray, high: NDArray, is_kept: NDArray) -> tuple[NDArray, NDArray]:
    """Each row's lowest and highest price once the rules between rows have had their say, or until one row has none."""
    (lower, upper, ratio), chain = steps.limits.ladder, steps.limits.chain
    while len(lower) or chain is not None:
        least, most = low.copy(), high.copy()
        np.maximum.at(least, upper, low[lower] / ratio)
        np.minimum.at(most, lower, high[upper] * ratio)
        if chain is not None:
            floors, ceilings = np.zeros(chain.max() + 1), np.full(chain.max() + 1, np.inf)
            np.maximum.at(floors, chain, least)
            np.minimum.at(ceilings, chain, most)
            least, most = floors[chain], ceilings[chain]
        least, most = np.where(is_kept, low, steps.next(least, 1)), np.where(is_kept, high, steps.next(most, -1))
        is_settled = _same(least, low).all() and _same(most, high).all()
        low, high = least, most
        if is_settled or _crossed(low, high).any():
            break
    return low, high
