"""Scores in other people's markets: `python -m benchmarks.transfer [POLICY.pkl ...] [--orange_juice FILE.csv]`.

These shops are a test, so nothing may be tuned on them. They record only units.
"""

from __future__ import annotations

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

import phantom_market as pm
from benchmarks import other_shops
from phantom_market.core.console import table
from phantom_market.results.stats import summarise, with_interval
from phantom_market.shop import observation_2
from phantom_market.shop.actions import price_factors

SHOPS = 40


def pricer_of(policy: Any) -> Callable[[other_shops.Shop], other_shops.Pricer]:
    settings = policy.spec.settings if hasattr(policy, "spec") else pm.Settings(observation_version=2)

    @jax.jit
    def step(records: Any, clock: Any, catalogue: pm.Catalogue, units: Any, prices: Any, previous: Any) -> Any:
        traffic = pm.Traffic(np.nan * units, np.nan * units, units, np.nan * units)
        records = observation_2.add_step(settings, records, traffic, prices, previous)
        view = pm.View(observation_2.observe(settings, catalogue, prices, records), prices, catalogue, traffic)
        action, clock = policy.act(settings, clock, view, None)
        return (
            records,
            clock,
            (prices * price_factors(settings, action)).clip(catalogue.price_low, catalogue.price_high),
        )

    def make(shop: other_shops.Shop) -> other_shops.Pricer:
        low, high, cost, prices = (
            np.asarray(values, np.float32) for values in (shop.low, shop.high, shop.cost, shop.start)
        )
        records, clock, previous = observation_2.start_records(np.ones(len(low), bool), 0.0), np.int32(0), prices

        def next_prices(units: NDArray) -> NDArray:
            nonlocal records, clock, prices, previous
            catalogue = pm.Catalogue(low, high, cost)
            (records, clock, prices), previous = (
                step(records, clock, catalogue, units.astype(np.float32), prices, previous),
                prices,
            )
            return np.asarray(prices, float)

        return next_prices

    return make


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policies", nargs="*", help="more policies of observation version 2")
    parser.add_argument("--orange_juice", type=Path, help="Dominick's weekly sales; docs/results.md has the source")
    arguments = parser.parse_args()
    families: dict[str, Any] = {family.__name__: family for family in other_shops.FAMILIES}
    if arguments.orange_juice:
        families["orange_juice"] = functools.partial(other_shops.orange_juice, arguments.orange_juice)
    else:
        print("Orange juice is left out, since its data was not given: make transfer ORANGE_JUICE=dominicks_oj.csv\n")
    shops = {
        name: [family(np.random.default_rng([7, index])) for index in range(SHOPS)] for name, family in families.items()
    }
    pricers = {Path(name).stem: pricer_of(pm.load_policy(name)) for name in ("pretrained", *arguments.policies)}
    rows = []
    for name, make in (pricers | {"climb": pricer_of(pm.baseline("climb")), "hold": other_shops.hold}).items():
        scores = [
            [other_shops.play(shop, make(shop), np.random.default_rng(index)) for index, shop in enumerate(built)]
            for built in shops.values()
        ]
        rows.append(
            [name, *(f"{np.mean(own):.3f}" for own in scores), with_interval(summarise(np.mean(scores, axis=0)))]
        )
    print(table(["policy", *shops, "mean"], rows))


if __name__ == "__main__":
    main()
