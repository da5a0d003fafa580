"""Draws the marketplace population, which is meant for several sellers.

docs/marketplace.md explains the choices.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from phantom_market.common.demand import MAX_SELLERS
from phantom_market.common.rules import SHARE, Number, Range, Rule
from phantom_market.market.populations.classic import Ranges
from phantom_market.market.populations.streams import Draws, Streams
from phantom_market.market.populations.wide import WIDE_RANGES, draw_wide

_SENSITIVITY, _SD = Range(Number(0.01, 1000)), Range(Number(0, 2))
# The demand for a product at all sellers together is less elastic than one shop's. The bounds have room for both
# yardsticks, and those stay where they are, since valuations and costs do not move.
_OTHER_DEFAULTS = {
    "elasticity": (1.5, 3),
    "room": (2, 3),
    "units": (10, 1000),
    **dict.fromkeys(("valuation_drift", "valuation_jumps", "cost_jumps"), (0, 0)),
}
# Each is the flag `--<name>_range`.
MARKETPLACE_RANGES: dict[str, tuple[tuple[float, float], Rule, str]] = {
    **{name: (_OTHER_DEFAULTS.get(name, ends), rule, meaning) for name, (ends, rule, meaning) in WIDE_RANGES.items()},
    "delegated_share": ((0, 0.8), Range(SHARE), "share of would-be buyers who send an agent; uniform"),
    "people_sensitivity": ((4, 12), _SENSITIVITY, "how sharply people choose among sellers; log-uniform"),
    "agent_sensitivity": ((0.6, 30), _SENSITIVITY, "how sharply agents choose among sellers; log-uniform"),
    "first_offer_share": ((0, 0.9), Range(SHARE), "share of agents that take the first seller they ask; uniform"),
    "seller_weight_spread": ((0, 0.5), _SD, "standard deviation of log seller_weight across sellers; uniform"),
    "seller_cost_spread": ((0, 0.04), _SD, "standard deviation of log seller_cost across sellers; uniform"),
}
_MOST_DEVIATIONS = 2.0


def draw_marketplace(
    streams: Streams, n: int, n_products: int, classic: Ranges, ranges: Mapping[str, Any], pins: Mapping[str, Any]
) -> dict[str, Any]:
    """The drawn fields. They do not depend on the number of sellers, which takes the first few of each list."""
    draws = Draws(streams, 0, n, n_products, ranges, pins)
    drawn = {name: draws.ranged(name) for name in ("delegated_share", "first_offer_share")}
    drawn |= {name: draws.ranged(name, log=True) for name in ("people_sensitivity", "agent_sensitivity")}
    for name in ("seller_weight", "seller_cost"):
        deviations = streams.of(name).standard_normal((n, MAX_SELLERS)).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        drawn[name] = np.exp(draws.ranged(f"{name}_spread") * deviations)
    # Costs are such that the shops start near the prices at which two sellers would compete for people. They go by the
    # drawn sensitivity, so that a pin changes the buyers and not the sellers.
    added = np.maximum(drawn["people_sensitivity"] - draws.ranged("elasticity", log=True), 0) / 2
    return draw_wide(streams, n, n_products, classic, ranges, {"demand": "elastic", **pins}, added) | drawn
