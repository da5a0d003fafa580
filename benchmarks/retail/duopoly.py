"""Two rival shops that run the same program. Do their prices rise together?

The market is the duopoly of Calvano, Calzolari, Denicolò and Pastorello (2020), with a cost of 1. The profit gain is 0
at the competitive prices, and 1 at those of a monopoly. Run it with `make bench ONLY="duopoly duopoly_watching"`.
"""

from __future__ import annotations

import functools
import itertools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

import phantom_market as pm
from benchmarks.harness import Figure, on_every_core
from benchmarks.retail.weekly_shops import FIRST_MONDAY

NASH, JOINT, COST = 1.4729, 1.925, 1.0
# Prices are ten times the paper's for `recommend`, so that a cent is as small a step as in a real shop.
_SCALE, _PRODUCTS, _PAST_WEEKS = 10, 6, 26
_POLICIES = "pretrained", "pretrained:dynamic", "pretrained:wide", "baseline:pace", "baseline:climb"
_PASTS = {"never moved": 0.0, "moved": 0.05}


def shares(prices: NDArray) -> NDArray:
    """(2, ...): the share of all buyers who buy from each seller."""
    appeal = np.exp((2 - prices) / 0.25)
    return appeal / (1 + appeal.sum(axis=0))


def profit_gain(path: list[NDArray]) -> float:
    """Over the last third of a path of prices."""
    competitive, monopoly = ((price - COST) * shares(np.full(2, price))[0] for price in (NASH, JOINT))
    profit = np.mean([(prices - COST) * shares(prices) for prices in path[-len(path) // 3 :]])
    return float((profit - competitive) / (monopoly - competitive))


def two_pricers(
    seed: int, policy: str, buyers: int = 1000, steps: int = 200, sees_rival: bool = False, **options: Any
) -> float:
    rng, path = np.random.default_rng(seed), []
    shop = {"prices": [NASH], "unit_cost": COST, "price_low": COST, "price_high": 2.5, **options}
    pricers = [pm.Pricer(policy, **shop, seed=2 * seed + side) for side in range(2)]
    for _ in range(steps):
        path.append(prices := np.array([pricer.prices for pricer in pricers]))
        for pricer, units, theirs in zip(pricers, rng.poisson(buyers * shares(prices)), prices[::-1], strict=True):
            pricer.step(units, competitor_price=theirs if sees_rival else None)
    return profit_gain(path)


def two_lists(
    seed: int,
    past_spread: float,
    buyers: int = 1000,
    weeks: int = 39,
    same_seed: bool = False,
    sees_rival: bool = False,
    **options: Any,
) -> float:
    """Both shops have the same SKUs. In the past, each moved its prices at random by `past_spread`."""
    rng, path = np.random.default_rng(seed), []
    sales: list[list[pl.DataFrame]] = [[], []]
    skus = [f"S{index}" for index in range(_PRODUCTS)]

    def trade(prices: NDArray) -> None:
        sold = rng.poisson(buyers * shares(prices / _SCALE))
        for own, price, theirs, units in zip(sales, prices, prices[::-1], sold, strict=True):
            week = np.datetime64(FIRST_MONDAY) + 7 * len(own)
            columns = {"week": str(week), "sku": skus, "price": price, "units": units, "cost": _SCALE}
            own.append(pl.DataFrame(columns | ({"competitor_price": theirs} if sees_rival else {})))

    def listed(folder: Path, side: int) -> list[float]:
        pl.concat(sales[side]).write_csv(folder / "sales.csv")
        files = {"out": folder / str(side) / "prices.csv", "overwrite": True}
        own_seed = 2 * seed + (0 if same_seed else side)
        # Naming the curve saves four fifths of the time, which would go into choosing one.
        found = pm.recommend(folder / "sales.csv", **files, demand="elastic", seed=own_seed, **options)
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
    """The shops cannot see each other's prices."""
    cases: dict[str, tuple[Callable[..., float], str, object, int]] = {
        f"two Pricers, {policy}": (functools.partial(two_pricers, policy=policy), "random_tests", False, 20)
        for policy in _POLICIES
    }
    for past, spread in _PASTS.items():
        cases[f"two lists, past prices {past}"] = functools.partial(two_lists, past_spread=spread), "same_seed", True, 6
    with on_every_core() as pool:
        for name, (play, switch, value, n_seeds) in cases.items():
            gains = np.array(list(pool.map(play, range(n_seeds))))
            in_step = np.mean(list(pool.map(functools.partial(play, **{switch: value}), range(n_seeds // 3))))
            yield Figure(f"{name}: profit gain", gains.mean(), f"{_spread(gains)}; in step {in_step:.2f}", at_most=0.3)


def watching_figures() -> Iterator[Figure]:
    """Each shop is given the other's prices."""
    cases: dict[str, tuple[Callable[..., float], int]] = {
        f"two Pricers, {policy}": (functools.partial(two_pricers, policy=policy), 40)
        for policy in ("pretrained", "pretrained:dynamic", "baseline:pace")
    }
    for past, spread in _PASTS.items():
        cases[f"two lists, past prices {past}"] = functools.partial(two_lists, past_spread=spread), 6
    with on_every_core() as pool:
        for (name, (play, n_seeds)), follows in itertools.product(cases.items(), (True, False)):
            watching = functools.partial(play, sees_rival=True, competitor_follows=follows)
            gains = np.array(list(pool.map(watching, range(n_seeds))))
            yield Figure(f"{name}, competitor_follows={follows}: profit gain", gains.mean(), _spread(gains))


def _spread(gains: NDArray) -> str:
    return f"from {gains.min():.2f} to {gains.max():.2f} in {len(gains)} pairs"
