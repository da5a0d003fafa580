"""Follows the price lists of `recommend` for 26 weeks, in shops whose true demand is known.

Run it with `make bench ONLY="weekly weekly_harder"`.
"""

from __future__ import annotations

import dataclasses
import functools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from numpy.typing import NDArray

import phantom_market as pm
from benchmarks.harness import Figure, on_every_core
from benchmarks.retail import harder_shops, weekly_shops
from benchmarks.retail.weekly_shops import Clean
from phantom_market.retail.plan import price_list
from phantom_market.retail.plan.policy_moves import reined_in
from phantom_market.retail.plan.start import Moves, Start
from phantom_market.shop.policies.plain_policy import PlainPolicy
from phantom_market.shop.pricing.memory import Shelves

# The least gain over holding the prices, in percent, for each of `weekly_shops.FAMILIES`.
_TARGETS = 14.5, -1.2, 5, 5, 12.5, 6.5, 6.5, 23
_FIRST_LISTS = range(40)


class Followed(NamedTuple):
    """gain: over holding. moving: the share of prices that a list moves. reversed: of moves, by the next list."""

    gain: float
    moving: float
    reversed: float


def next_list(folder: Path, **options: Any) -> dict[str, Any]:
    """As a shop would run it, so that the ledger is the one that is kept unasked."""
    usual = {"catalogue": folder / "catalogue.csv", "out": folder / "prices.csv", "overwrite": True}
    return pm.recommend(folder / "sales.csv", **usual | options)


def followed(family: type[Clean], seed: int, **options: Any) -> Followed:
    ways = []

    def advise(folder: Path, **flags: Any) -> dict[str, float]:
        rows = next_list(folder, seed=seed, **flags, **options)["prices"]
        ways.append([np.sign(row["change"]) for row in sorted(rows, key=lambda row: row["product"])])
        return {row["product"]: row["new_price"] for row in rows}

    gain, way = weekly_shops.gains(family, advise, range(seed, seed + 1))[0], np.array(ways)
    return Followed(gain, np.mean(way != 0), np.sum(way[1:] * way[:-1] < 0) / max(np.count_nonzero(way[:-1]), 1))


def lasting_profit(shop: Any, prices: NDArray) -> float:
    """In a week, once competitors and buyers have adjusted. With stock, it is the mean until the end."""
    settled = {"remembered": prices} if isinstance(shop, weekly_shops.Promoted) else {}
    if isinstance(shop, weekly_shops.Rivalled):
        settled = {"rival": shop.usual * np.exp(shop.mood) * (prices / shop.usual) ** shop.follows}
    with mock.patch.dict(vars(shop), settled):
        units = getattr(shop, "lasting_demand", shop.demand)(prices)
    if hasattr(shop, "stock"):
        wanted = np.random.default_rng(0).poisson(units * weekly_shops.WEEKS, (2000, shop.size))
        units = np.minimum(wanted, shop.stock).mean(axis=0) / weekly_shops.WEEKS
    return float((prices - shop.cost) @ units)


def first_list(family: type[Clean], seed: int) -> tuple[bool, bool]:
    """Whether its interval covers the true gain, and whether it says that the history cannot be trusted."""
    shop = family(seed)
    with tempfile.TemporaryDirectory() as folder:
        shop.export(Path(folder))
        found = next_list(Path(folder), seed=seed, **shop.flags)
    listed = {row["product"]: row["new_price"] for row in found["prices"]}
    before, after = (lasting_profit(shop, prices) for prices in (shop.prices, np.array([listed[s] for s in shop.skus])))
    # The list's profit is less by what limited stock cost beyond its salvage value.
    before_listed = (
        before - np.sum((getattr(shop, "paid", shop.cost) - shop.cost) * getattr(shop, "stock", 0)) / weekly_shops.WEEKS
    )
    low, high = found["gain"]["profit"]["ci95"] or (np.nan, np.nan)
    return low - 1e-9 <= (after - before) / before_listed <= high + 1e-9, bool(found["warning"])


def informed_policy_moves(start: Start, policy: PlainPolicy, eta_ux: float) -> Moves:
    """The rival to planning: a policy whose past is the fit's pooled, lasting demand at the prices charged.

    Limited stock reaches it as the cost at which the price that just sells the stock would be the best.
    """
    outlook, price, cost = start.outlook, start.now.price, start.counted_cost
    if outlook.stock:
        grid = price * np.geomspace(0.5, 2, 100)[:, None]
        is_short = outlook.alone(price, grid, cost)[0] * outlook.stock.periods > outlook.stock.units
        clearing = grid[is_short.sum(axis=0).clip(max=99), np.arange(len(price))]
        elasticity = 100 * np.log(outlook.on_curve(clearing) / outlook.on_curve(1.01 * clearing))
        cost = np.maximum(cost, clearing * (1 - 1 / elasticity.clip(1)))
    # Buyers who switch to another product are a part of the evidence too.
    shelves, rng = Shelves(policy, outlook.shelf, price, eta_ux, cost), np.random.default_rng(0)
    plenty = dataclasses.replace(outlook, level=outlook.level * 300 / np.maximum(outlook.demand(price), 1e-9))
    for charged in (*price * np.exp(rng.normal(0, 0.06, (40, len(price)))), price, price):
        shelves.record(plenty.demand(charged).astype(np.float32), charged)
    return reined_in(start, shelves.factors(*start.bounds, cost), is_cautious=np.full(len(price), start.is_doubted))


def followed_with_informed_policy(family: type[Clean], seed: int) -> Followed:
    with mock.patch.object(price_list, "policy_moves", informed_policy_moves):
        return followed(family, seed, policy="pretrained:dynamic")


def over_shops(measure: Callable[..., Any], families: Sequence[type], seeds: range) -> Iterator[NDArray]:
    """For each family, (seeds, what `measure` gives). Each core takes a shop at a time."""
    with on_every_core() as pool:
        for futures in [[pool.submit(measure, family, seed) for seed in seeds] for family in families]:
            yield np.array([future.result() for future in futures])


def _gain_figure(family: type[Clean], found: NDArray, seeds: range, how: str = "", **target: float) -> Figure:
    gains, moving, turned = 100 * found.T
    known = 100 * weekly_shops.gains(family, seeds=seeds).mean()
    detail = f"worst shop {gains.min():+.1f}, knowing the demand {known:+.1f}; {moving.mean():.0f}% move, "
    return Figure(
        f"{family.__name__}{how}: gain in %", gains.mean(), f"{detail}{turned.mean():.0f}% reversed", **target
    )


def figures() -> Iterator[Figure]:
    families, seeds, worst = weekly_shops.FAMILIES, range(4), np.inf
    for family, target, found in zip(families, _TARGETS, over_shops(followed, families, seeds), strict=True):
        worst = min(worst, 100 * found[:, 0].min())
        yield _gain_figure(family, found, seeds, at_least=target)
    yield Figure("the worst shop's gain in %", worst, at_least=-4)
    yield from _first_list_figures(families, _FIRST_LISTS)


def _first_list_figures(families: Sequence[type[Clean]], seeds: range) -> Iterator[Figure]:
    for family, found in zip(families, over_shops(first_list, families, seeds), strict=True):
        covers, warns = found.mean(axis=0)
        detail = f"{covers:.0%} cover and {warns:.0%} warn, of {len(seeds)}"
        yield Figure(f"{family.__name__}: first lists that cover or warn", found.any(axis=1).mean(), detail, 0.85)
        if family is Clean:
            yield Figure("Clean: first lists that warn", warns, at_most=0.1)


def harder_figures() -> Iterator[Figure]:
    families, seeds = harder_shops.FAMILIES, range(4)
    for family, found in zip(families, over_shops(followed, families, seeds), strict=True):
        yield _gain_figure(family, found, seeds, at_least=-1.5)
    yield from _first_list_figures(families, range(20))


def rival_figures() -> Iterator[Figure]:
    """The same harder shops, priced in other ways."""
    families, seeds = harder_shops.FAMILIES, range(4)
    ways: dict[str, Callable[..., Followed]] = {
        ", the informed policy": followed_with_informed_policy,
        ", without a ledger": functools.partial(followed, out=None),
    }
    for how, measure in ways.items():
        for family, found in zip(families, over_shops(measure, families, seeds), strict=True):
            yield _gain_figure(family, found, seeds, how)
