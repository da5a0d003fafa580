"""Finds the prices that obey every business rule and are nearest to those wanted.

Each row's own rules leave it a set of allowed prices, and a rule between rows only says that one price is at most a
multiple of another. Constraint propagation therefore shows whether all rules can hold: every row's lowest and highest
price are narrowed until nothing changes.

A price that breaks one of its own rules today is mended. It moves towards the allowed range as far as the other rules
let it, and `max_change` above all.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Prices this close, relatively, are the same.
_SLACK = 1e-10
# A competitor's price this many times above or below the shop's was misread, as when it is in cents.
FAR_COMPETITOR = 4.0
# A cost this many times the price is a slip too.
FAR_COST = 5.0


@dataclasses.dataclass(frozen=True)
class Limits:
    """The rules of n rows, each (n,) and NaN where there is none.

    endings: sets of endings, each with the rows that must use it. ladder: rows, rows that they stay below, and by what
    ratio. chain: (n,), the same for rows that must have one price, by the rule `chain_rule`.
    compare_at, sale_price: the highest and the lowest price that leave the shop's own reduction in place.
    is_held: the price stays, whatever the rules say. is_excused: a rule that it breaks today does not make it move.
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
    compare_at: NDArray | float = np.nan
    sale_price: NDArray | float = np.nan
    is_held: NDArray | bool = False
    is_excused: NDArray | bool = False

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
    """rule: the one that bound each price, or "", or `conflict:` and those that cannot all hold.

    broken: the rule of its own that each price breaks today, or "". still_broken: the same of the new price.
    """

    prices: NDArray
    rule: list[str]
    broken: NDArray
    still_broken: NDArray


class _Bound(NamedTuple):
    """A lowest or a highest price for each row, and the name of the rule that sets it."""

    price: NDArray
    rule: NDArray


@dataclasses.dataclass(frozen=True)
class _Steps:
    """The prices that a row may have, bounds aside: on its grid, and today's or far enough from it."""

    limits: Limits
    today: NDArray
    tick: NDArray

    @functools.cached_property
    def has_endings(self) -> NDArray:
        found = np.zeros(len(self.today), bool)
        for _, rows in self.limits.endings:
            found[rows] = True
        return found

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
    steps, links = _Steps(limits, today, np.where(np.isnan(limits.fixed), tick, 0.0)), _Links.of(limits, len(today))
    own = _own_ranges(steps, cost, bounds, competitor)
    is_kept, conflicts, ranges = _linked_ranges(steps, links, own)
    is_mended = (own.is_under | own.is_over) & ~is_kept & np.logical_not(limits.is_excused)
    lowest, highest = _mended(steps, own, ranges, is_mended, is_kept)

    target = wanted
    if limits.chain is not None:
        weights = np.ones(len(today)) if weights is None else weights
        target = (
            np.bincount(limits.chain, weights * wanted)[limits.chain] / np.bincount(limits.chain, weights)[limits.chain]
        )
    unlinked = np.where(is_kept, today, steps.nearest(target, lowest, highest))
    # What is left to settle between rows is settled by lowering, which cannot pass any row's lowest price.
    prices = _narrowed(steps, lowest, unlinked, is_kept)[1]

    for row in np.flatnonzero(is_mended & _same(prices, today)).tolist():
        conflicts[row] = [*own.rules_in_conflict(row), *links.rules(row)]
    is_at_edge = np.where(own.is_under, prices <= lowest * (1 + _SLACK), prices >= highest * (1 - _SLACK))
    is_linked = ~_same(prices, steps.nearest(wanted, own.lowest, own.highest))
    is_lowered = ~_same(prices, steps.nearest(target, own.lowest, np.maximum(own.lowest, own.highest)))
    cases: list[tuple[NDArray, Any]] = [
        (is_kept, ""),
        (~np.isnan(limits.fixed), "fixed"),
        (is_mended & is_at_edge, own.broken_at(today)),
        (is_linked & links.in_ladder & (~links.in_chain | is_lowered), "below"),
        (is_linked, limits.chain_rule),
        (wanted < own.low.price, own.low.rule),
        (wanted > own.high.price, own.high.rule),
        ((np.abs(wanted / today - 1) < limits.min_change) & ~_same(wanted, today), "min_change"),
        (steps.has_endings & ~_same(prices, wanted), "endings"),
    ]
    rule = np.select([case for case, _ in cases], [name for _, name in cases], "").tolist()
    for row, names in conflicts.items():
        rule[row] = f"conflict: {', '.join(dict.fromkeys(names))}"
    # Rounding takes out what binary fractions leave, as in 2.9900000000000002.
    prices = np.where(_same(prices, today), today, np.where(prices > 1e-3, prices.round(12), prices))
    return Obeyed(prices, rule, own.broken_at(today), own.broken_at(prices))


def is_misread(competitor: NDArray, prices: NDArray) -> NDArray:
    """Where a competitor's price is too far from the shop's own to be believed."""
    return (competitor > FAR_COMPETITOR * prices) | (FAR_COMPETITOR * competitor < prices)


def neighbours(limits: Limits, prices: NDArray, tick: NDArray) -> tuple[NDArray, NDArray]:
    """The smallest steps down and up from `prices` that the endings, `tick` and `min_change` allow."""
    steps = _Steps(limits, prices, tick)
    return steps.next(prices * (1 - 1e-6), -1), steps.next(prices * (1 + 1e-6), 1)


def _crossed(low: NDArray, high: NDArray) -> NDArray:
    return low > high * (1 + 10 * _SLACK)


@dataclasses.dataclass(frozen=True)
class _OwnRanges:
    """What each row's own rules allow.

    least, most: the range that a price belongs in. low, high: the same, but within reach of today's price.
    is_under, is_over: today's price lies outside the first range, and can be moved towards it.
    lowest, highest: the prices on the grid that it may take, which for such a row only may not get worse.
    """

    steps: _Steps
    least: _Bound
    most: _Bound
    low: _Bound
    high: _Bound
    is_under: NDArray
    is_over: NDArray
    lowest: NDArray
    highest: NDArray

    def broken_at(self, prices: NDArray) -> NDArray:
        is_outside = _crossed(self.least.price, prices), _crossed(prices, self.most.price)
        return np.select(is_outside, (self.least.rule, self.most.rule), "")

    def rules_in_conflict(self, row: int) -> list[str]:
        names = [self.low.rule[row], self.high.rule[row]]
        if self.is_under[row] or self.is_over[row] or not _crossed(self.low.price[row], self.high.price[row]):
            grid = {"endings": self.steps.has_endings[row], "min_change": self.steps.limits.min_change[row]}
            names += [name for name, applies in grid.items() if applies]
        return names


def _own_ranges(
    steps: _Steps, cost: NDArray, bounds: tuple[NDArray, NDArray], competitor: NDArray | float
) -> _OwnRanges:
    limits, today = steps.limits, steps.today
    floors = {
        "fixed": limits.fixed,
        "floor": limits.floor,
        "min_margin": cost / (1 - limits.min_margin),
        "cost": np.where(limits.below_cost > 0, np.nan, cost),
        "min_competitor_ratio": competitor * limits.min_competitor_ratio,
        "sale_price": limits.sale_price,
    }
    ceilings = {
        "fixed": limits.fixed,
        "ceiling": limits.ceiling,
        "only_markdowns": np.where(np.greater(limits.only_markdowns, 0), today, np.nan),
        "max_competitor_ratio": competitor * limits.max_competitor_ratio,
        "compare_at_price": limits.compare_at,
    }
    reach_down = {"max_change": today * (1 - limits.max_change), "bounds": bounds[0]}
    reach_up = {"max_change": today * (1 + limits.max_change), "bounds": bounds[1]}
    least, most = _tightest(floors | {"": 0 * today}, np.nanargmax), _tightest(ceilings | {"": np.inf}, np.nanargmin)
    low, high = _tightest(floors | reach_down, np.nanargmax), _tightest(ceilings | reach_up, np.nanargmin)
    has_range = np.isnan(limits.fixed) & ~_crossed(least.price, most.price)
    is_under, is_over = has_range & _crossed(least.price, today), has_range & _crossed(today, most.price)
    lowest = steps.next(np.where(is_under, today, low.price), 1)
    highest = steps.next(np.where(is_over, today, high.price), -1)
    return _OwnRanges(steps, least, most, low, high, is_under, is_over, lowest, highest)


def _tightest(rules: dict[str, NDArray | float], choose: Callable[..., NDArray]) -> _Bound:
    prices = np.stack(np.broadcast_arrays(*rules.values()))
    index = choose(prices, axis=0)
    return _Bound(prices[index, np.arange(len(index))], np.array(list(rules))[index])


class _Links(NamedTuple):
    """Each (n,): whether a row is in a rule between rows, and the name of the rule that chains it."""

    in_ladder: NDArray
    in_chain: NDArray
    chain_rule: NDArray

    @classmethod
    def of(cls, limits: Limits, n: int) -> _Links:
        chain = np.arange(n) if limits.chain is None else limits.chain
        in_ladder = np.isin(np.arange(n), np.concatenate(limits.ladder[:2]))
        return cls(in_ladder, np.bincount(chain)[chain] > 1, np.broadcast_to(limits.chain_rule, n))

    def rules(self, row: int) -> list[str]:
        names = {"below": self.in_ladder[row], self.chain_rule[row]: self.in_chain[row]}
        return [name for name, applies in names.items() if applies]


def _linked_ranges(
    steps: _Steps, links: _Links, own: _OwnRanges
) -> tuple[NDArray, dict[int, list[str]], tuple[NDArray, NDArray]]:
    """The rows that keep their price, the rules in conflict for those that are not held, and every row's range."""
    today, is_held = steps.today, np.asarray(steps.limits.is_held)
    is_kept = _crossed(own.lowest, own.highest) | is_held
    conflicts = {row: own.rules_in_conflict(row) for row in np.flatnonzero(is_kept & ~is_held).tolist()}
    while True:
        lowest, highest = _narrowed(
            steps, np.where(is_kept, today, own.lowest), np.where(is_kept, today, own.highest), is_kept
        )
        if not (emptied := np.flatnonzero(_crossed(lowest, highest))).size:
            return is_kept, conflicts, (lowest, highest)
        for row in emptied.tolist():
            conflicts[row] = links.rules(row)
            if lowest[row] > own.lowest[row]:
                conflicts[row].append(own.high.rule[row])
            if highest[row] < own.highest[row]:
                conflicts[row].append(own.low.rule[row])
        is_kept[emptied] = True


def _mended(
    steps: _Steps, own: _OwnRanges, ranges: tuple[NDArray, NDArray], is_mended: NDArray, is_kept: NDArray
) -> tuple[NDArray, NDArray]:
    """Narrows the ranges of prices that break a rule to the end that mends most of it. Rises go before cuts."""
    lowest, highest = ranges
    if (rises := is_mended & own.is_under).any():
        needed = np.minimum(steps.next(own.low.price, 1), highest)
        lowest, highest = _narrowed(steps, np.where(rises, np.maximum(needed, lowest), lowest), highest, is_kept)
    if (cuts := is_mended & own.is_over).any():
        needed = np.maximum(steps.next(own.high.price, -1), lowest)
        lowest, highest = _narrowed(steps, lowest, np.where(cuts, np.minimum(needed, highest), highest), is_kept)
    return lowest, highest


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
