"""Follows the price lists of `recommend` through a Christmas quarter, in web shops whose true demand is known.

Run it with `make bench ONLY=web_shops`.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import phantom_market as pm
from benchmarks.harness import Figure
from benchmarks.retail import web_shops
from benchmarks.retail.web_shops import Baskets
from benchmarks.retail.weekly import over_shops

# For each of `web_shops.FAMILIES`, the least gain over holding the prices, in percent: on average, and in any shop.
_TARGETS = (4, -2), (2.5, -2), (-2, -6)
_SEEDS, _FIRST_LISTS = range(4), range(20)


def next_list(folder: Path, seed: int, **flags: Any) -> dict[str, Any]:
    files = {"catalogue": folder / "products.csv", "out": folder / "prices.csv", "overwrite": True}
    return pm.recommend(folder / "orders.csv", seed=seed, **files, **flags)


def followed(family: type[Baskets], seed: int) -> float:
    def advise(folder: Path, **flags: Any) -> dict[str, float]:
        return {row["product"]: row["new_price"] for row in next_list(folder, seed, **flags)["prices"]}

    return float(web_shops.gains(family, advise, range(seed, seed + 1))[0])


def first_list(family: type[Baskets], seed: int) -> tuple[float, ...]:
    """Its true gain, the gain that it expects, and the two ends of its interval."""
    shop = family(seed)
    with tempfile.TemporaryDirectory() as folder:
        shop.export(Path(folder))
        found = next_list(Path(folder), seed, **shop.flags)
    listed, gain = {row["product"]: row["new_price"] for row in found["prices"]}, found["gain"]["profit"]
    prices = np.array([listed.get(sku, price) for sku, price in zip(shop.skus, shop.prices, strict=True)])
    return shop.counted(prices) / shop.counted(shop.prices) - 1, gain["mean"], *gain["ci95"]


def figures() -> Iterator[Figure]:
    families = web_shops.FAMILIES
    for family, (mean, worst), gains in zip(families, _TARGETS, over_shops(followed, families, _SEEDS), strict=True):
        known = 100 * web_shops.gains(family, seeds=_SEEDS).mean()
        yield Figure(f"{family.__name__}: gain in %", 100 * gains.mean(), f"knowing the demand {known:+.1f}", mean)
        yield Figure("its worst shop's", 100 * gains.min(), at_least=worst)
    for family, found in zip(families[:2], over_shops(first_list, families[:2], _FIRST_LISTS), strict=True):
        true, expected, low, high = found.T
        detail = f"they expect {expected.mean():+.1%}, and gain {true.mean():+.1%}"
        yield Figure(
            f"{family.__name__}: first lists that cover", np.mean((low <= true) & (true <= high)), detail, 0.85
        )
