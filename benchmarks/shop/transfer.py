"""Scores policies in shops that follow other people's models of demand.

Run `python -m benchmarks.shop.transfer [POLICY.pkl ...] [--orange_juice FILE.csv]`. These shops are a test set, so
nothing may be tuned on them. They record no visits or clicks.
"""

from __future__ import annotations

import argparse
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import phantom_market as pm
from benchmarks.shop import dynamic_shops, other_shops
from phantom_market.common.console import table
from phantom_market.results.stats import paired_difference, summarise, with_interval

POLICIES = ("pretrained", "pretrained:wide", "baseline:pace", "baseline:climb")
# For each module of shops: the seed that builds them, and how many there are of each family.
SHOPS = {other_shops: (7, 40), dynamic_shops: (11, 60)}


def pricer_of(policy: str) -> Callable[[Any], Callable[..., Any]]:
    seeds = itertools.count()

    def make(shop: Any) -> Callable[..., Any]:
        bounds = {"price_low": shop.low, "price_high": shop.high}
        return pm.Pricer(policy, prices=shop.start, unit_cost=shop.cost, **bounds, seed=next(seeds)).step

    return make


def scores_in(module: ModuleType, families: Mapping[str, Any], policies: Sequence[str]) -> str:
    seed, count = SHOPS[module]
    shops = [[family(np.random.default_rng([seed, index])) for index in range(count)] for family in families.values()]
    pricers = {Path(name).name: pricer_of(name) for name in policies} | {"holding": module.hold}
    found = {
        name: np.array(
            [[module.play(shop, make(shop), np.random.default_rng(i)) for i, shop in enumerate(row)] for row in shops]
        )
        for name, make in pricers.items()
    }
    rows = [
        [name, *(f"{mean:.3f}" for mean in scores.mean(axis=1)), with_interval(summarise(scores.mean(axis=0)))]
        for name, scores in found.items()
    ]
    lead = paired_difference(*(found[name].mean(axis=0) for name in ("pretrained", "baseline:pace")))
    return f"{table(['policy', *families, 'mean'], rows)}\npretrained less pace: {with_interval(lead, signed=True)}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policies", nargs="*", help="more policies of observation version 2 or 3")
    parser.add_argument("--orange_juice", type=Path, help="Dominick's weekly sales; docs/results.md has the source")
    arguments = parser.parse_args()
    for module in SHOPS:
        families: dict[str, Any] = {family.__name__: family for family in module.FAMILIES}
        if module is other_shops and arguments.orange_juice:
            families["orange_juice"] = functools.partial(other_shops.orange_juice, arguments.orange_juice)
        elif module is other_shops:
            print("Orange juice is left out, since its data was not given: make transfer ORANGE_JUICE=dominicks_oj.csv")
        print(scores_in(module, families, (*POLICIES, *arguments.policies)), flush=True)


if __name__ == "__main__":
    main()
