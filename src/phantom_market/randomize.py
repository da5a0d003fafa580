"""Populations of markets, and Brax randomizers that draw from them."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from phantom_market.market.fields import check_fields, complete_fields
from phantom_market.market.params import Market, as_market
from phantom_market.market_sets import solve
from phantom_market.populations import Ranges, draw_columns, mode_rule, named_fields, stack_fields

if TYPE_CHECKING:
    from phantom_market.env import MarketEnv

__all__ = ["Ranges", "make_randomizer", "sample_markets"]


def sample_markets(
    n: int,
    seed: int = 0,
    split: str = "train",
    *,
    ranges: Ranges | None = None,
    n_products: int | None = None,
    **pins: Any,
) -> Market:
    """A `Market` with a leading axis of `n`, from the split `train`, `validation` or `heldout`.

    Market i depends only on (seed, i); the last two splits are the same for every seed. A field
    given by name is pinned in every market.
    """
    return as_market(draw_columns(n, seed, split, ranges, pins, n_products))


def make_randomizer(
    env: MarketEnv,
    mode: str = "scaling",
    n_markets: int = 100,
    seed: int = 0,
    *,
    split: str = "train",
    ranges: Ranges | None = None,
    **pins: Any,
) -> Callable[[Market, jax.Array], tuple[Market, Market]]:
    """A Brax `randomization_fn(sys, rng)`, which gives environment i the market i % n_markets.

    Brax calls it once, so a population larger than the batch is cut short, with a warning.
    `phantom_market.train` and `PopulationEnv` have no such limit.
    """
    mode, n_products = mode_rule("mode", mode), env.sys.n_products
    if mode == "scaling":
        columns = draw_columns(n_markets, seed, split, ranges, pins, n_products)
    else:
        columns = stack_fields([complete_fields(named_fields(mode) | check_fields(pins), n_products)])
    population = solve(env.settings, Market(**columns), f"{split} markets")

    def randomization_fn(sys: Market, rng: jax.Array) -> tuple[Market, Market]:
        if len(rng) < len(population):
            warnings.warn(
                f"Only {len(rng)} of {len(population)} markets are used: Brax gives each environment one market "
                "for good. Use more environments, or phantom_market.train.",
                stacklevel=2,
            )
        batched = jax.device_put(population.markets.take(np.arange(len(rng)) % len(population)))
        return batched, jax.tree.map(lambda _: 0, batched)

    return randomization_fn
