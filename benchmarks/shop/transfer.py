"""Scores policies in shops that follow other people's models of demand.

Run `python -m benchmarks.shop.transfer [POLICY.pkl ...] [--orange_juice FILE.csv]`. These shops are a test set, so
nothing may be tuned on them. They record no visits or clicks.
"""

from __future__ import annotations

import argparse
import functools
import importlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import phantom_market as pm
from benchmarks.harness import on_every_core
from phantom_market.common.console import table
from phantom_market.results.stats import paired_difference, summarise, with_interval

POLICIES = "pretrained", "pretrained:dynamic", "pretrained:wide"
RULES = "baseline:pace", "baseline:climb", "hold", "keep_markup"
# For each module of shops: the seed that builds them, and how many there are of each family.
SHOPS = {"other_shops": (7, 40), "dynamic_shops": (11, 60), "moving_shops": (31, 40)}


def shops_module(name: str) -> Any:
    return importlib.import_module(f"benchmarks.shop.{name}")


def family_scores(name: str, policy: str, number: int, family: Any) -> list[float]:
    """In each shop of a `family`, which has this `number` in the module `name`. `policy` may be a rule there."""
    module, (seed, count), scores = shops_module(name), SHOPS[name], []
    for index in range(count):
        shop = family(np.random.default_rng([seed, index]))
        if policy in vars(module):
            pricer = getattr(module, policy)(shop)
        else:
            known = {"prices": shop.start, "unit_cost": np.atleast_2d(shop.cost)[0]}
            pricer = pm.Pricer(
                policy, **known, price_low=shop.low, price_high=shop.high, seed=count * number + index
            ).step
        scores.append(module.play(shop, pricer, np.random.default_rng(index)))
    return scores


def scores_in(name: str, families: Mapping[str, Any], policies: Sequence[str]) -> str:
    rules = [rule for rule in RULES if rule.startswith("baseline:") or rule in vars(shops_module(name))]
    with on_every_core() as pool:
        jobs = {
            policy: [pool.submit(family_scores, name, policy, *one) for one in enumerate(families.values())]
            for policy in (*policies, *rules)
        }
        found = {policy: np.array([job.result() for job in own]) for policy, own in jobs.items()}
    rows = [
        [Path(policy).name, *(f"{mean:.3f}" for mean in own.mean(axis=1)), with_interval(summarise(own.mean(axis=0)))]
        for policy, own in found.items()
    ]
    best = max(rules, key=lambda rule: found[rule].mean())
    lead = paired_difference(*(found[policy].mean(axis=0) for policy in (policies[0], best)))
    return f"{table(['policy', *families, 'mean'], rows)}\n{policies[0]} less {best}: {with_interval(lead, True)}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policies", nargs="*", help="more policies of observation version 2 or later")
    parser.add_argument("--orange_juice", type=Path, help="Dominick's weekly sales; docs/results.md has the source")
    arguments = parser.parse_args()
    for name in SHOPS:
        module = shops_module(name)
        families: dict[str, Any] = {family.__name__: family for family in module.FAMILIES}
        if name == "other_shops" and arguments.orange_juice:
            families["orange_juice"] = functools.partial(module.orange_juice, arguments.orange_juice)
        elif name == "other_shops":
            print("Orange juice is left out, since its data was not given: make transfer ORANGE_JUICE=dominicks_oj.csv")
        print(scores_in(name, families, (*POLICIES, *arguments.policies)), flush=True)


if __name__ == "__main__":
    main()
