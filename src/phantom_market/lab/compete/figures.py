"""Turns the episodes of a contest into the figures that `compete` gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.arrays import Array
from phantom_market.common.console import counted
from phantom_market.lab.compete.verdict import Deviation, judged
from phantom_market.results.stats import Summary, interval, resampled_units, summarise

# Where the joint price is less far above the Nash price, a profit gain would be a ratio of two roundings.
_LEAST_GAP = 0.02
_MOST_STRETCHES = 200


class Late(NamedTuple):
    """Of all sellers together, per step in the last third of an episode.

    profit: as expected at the prices charged. nash_profit, joint_profit: as expected at the yardsticks' prices.
    """

    profit: Array
    nash_profit: Array
    joint_profit: Array
    surplus: Array

    @staticmethod
    def steps(length: int) -> int:
        return max(1, length // 3)


class Episodes(NamedTuple):
    """One episode, or all with the leading axes (markets, episodes).

    sellers: the figures of `tallies.py`, each (S,). path: (stretches, S), the mean prices over the episode.
    """

    sellers: dict[str, Array]
    late: Late
    path: Array
    deviation: Deviation | None

    @staticmethod
    def stretches(length: int) -> NDArray:
        """int (length,): the stretch that each step belongs to."""
        return np.arange(length) * min(length, _MOST_STRETCHES) // length


class Prices(NamedTuple):
    """The yardsticks, each (markets,), as means over the sellers, and over the products by their popularity."""

    nash: NDArray
    joint: NDArray
    has_nash: NDArray

    @property
    def has_gap(self) -> NDArray:
        return self.has_nash & (self.joint >= (1 + _LEAST_GAP) * self.nash)


class Results(NamedTuple):
    """learning: for Q-learners, each session's periods and whether it settled. notes: on what policies cannot see."""

    episodes: Episodes
    prices: Prices
    learning: tuple[Array, Array] | None
    notes: list[str]


def figures_of(
    results: Results, names: Sequence[str], seats: NDArray, deviator: int | None, length: int
) -> dict[str, Any]:
    """`names` are the policies as they were given, and `seats` (S,) says where each sat. `deviator` counts from 0."""
    (sellers, late, path, deviation), yardsticks = results.episodes, results.prices
    price, joint, has_nash = sellers["late.price"].mean(axis=-1), yardsticks.joint, yardsticks.has_nash
    gains = profit_gains(results)
    has_gain = ~np.isnan(gains[:, 0])
    # Marketplaces differ in their scale of prices, so those that have a Nash price give only its ratio to the joint.
    nash = joint.mean() * yardsticks.nash[has_nash].sum() / joint[has_nash].sum() if has_nash.any() else None
    stretches = Episodes.stretches(length)
    found = {
        "nash_price": nash,
        "joint_price": joint.mean(),
        **_with_interval("price", price),
        "profit_gain": _mean_gain(gains[has_gain], Late(*(figure[has_gain] for figure in late)))
        if has_gain.any()
        else None,
        **_with_interval("total_profit", late.profit),
        **_with_interval("surplus", late.surplus),
        "without_nash": int((~has_nash).sum()),
        "without_gap": int((has_nash & ~has_gain).sum()),
        "sellers": [
            {
                "policy": name,
                "price": sellers["late.price"][..., seat].mean(),
                "units": sellers["units"][..., seat].mean(),
                **_with_interval("profit", sellers["profit"][..., seat]),
                "score": summarise(resampled_units(sellers["score"][..., seat])),
            }
            for name, seat in zip(names, seats, strict=True)
        ],
        "path": {
            "steps": 1 + np.bincount(stretches, np.arange(length)) / np.bincount(stretches),
            "prices": path.mean(axis=(0, 1)).T[seats],
        },
    }
    if results.learning:
        periods, has_settled = results.learning
        found["learning"] = {"sessions": len(periods), "periods": periods.mean(), "settled": has_settled.mean()}
    if deviation is not None and deviator is not None:
        found["deviation"] = judged(deviation._replace(prices=deviation.prices[..., seats]), deviator)
    return found


def by_market(results: Results, seats: NDArray) -> list[dict[str, Any]]:
    (sellers, late, _, _), yardsticks = results.episodes, results.prices
    columns = {
        "nash_price": np.where(yardsticks.has_nash, yardsticks.nash, np.nan),
        "joint_price": yardsticks.joint,
        "price": sellers["late.price"].mean(axis=(1, 2)),
        "profit_gain": profit_gains(results).mean(axis=1),
        "total_profit": late.profit.mean(axis=1),
        "joint_profit": late.joint_profit.mean(axis=1),
        "surplus": late.surplus.mean(axis=1),
        "profits": sellers["profit"].mean(axis=1)[:, seats],
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def profit_gains(results: Results) -> NDArray:
    """(markets, episodes), with NaN in the marketplaces that have none."""
    late = results.episodes.late
    gap = (late.joint_profit - late.nash_profit).mean(axis=1, keepdims=True)
    return (late.profit - late.nash_profit) / np.where(
        results.prices.has_gap[:, None] & (gap > 0) & (late.joint_profit.mean(axis=1, keepdims=True) > 0), gap, np.nan
    )


def _mean_gain(gains: NDArray, late: Late) -> Summary:
    """Each marketplace weighs by the share of its joint profit that is at stake, so that no narrow gap swamps it."""
    stakes = 1 - late.nash_profit.mean(axis=1) / late.joint_profit.mean(axis=1)
    weights = (stakes / stakes.mean())[:, None]
    mean = float((weights * gains).mean())
    # To first order, the weighted mean has the errors of this plain one.
    ends = interval(resampled_units(mean + weights * (gains - mean)))
    return {**summarise(resampled_units(gains)), "mean": mean, "ci95": ends}


def gain_note(figures: dict[str, Any], n_markets: int) -> str:
    """Why some marketplaces, or all, have no profit gain; otherwise empty."""
    causes = {
        "without_nash": "there is no Nash price, since at any prices some seller gains by moving",
        "without_gap": f"the joint price is not {_LEAST_GAP:.0%} above the Nash price",
    }
    found = [
        cause if figures[name] == n_markets else f"in {counted(figures[name], 'marketplace')} {cause}"
        for name, cause in causes.items()
        if figures[name]
    ]
    opening = "There is no profit gain" if figures["profit_gain"] is None else "The profit gain leaves some out"
    return f"{opening}: {'; and '.join(found)}." if found else ""


def _with_interval(name: str, values: NDArray) -> dict[str, Any]:
    return {name: values.mean(), f"{name}_ci95": interval(resampled_units(values))}
