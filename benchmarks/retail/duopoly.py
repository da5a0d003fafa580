"""Two rival shops that run the same program, and cannot see each other's prices. Do their prices rise together?

The market is the duopoly of Calvano, Calzolari, Denicolò and Pastorello (2020), with a cost of 1. The profit gain is 0
at the competitive prices, and 1 at those of a monopoly. Run it with `make bench ONLY=duopoly`.
"""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

import phantom_market as pm
from benchmarks.harness import Figure, on_every_core
from benchmarks.retail.weekly_shops import FIRST_MONDAY

NASH, JOINT, COST = 1.4729, 1.925, 1.0
# Prices are ten times the paper's for `recommend`, so that a cent is as small a step as in a real shop.
_SCALE, _PRODUCTS, _PAST_WEEKS = 10, 6, 26
_POLICIES = "pretrained", "pretrained:wide", "baseline:pace", "baseline:climb"


def shares(prices: NDArray) -> NDArray:
    """(2, ...): the share of all buyers who buy from each seller."""
    appeal = np.exp((2 - prices) / 0.25)
    return appeal / (1 + appeal.sum(axis=0))


def profit_gain(path: list[NDArray]) -> float:
    """Over the last third of a path of prices."""
    competitive, monopoly = ((price - COST) * shares(np.full(2, price))[0] for price in (NASH, JOINT))
    profit = np.mean([(prices - COST) * shares(prices) for prices in path[-len(path) // 3 :]])
    return float((profit - competitive) / (monopoly - competitive))


def two_pricers(seed: int, policy: str, buyers: int = 1000, steps: int = 200, random_tests: bool = True) -> float:
    rng, path = np.random.default_rng(seed), []
    shop = {"prices": [NASH], "unit_cost": COST, "price_low": COST, "price_high": 2.5, "random_tests": random_tests}
    pricers = [pm.Pricer(policy, **shop, seed=2 * seed + side) for side in range(2)]  # type: ignore[arg-type]
    for _ in range(steps):
        path.append(np.array([pricer.prices for pricer in pricers]))
        for pricer, units in zip(pricers, rng.poisson(buyers * shares(path[-1])), strict=True):
            pricer.step(units)
    return profit_gain(path)


def two_lists(seed: int, past_spread: float, buyers: int = 1000, weeks: int = 39, same_seed: bool = False) -> float:
    """Both shops have the same SKUs. In the past, each moved its prices at random by `past_spread`."""
    rng, path = np.random.default_rng(seed), []
    sales: list[list[pl.DataFrame]] = [[], []]
    skus = [f"S{index}" for index in range(_PRODUCTS)]

    def trade(prices: NDArray) -> None:
        for own, price, units in zip(sales, prices, rng.poisson(buyers * shares(prices / _SCALE)), strict=True):
            week = np.datetime64(FIRST_MONDAY) + 7 * len(own)
            own.append(pl.DataFrame({"week": str(week), "sku": skus, "price": price, "units": units, "cost": _SCALE}))

    def listed(folder: Path, side: int) -> list[float]:
        pl.concat(sales[side]).write_csv(folder / "sales.csv")
        files = {"out": folder / str(side) / "prices.csv", "overwrite": True}
        # Naming the curve saves four fifths of the time, which would go into choosing one.
        found = pm.recommend(
            folder / "sales.csv", **files, demand="elastic", seed=2 * seed + (0 if same_seed else side)
        )
        return [row["new_price"] for row in found["prices"]]

    for _ in range(_PAST_WEEKS):
        trade((_SCALE * NASH * (1 + past_spread * rng.uniform(-1, 1, (2, _PRODUCTS)))).round(2))
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(weeks):
            prices = np.array([listed(Path(folder), side) for side in range(2)])
            path.append(prices / _SCALE)
            trade(prices)
    return profit_gain(path)


def figures() -> Iterator[Figure]:
    cases: dict[str, tuple[Callable[..., float], str, object, int]] = {
        f"two Pricers, {policy}": (functools.partial(two_pricers, policy=policy), "random_tests", False, 20)
        for policy in _POLICIES
    }
    for past, spread in (("never moved", 0.0), ("moved", 0.05)):
        cases[f"two lists, past prices {past}"] = functools.partial(two_lists, past_spread=spread), "same_seed", True, 6
    with on_every_core() as pool:
        for name, (play, switch, value, n_seeds) in cases.items():
            gains = np.array(list(pool.map(play, range(n_seeds))))
            in_step = np.mean(list(pool.map(functools.partial(play, **{switch: value}), range(n_seeds // 3))))
            detail = f"from {gains.min():.2f} to {gains.max():.2f} in {n_seeds} pairs; in step {in_step:.2f}"
            yield Figure(f"{name}: profit gain", gains.mean(), detail, at_most=0.3)
