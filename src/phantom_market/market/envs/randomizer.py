"""`make_randomizer` supplies a population of markets to Brax's own trainers and wrappers."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from phantom_market.market.columns import stack_fields
from phantom_market.market.fields import check_fields, complete_fields, only_own
from phantom_market.market.params import Market, on_host
from phantom_market.market.populations.classic import Ranges
from phantom_market.market.populations.distribution import sample_markets
from phantom_market.market.populations.named import mode_rule, named_fields
from phantom_market.market.populations.solved import solve

if TYPE_CHECKING:
    from phantom_market.market.envs.market_env import MarketEnv


def make_randomizer(
    env: MarketEnv,
    mode: str = "scaling",
    n_markets: int = 100,
    seed: int = 0,
    *,
    split: str = "train",
    ranges: Ranges | None = None,
    population: Any = "classic",
    **pins: Any,
) -> Callable[[Market, jax.Array], tuple[Market, Market]]:
    """A Brax `randomization_fn(sys, rng)`, which gives environment i the market i % n_markets.

    Brax calls it once, so a population larger than the batch is cut short, with a warning.
    `phantom_market.train` and `PopulationEnv` have no such limit. The markets have the parts of `env`'s.
    """
    mode, n_products = mode_rule("mode", mode), env.sys.n_products
    parts = only_own(env.sys.parts)
    if mode == "scaling":
        markets = sample_markets(
            n_markets, seed, split, ranges=ranges, n_products=n_products, population=population, parts=parts, **pins
        )
    else:
        fields = complete_fields(named_fields(mode) | check_fields(pins, parts=parts), n_products, parts)
        markets = on_host(stack_fields([fields], parts), parts)
    solved = solve(env.settings, markets, f"{split} markets")

    def randomization_fn(sys: Market, rng: jax.Array) -> tuple[Market, Market]:
        if len(rng) < len(solved):
            warnings.warn(
                f"Only {len(rng)} of {len(solved)} markets are used: Brax gives each environment one market "
                "for good. Use more environments, or phantom_market.train.",
                stacklevel=2,
            )
        batched = jax.device_put(solved.markets.take(np.arange(len(rng)) % len(solved)))
        return batched, jax.tree.map(lambda _: 0, batched)

    return randomization_fn
