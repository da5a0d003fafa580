"""Defines test shops whose demand differs from phantom-market's, to test a pricer that never met them.

They are the test set, so do not tune on them.

`make(shop)` builds a pricer from the shop's `start`, `cost`, `low` and `high`, each with one value per product. In each
period the pricer is called with the units sold at its last prices, and returns the next prices. It is told nothing else
about the shop.
"""

from __future__ import annotations

import csv
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, stats

PERIODS = 100
Pricer = Callable[[NDArray], NDArray]


@dataclass
class Shop:
    """`demand(period, prices)` is the expected units. `swings` (PERIODS, P) multiplies them, whatever the prices."""

    start: NDArray
    cost: NDArray
    low: NDArray
    high: NDArray
    demand: Callable[[int, NDArray], NDArray]
    swings: NDArray | None = None
    drifts: bool = False

    def profit(self, period: int, prices: NDArray) -> float:
        return float((prices - self.cost) @ self.demand(period, prices))

    def best_profit(self, period: int) -> float:
        unit = abs(self.profit(period, self.start)) + 1e-9
        found = (
            optimize.minimize(
                lambda x: -self.profit(period, np.exp(x)) / unit,
                np.log(self.low + share * (self.high - self.low)),
                bounds=list(zip(np.log(self.low), np.log(self.high), strict=True)),
            )
            for share in (0.15, 0.5, 0.85)
        )
        return -min(result.fun for result in found) * unit


def play(shop: Shop, pricer: Pricer, rng: np.random.Generator) -> float:
    """Expected profit over all periods, the first at the starting prices, as a share of the best possible."""
    prices, earned = shop.start, 0.0
    for period in range(PERIODS):
        earned += shop.profit(period, prices)
        units = rng.poisson(shop.demand(period, prices) * (1 if shop.swings is None else shop.swings[period]))
        prices = np.clip(pricer(units), shop.low, shop.high)
    periods = range(2, PERIODS, 5) if shop.drifts else [0]
    return earned / PERIODS / np.mean([shop.best_profit(period) for period in periods])


def hold(shop: Shop) -> Pricer:
    return lambda units: shop.start


def logit(rng: np.random.Generator) -> Shop:
    """One seller of rival goods in the logit market of Calvano et al. (2020): cost 1, quality near 2, scale 0.25."""
    count = rng.integers(2, 7)
    quality, visitors = 2 + rng.normal(0, 0.1, count), rng.uniform(100, 1000)

    def demand(period: int, prices: NDArray) -> NDArray:
        appeal = np.exp((quality - prices) / 0.25)
        return visitors * appeal / (1 + appeal.sum())

    start = rng.uniform(1.3, 2.5) * np.exp(rng.normal(0, 0.04, count))
    return Shop(start, np.ones(count), np.full(count, 1.05), np.full(count, 3.0), demand)


def beta(rng: np.random.Generator) -> Shop:
    """One free-to-make good, Beta valuations and 25 visitors a period, as in studies of pricing bandits."""
    a, b = [(2, 9), (2, 2), (9, 2)][rng.integers(3)]
    start = rng.uniform(0.1, 1.0, 1)
    return Shop(start, np.zeros(1), np.array([0.1]), np.ones(1), lambda _, prices: 25 * stats.beta.sf(prices, a, b))


def segments(rng: np.random.Generator) -> Shop:
    """Bargain hunters, who go to a rival when it is cheaper, and loyal buyers, after van de Geer et al. (2019)."""
    visitors, mean, hunters = rng.uniform(50, 150), rng.uniform(5, 15), rng.uniform(0.3, 0.7)
    loyal_mean, rival = mean * rng.uniform(1.5, 2), mean * rng.uniform(0.8, 1.6)

    def demand(period: int, prices: NDArray) -> NDArray:
        cheaper = stats.norm.cdf(np.log(rival / prices) / 0.2)
        return visitors * (
            hunters * cheaper * np.exp(-prices / mean) + (1 - hunters) / 2 * np.exp(-prices / loyal_mean)
        )

    return Shop(np.exp(rng.uniform(np.log(3), np.log(40), 1)), np.zeros(1), np.ones(1), np.array([60.0]), demand)


def replay(prices: NDArray, units: NDArray, cost: NDArray, promoted: NDArray, rng: np.random.Generator) -> Shop:
    """A real store's weeks again, each array (weeks, P): a regression gives the response to price, and all that it
    leaves over (promotions, seasons, noise) comes back as it happened."""
    usual, count = np.median(prices, axis=0), prices.shape[1]

    def terms(asked: NDArray) -> tuple[NDArray, NDArray]:
        own = asked / usual - 1
        return own, (own.sum(axis=-1, keepdims=True) - own) / (count - 1)

    own, others = terms(prices)
    fits = [
        optimize.lsq_linear(
            np.stack([own[:, j], others[:, j], promoted[:, j], np.ones(len(own))], axis=1),
            np.log(units[:, j]),
            bounds=([-8, 0, -np.inf, -np.inf], [-1, 1.5, np.inf, np.inf]),
        ).x
        for j in range(count)
    ]
    slope, cross = np.transpose(fits)[:2]
    rest = units / np.exp(slope * own + cross * others)

    def demand(period: int, asked: NDArray) -> NDArray:
        own, others = terms(asked)
        return rest.mean(axis=0) * np.exp(slope * own + cross * others)

    weeks = (rng.integers(len(own)) + np.arange(PERIODS)) % len(own)
    return Shop(usual, np.median(cost, axis=0), 0.7 * usual, 1.4 * usual, demand, (rest / rest.mean(axis=0))[weeks])


def orange_juice(path: Path, rng: np.random.Generator) -> Shop:
    """One Dominick's store, in cartons of 64 ounces. `path` is the CSV of their weekly sales."""
    with path.open() as file:
        table = np.array(list(csv.reader(file))[1:], float)
    rows = table[table[:, 0] == rng.choice(np.unique(table[:, 0]))]
    rows = rows[np.lexsort((rows[:, 1], rows[:, 2]))].reshape(-1, 11, 8)
    ounces, price, _, feature, margin = np.moveaxis(rows[..., 3:], -1, 0)
    return replay(64 * price, ounces / 64, 64 * price * (1 - margin / 100), feature, rng)


FAMILIES = (logit, beta, segments)
