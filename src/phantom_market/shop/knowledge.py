"""All that a shop knows of its market. Observations and policies are made from these alone."""

from __future__ import annotations

from typing import NamedTuple

from phantom_market.core.arrays import Array


class Catalogue(NamedTuple):
    """The fields of a market that its shop knows, each (P,)."""

    price_low: Array
    price_high: Array
    unit_cost: Array


class Traffic(NamedTuple):
    """What the shop records in one step: sums over each product's sessions, each (..., P)."""

    visits: Array
    weight: Array
    units: Array
    agent_prob: Array
