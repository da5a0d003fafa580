"""The fast path: a step's sessions, drawn from the outcome tables instead of walked."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from phantom_market.market import noise
from phantom_market.market.params import Market
from phantom_market.market.parts.base import Willing
from phantom_market.shop.knowledge import Traffic
from phantom_market.shop.outcomes import visitor_outcomes
from phantom_market.shop.settings import Settings

# Up to here, comparing with every product's edge fuses into one loop and beats a binary search.
_FEW_PRODUCTS = 32


def draw_traffic(settings: Settings, market: Market, willing: Willing, share: jax.Array, key: jax.Array) -> Traffic:
    """N visits, of which agents make `share` on average, summed by product.

    A visit's random numbers do not depend on prices, so policies that share a key meet the same
    visitors.
    """
    tables = visitor_outcomes(settings)
    n_products = market.n_products
    for_product, for_class, for_slot, for_alias = (
        noise.bits(key, settings.n_sessions, i * settings.n_sessions) for i in range(4)
    )

    product = _pick_product(market.popularity, noise.as_uniform(for_product))
    # One number settles both actor and willingness: agents lie below `share`, the willing first.
    draw = noise.as_uniform(for_class)
    is_agent = (draw < share).astype(jnp.int32)
    willing_below = jnp.concatenate([share + (1 - share) * willing.person, share * willing.agent])
    visitor_class = 2 * is_agent + (draw < _lookup_own(willing_below, product + n_products * is_agent))

    slot = visitor_class * tables.slots + (for_slot & (tables.slots - 1)).astype(jnp.int32)
    row = 2 * slot + (noise.as_uniform(for_alias) >= _lookup(jnp.asarray(tables.keep), slot))
    outcomes = _lookup(jnp.asarray(tables.outcomes), row)
    return Traffic(*_add_to_own(jnp.zeros((n_products, 4), jnp.float32), product, outcomes).T)


def _pick_product(popularity: jax.Array, draw: jax.Array) -> jax.Array:
    edges = jnp.cumsum(popularity)
    # Scaling the draw by the last edge keeps rounding from sending a visit to an unvisited product.
    draw = draw * edges[-1]
    if len(edges) > _FEW_PRODUCTS:
        return jnp.searchsorted(edges[:-1], draw, side="right")
    return sum(((draw >= edges[i]).astype(jnp.int32) for i in range(len(edges) - 1)), jnp.zeros(draw.shape, jnp.int32))


def _lookup(table: jax.Array, index: jax.Array) -> jax.Array:
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _end_to_end(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """For `function(table, index, ...)`: under `vmap`, all markets' tables are laid end to end, and indexed as one.

    Left alone, XLA would build an index of pairs, which takes longer than the lookups themselves.
    """
    batched = jax.custom_batching.custom_vmap(function)

    @batched.def_vmap
    def of_many(n: int, are_batched: list[bool], *arrays: jax.Array) -> tuple[Any, bool]:
        table, index, *rest = (
            array if is_batched else jnp.broadcast_to(array, (n, *array.shape))
            for array, is_batched in zip(arrays, are_batched, strict=True)
        )
        index = index + table.shape[1] * jnp.arange(n, dtype=index.dtype)[:, None]
        result = batched(*(array.reshape(-1, *array.shape[2:]) for array in (table, index, *rest)))
        return result.reshape(n, -1, *result.shape[1:]), True

    return batched


_lookup_own = _end_to_end(_lookup)


@_end_to_end
def _add_to_own(table: jax.Array, index: jax.Array, values: jax.Array) -> jax.Array:
    return table.at[index].add(values, mode="promise_in_bounds", wrap_negative_indices=False)
