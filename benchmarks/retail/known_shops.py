"""Invents shops whose true demand is known, and makes their sales exports.

They share no code with the demand fit, so they are an independent test of it.
"""

from __future__ import annotations

import dataclasses

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import optimize

MONDAY = np.datetime64("2024-01-01")


@dataclasses.dataclass(frozen=True)
class Shop:
    """Each array is (P,). `size` is that of the elasticity at the `usual` prices, where `volume` units sell a week."""

    usual: NDArray
    cost: NDArray
    size: NDArray
    volume: NDArray
    curvature: NDArray
    substitution: float
    season: float = 0.3
    noise: float = 0.1

    def demand(self, prices: NDArray) -> NDArray:
        """Mean units (..., P), out of season."""
        bent = np.maximum(1 + self.curvature * self.size * (prices / self.usual - 1), 1e-9)
        wanted = self.volume * bent ** (-1 / self.curvature)
        return wanted * np.maximum(wanted.sum(axis=-1, keepdims=True) / self.volume.sum(), 0.05) ** -self.substitution

    def elasticities(self, prices: NDArray) -> NDArray:
        """(P, P): of each product's units, by each one's price."""
        return np.log(self.demand(prices * np.exp(1e-6 * np.eye(len(prices)))) / self.demand(prices)).T / 1e-6

    def profit(self, prices: NDArray) -> float:
        return float(self.demand(prices) @ (prices - self.cost))

    def best_profit(self) -> float:
        """Within half and twice the usual prices."""
        scale = self.profit(self.usual)
        found = optimize.minimize(
            lambda x: -self.profit(x * self.usual) / scale,
            np.ones(len(self.usual)),
            bounds=[(0.5, 2)] * len(self.usual),
        )
        return float(-found.fun * scale)

    def sell(self, prices: NDArray, rng: np.random.Generator, first_week: int = 0) -> NDArray:
        """Units (weeks, P) at `prices` (weeks, P)."""
        level = self.season * season_of(first_week + np.arange(len(prices))) + rng.normal(
            0, self.noise / 2, (len(prices), 1)
        )
        return rng.poisson(self.demand(prices) * np.exp(level + rng.normal(0, self.noise, prices.shape)))


def season_of(weeks: NDArray) -> NDArray:
    return np.sin(2 * np.pi * weeks / 52)[:, None]


def draw_shop(rng: np.random.Generator, n_products: int = 6, volume: float = 80.0, **fields: float | NDArray) -> Shop:
    usual, size = np.round(rng.uniform(4, 30, n_products), 2), rng.uniform(1.6, 3.8, n_products)
    drawn = {
        "cost": np.round(usual * rng.uniform(0.3, 0.75, n_products), 2),
        "size": size,
        "volume": volume * np.exp(rng.normal(0, 0.5, n_products)),
        "curvature": rng.uniform(-0.3, 1) / size,
        "substitution": rng.uniform(0, 0.5),
    }
    return Shop(usual, **drawn | fields)  # type: ignore[arg-type]


def past_prices(shop: Shop, weeks: int, rng: np.random.Generator, with_season: float = 0.1) -> NDArray:
    """(weeks, P): each moves by itself, all move together, and they rise in the high season."""
    moves = rng.uniform(-0.2, 0.2, (weeks, len(shop.usual))) + rng.normal(0, 0.08, (weeks, 1))
    return np.round(shop.usual * np.exp(moves + with_season * season_of(np.arange(weeks))), 2)


def weekly_totals(shop: Shop, prices: NDArray, units: NDArray) -> pl.DataFrame:
    week, product = np.indices(prices.shape).reshape(2, -1)
    columns = {"price": prices.ravel(), "units": units.ravel(), "cost": shop.cost[product]}
    return pl.DataFrame({"date": MONDAY + 7 * week, "sku": [f"p{j + 1}" for j in product], **columns})


def order_lines(totals: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """The same sales, one or two units to a line, on any day of their week."""
    units = totals["units"].to_numpy()
    pairs = rng.binomial(units // 2, 0.3)
    lines = totals[np.concatenate([np.repeat(np.arange(len(units)), n) for n in (pairs, units - 2 * pairs)])]
    lines = lines.with_columns(
        units=1 + (np.arange(lines.height) < pairs.sum()),
        date=lines["date"].to_numpy() + rng.integers(7, size=lines.height),
    )
    return lines.sort("date", maintain_order=True).with_row_index("order_id", 1001)
