"""Turns the results of episodes into the figures that `evaluate` gives beside the score."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phantom_market.market.declarations import part_metrics, tells_buyers_apart
from phantom_market.market.fields import Parts

_MEANS = (
    *("objective", "revenue", "profit", "units", "coi_leakage", "agent_prob", "alpha_adv", "volatility"),
    *("ep_len", "ended_early"),
)
_BUYERS = "people", "agents"
# A smaller share of a market's units is only rounding.
_LEAST_SHARE = 1e-6


def figures_of(results: Mapping[str, NDArray], parts: Parts, is_overall: bool = True) -> dict[str, Any]:
    """From `results`, each (seeds, markets, episodes): a number for all markets, or a list with one for each.

    A figure that does not exist, such as the price paid by buyers who bought nothing, is None.
    """
    means = {name: values.mean(axis=(0, 2), dtype=float) for name, values in results.items()}
    # The figures of a group are to be compared with each other.
    groups = [{name: means[name]} for name in _MEANS] + _welfare(means)
    if tells_buyers_apart(parts):
        watchers, others = means["watcher_units"], means["units"] - means["watcher_units"]
        costs = {
            "coi_watchers": _per_unit(means["watchers_paid"], watchers, means["units"]),
            "coi_others": _per_unit(means["others_paid"], others, means["units"]),
        }
        groups += [{"watcher_units": watchers}, costs, *({name: means[name]} for name in part_metrics(parts))]
    found = {name: figure for group in groups for name, figure in (_overall(group) if is_overall else group).items()}
    return {name: np.where(np.isnan(figure), np.array(None), figure).tolist() for name, figure in found.items()}


def _welfare(means: Mapping[str, NDArray]) -> list[dict[str, NDArray]]:
    def per_unit(who: str, total: NDArray) -> NDArray:
        return _per_unit(total, means[f"{who}.units"], means["units"])

    price, cost = means["list.price"], means["list.cost"]
    return [
        {"list.price": price},
        {"list.markup": _per_unit(price, cost, price) - 1},
        *({f"{who}.{name}": means[f"{who}.{name}"]} for name in ("units", "surplus") for who in _BUYERS),
        {f"{who}.price": per_unit(who, means[f"{who}.paid"]) for who in _BUYERS},
        {f"{who}.coi": per_unit(who, means[f"{who}.paid"] - means[f"{who}.least"]) for who in _BUYERS},
    ]


def _per_unit(total: NDArray, units: NDArray, all_units: NDArray) -> NDArray:
    return np.divide(total, units, out=np.full_like(total, np.nan), where=units > _LEAST_SHARE * all_units)


def _overall(group: Mapping[str, NDArray]) -> dict[str, NDArray]:
    """Means over the markets that have all of the figures. If there are none, each is over the markets that have it."""
    is_known = {name: ~np.isnan(figure) for name, figure in group.items()}
    has_all = np.logical_and.reduce(list(is_known.values()))
    kept = {name: figure[has_all if has_all.any() else is_known[name]] for name, figure in group.items()}
    return {name: np.array(figure.mean() if figure.size else np.nan) for name, figure in kept.items()}
