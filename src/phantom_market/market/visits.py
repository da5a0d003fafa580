"""Draws a step's sessions quickly, from precomputed tables of their outcomes.

That is much faster than simulating each session event by event, as `shop/sessions.py` does.
"""

from __future__ import annotations

from collections.abc import Callable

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
    visitor_class = 2 * is_agent + (draw < _lookup(willing_below, product + n_products * is_agent))

    slot = visitor_class * tables.slots + (for_slot & (tables.slots - 1)).astype(jnp.int32)
    row = 2 * slot + (noise.as_uniform(for_alias) >= _lookup(jnp.asarray(tables.keep), slot))
    outcomes = _lookup(jnp.asarray(tables.outcomes), row)
    return Traffic(*_add_to(jnp.zeros((n_products, 4), jnp.float32), product, outcomes).T)


def _pick_product(popularity: jax.Array, draw: jax.Array) -> jax.Array:
    edges = jnp.cumsum(popularity)
    # Scaling the draw by the last edge keeps rounding from sending a visit to an unvisited product.
    draw = draw * edges[-1]
    if len(edges) > _FEW_PRODUCTS:
        return jnp.searchsorted(edges[:-1], draw, side="right")
    return sum(((draw >= edges[i]).astype(jnp.int32) for i in range(len(edges) - 1)), jnp.zeros(draw.shape, jnp.int32))


def _on_its_own(compute: Callable[[], jax.Array], index: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """`compute()`, float32 of `shape`, kept apart from the work behind its `index`.

    On a CPU, XLA would fuse the hashing into a gather, where it is not vectorised. It drops an `optimization_barrier`
    before it fuses, but no fusion crosses a branch, so here is one that is always taken.
    """
    if jax.default_backend() != "cpu":
        return compute()
    return jax.lax.cond(index[0, 0] >= 0, compute, lambda: jnp.zeros(shape, jnp.float32))


def _end_to_end(table: jax.Array, index: jax.Array) -> tuple[jax.Array, jax.Array]:
    """All markets' tables (n, rows, ...) as one, and `index` (n, N) into that.

    Left alone, `vmap` would build an index of pairs, which takes longer than the lookups themselves.
    """
    offsets = table.shape[1] * jnp.arange(len(table), dtype=index.dtype)[:, None]
    return table.reshape(-1, *table.shape[2:]), index + offsets


@jax.custom_batching.custom_vmap
def _lookup(table: jax.Array, index: jax.Array) -> jax.Array:
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


@_lookup.def_vmap
def _lookup_in_many(n: int, are_batched: list[bool], table: jax.Array, index: jax.Array) -> tuple[jax.Array, bool]:
    index = jnp.broadcast_to(index, (n, index.shape[-1]))
    if are_batched[0]:
        table, index = _end_to_end(table, index)
    found = _on_its_own(lambda: _lookup(table, index.ravel()), index, (index.size, *table.shape[1:]))
    return found.reshape(*index.shape, *table.shape[1:]), True


@jax.custom_batching.custom_vmap
def _add_to(table: jax.Array, index: jax.Array, values: jax.Array) -> jax.Array:
    return table.at[index].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


@_add_to.def_vmap
def _add_to_many(n: int, are_batched: list[bool], *arrays: jax.Array) -> tuple[jax.Array, bool]:
    tables, index, values = (
        array if is_batched else jnp.broadcast_to(array, (n, *array.shape))
        for array, is_batched in zip(arrays, are_batched, strict=True)
    )
    table, index = _end_to_end(tables, index)
    sums = _on_its_own(lambda: _add_to(table, index.ravel(), values.reshape(index.size, -1)), index, table.shape)
    return sums.reshape(tables.shape), True
