"""The fast path: a step's sessions, drawn from the outcome tables instead of walked."""

from __future__ import annotations

import jax
import jax.numpy as jnp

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
    for_product, for_class, for_slot, for_alias = (_random_bits(key, settings.n_sessions, i) for i in range(4))

    product = _pick_product(market.popularity, _uniform(for_product))
    # One number settles both actor and willingness: agents lie below `share`, the willing first.
    draw = _uniform(for_class)
    is_agent = (draw < share).astype(jnp.int32)
    willing_below = jnp.concatenate([share + (1 - share) * willing.person, share * willing.agent])
    visitor_class = 2 * is_agent + (draw < _lookup(willing_below, product + n_products * is_agent))

    slot = visitor_class * tables.slots + (for_slot & (tables.slots - 1)).astype(jnp.int32)
    row = 2 * slot + (_uniform(for_alias) >= _lookup(jnp.asarray(tables.keep), slot))
    outcomes = _lookup(jnp.asarray(tables.outcomes), row)
    totals = jnp.zeros((n_products, 4), jnp.float32).at[product].add(outcomes, mode="promise_in_bounds")
    return Traffic(*totals.T)


def _pick_product(popularity: jax.Array, draw: jax.Array) -> jax.Array:
    edges = jnp.cumsum(popularity)
    # Scaling the draw by the last edge keeps rounding from sending a visit to an unvisited product.
    draw = draw * edges[-1]
    if len(edges) > _FEW_PRODUCTS:
        return jnp.searchsorted(edges[:-1], draw, side="right")
    return sum(((draw >= edges[i]).astype(jnp.int32) for i in range(len(edges) - 1)), jnp.zeros(draw.shape, jnp.int32))


def _lookup(table: jax.Array, index: jax.Array) -> jax.Array:
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _random_bits(key: jax.Array, n: int, stream: int) -> jax.Array:
    """uint32 (n,): a counter hashed with both words of a fresh key.

    Threefry for every visit would double the cost of a step. Keys still come from `jax.random`.
    """
    words = jax.random.key_data(key)
    counter = jnp.arange(stream * n, (stream + 1) * n, dtype=jnp.uint32)
    return _mix(_mix(counter + words[0]) ^ words[1])


def _mix(x: jax.Array) -> jax.Array:
    """A bijective xorshift-multiply mixer, in which each input bit flips half of the output bits."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x21F0AAAD)
    x = (x ^ (x >> 15)) * jnp.uint32(0x735A2D97)
    return x ^ (x >> 15)


def _uniform(bits: jax.Array) -> jax.Array:
    """float32, strictly between 0 and 1."""
    return ((bits >> 9).astype(jnp.float32) + 0.5) * 2.0**-23
