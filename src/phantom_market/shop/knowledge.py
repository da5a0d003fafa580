"""All that a shop knows of its market. Observations and policies are made from these alone."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import jax


class Catalogue(NamedTuple):
    """The fields of a market that its shop knows, each (P,)."""

    price_low: jax.Array
    price_high: jax.Array
    unit_cost: jax.Array


class Traffic(NamedTuple):
    """What the shop records in one step: sums over each product's sessions, each (..., P)."""

    visits: jax.Array
    weight: jax.Array
    units: jax.Array
    agent_prob: jax.Array
