"""Defines variants of the classic population, to test a policy in markets unlike those it trained on.

Each function draws one market, and is used as in `--population benchmarks.lab.shifted:few_buyers`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def _log_uniform(rng: np.random.Generator, low: float, high: float, n: int | None = None) -> NDArray:
    return np.exp(rng.uniform(np.log(low), np.log(high), n))


def _agents(rng: np.random.Generator) -> dict[str, Any]:
    return {"alpha": rng.uniform(0, 0.6), "robust_radius": rng.uniform(0, 0.3), "agent_quotes": rng.integers(9)}


def unlike_products(rng: np.random.Generator, n_products: int) -> dict[str, Any]:
    low, ratio = _log_uniform(rng, 5, 40), _log_uniform(rng, 6, 20)
    valuation = low * ratio ** rng.uniform(0.25, 0.9, n_products)
    return _agents(rng) | {
        "price_low": low,
        "price_high": low * ratio,
        "valuation": valuation,
        "valuation_cv": rng.uniform(0.1, 0.4),
    }


def tight_bounds(rng: np.random.Generator, n_products: int) -> dict[str, Any]:
    valuation = _log_uniform(rng, 10, 100, n_products)
    cost = valuation * rng.uniform(0.3, 0.7, n_products)
    centre = (cost + valuation) / 2 * _log_uniform(rng, 0.8, 1.4, n_products)
    demand = {
        "valuation": valuation,
        "valuation_cv": rng.uniform(0.15, 0.6, n_products),
        "popularity": 1 / np.arange(1, n_products + 1),
    }
    return _agents(rng) | demand | {"unit_cost": cost, "price_low": 0.7 * centre, "price_high": 1.4 * centre}


def few_buyers(rng: np.random.Generator, n_products: int) -> dict[str, Any]:
    valuation = _log_uniform(rng, 10, 100, n_products)
    cost = valuation * rng.uniform(1, 1.5)
    demand = {"valuation": valuation, "valuation_cv": rng.uniform(0.4, 1)}
    return _agents(rng) | demand | {"unit_cost": cost, "price_low": 1.05 * cost, "price_high": 2.5 * cost}
