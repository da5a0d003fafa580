"""`sample_markets` draws markets from a population and returns them as one batched `Market`."""

from __future__ import annotations

from typing import Any

from phantom_market.common.demand import MAX_MARKETS
from phantom_market.common.rules import SEED, choice, count
from phantom_market.market.params import Market, as_market
from phantom_market.market.parts.own import own_parts
from phantom_market.market.populations.classic import Ranges
from phantom_market.market.populations.distribution import make_distribution
from phantom_market.market.populations.streams import SPLITS


def sample_markets(
    n: int,
    seed: int = 0,
    split: str = "train",
    *,
    ranges: Ranges | None = None,
    n_products: int | None = None,
    population: Any = "classic",
    parts: Any = None,
    **pins: Any,
) -> Market:
    """A `Market` with a leading axis of `n`, from the split `train`, `validation` or `heldout`.

    Market i depends only on (seed, i); the last two splits are the same for every seed. A field
    given by name is pinned in every market. `population` may be your own sampler, and `parts`
    your own parts, whose ranges are set as `<field>_range`.
    """
    n, seed, split = count(1, MAX_MARKETS)("n_markets", n), SEED("seed", seed), choice(*SPLITS)("split", split)
    distribution = make_distribution(population, n_products, ranges, own_parts(parts), pins)
    return as_market(distribution.draw(n, seed, split), distribution.parts)
