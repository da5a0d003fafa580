"""Averages the figures that an evaluation reports beside its scores, such as revenue and profit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phantom_market.market.declarations import part_metrics, tells_buyers_apart
from phantom_market.market.fields import Parts

FIGURES = (
    *("objective", "revenue", "profit", "units", "coi_leakage", "agent_prob", "alpha_adv", "volatility"),
    *("ep_len", "ended_early"),
)


def figures_of(results: Mapping[str, NDArray], parts: Parts, axis: tuple[int, ...] | None = None) -> dict[str, Any]:
    """Means of `results`, each (seeds, markets, episodes), over everything or for each market."""
    means = {name: results[name].mean(axis=axis) for name in FIGURES}
    if tells_buyers_apart(parts):
        means["watcher_units"] = results["watcher_units"].mean(axis=axis)
        means |= _costs_of_information(results, is_overall=axis is None)
        means |= {name: results[name].mean(axis=axis) for name in part_metrics(parts)}
    return {name: np.where(np.isnan(mean), np.array(None), mean).tolist() for name, mean in means.items()}


def _costs_of_information(results: Mapping[str, NDArray], is_overall: bool) -> dict[str, NDArray]:
    """The mean price paid less the lowest allowed, and NaN where no such buyer bought.

    Overall, it is the mean over markets. If watchers bought in some, it is over those, so that the two compare.
    """
    watchers, by_watchers, by_others, units = (
        results[name].mean(axis=(0, 2)) for name in ("watcher_units", "watchers_paid", "others_paid", "units")
    )
    costs = {
        name: np.divide(paid, bought, out=np.full_like(paid, np.nan), where=bought > 1e-6 * units)
        for name, paid, bought in (("coi_watchers", by_watchers, watchers), ("coi_others", by_others, units - watchers))
    }
    if not is_overall:
        return costs
    is_compared = ~np.isnan(costs["coi_watchers"])
    kept = {name: cost[~np.isnan(cost) & (is_compared | ~is_compared.any())] for name, cost in costs.items()}
    return {name: np.array(cost.mean() if cost.size else np.nan) for name, cost in kept.items()}
