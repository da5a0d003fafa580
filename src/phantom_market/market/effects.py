"""A market's parts, applied in turn. Without parts, each function here traces nothing.

What a part returns is checked while it is traced, which costs nothing once compiled.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from phantom_market.core.errors import InputError
from phantom_market.core.named import blaming
from phantom_market.market import noise
from phantom_market.market.params import Market
from phantom_market.market.parts import BUILT_IN
from phantom_market.market.parts.base import Crowd, Part, overrides
from phantom_market.shop.knowledge import Traffic

# One state for each of a market's parts.
States = tuple[Any, ...]

_PURE = "It must be a pure JAX function, with the arguments that phantom_market.Part gives it."


def call(part: Part, method: str, *arguments: Any, like: Any = ...) -> Any:
    """The part's `method`. Its result must have the structure and shapes of `like`, and takes its types."""
    what = f"{type(part).__name__}.{method}"
    with blaming(what, _PURE):
        result = getattr(part, method)(*arguments)
    if like is ... or part in BUILT_IN:
        return result
    if isinstance(like, tuple) and type(result) is tuple and hasattr(like, "_fields") and len(result) == len(like):
        result = type(like)(*result)
    if shapes_of(result) != shapes_of(like):
        raise InputError(f"{what} returned {shapes_of(result)}, but it must return {shapes_of(like)}. Mend its shapes.")
    for new, old in zip(jax.tree.leaves(result), jax.tree.leaves(like), strict=True):
        if jnp.issubdtype(jnp.result_type(new), jnp.floating) > jnp.issubdtype(jnp.result_type(old), jnp.floating):
            raise InputError(f"{what} returned floats where the state began with whole numbers. Begin with floats.")
    return jax.tree.map(lambda new, old: jnp.asarray(new, jnp.result_type(old)), result, like)


def shapes_of(tree: Any) -> str:
    """A pytree with its leaves as their shapes, for a message."""
    return str(jax.tree.map(lambda leaf: f"array{np.shape(leaf)}", tree)).replace("'", "")


def _keys(market: Market, key: jax.Array, purpose: str) -> list[jax.Array]:
    return [noise.named_key(key, f"{type(part).__name__}.{purpose}") for part in market.parts]


def rest_states(market: Market, prices: jax.Array) -> States:
    return tuple(call(part, "rest", market, prices) for part in market.parts)


def first_prices(market: Market, prices: jax.Array) -> jax.Array:
    for part in market.parts:
        prices = jnp.clip(call(part, "first_prices", market, prices, like=prices), market.price_low, market.price_high)
    return prices


def start_states(market: Market, prices: jax.Array, key: jax.Array) -> States:
    keys = _keys(market, key, "start")
    states = [call(part, "start", market, prices, key) for part, key in zip(market.parts, keys, strict=True)]
    # A Python number would change its type in the first step, and so compile the step twice.
    return tuple(jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), states))


def today(market: Market, states: States) -> Market:
    for part, state in zip(market.parts, states, strict=True):
        if overrides(part, "today"):
            changed = call(part, "today", market, state)
            if type(changed) is not type(market):
                raise InputError(
                    f"{type(part).__name__}.today must return market.replace(...), but gave {type(changed)}."
                )
            with blaming(f"{type(part).__name__}.today", "Each field must keep its shape."):
                market = changed if part in BUILT_IN else changed.canonical()
    return market


def crowd(market: Market, states: States, usual: Crowd) -> Crowd:
    for part, state in zip(market.parts, states, strict=True):
        if overrides(part, "crowd"):
            usual = call(part, "crowd", market, state, usual, like=usual)
    return usual


def is_counted(market: Market) -> Any:
    """Whether visits are counts rather than exactly `n_sessions`: a bool if the parts settle it, or else an array."""
    if any(overrides(part, "crowd") and part not in BUILT_IN for part in market.parts):
        return True
    return market.traffic > 0 if hasattr(market, "traffic") else False


def recorded(market: Market, states: States, traffic: Traffic, key: jax.Array) -> Traffic:
    for part, state, part_key in zip(market.parts, states, _keys(market, key, "recorded"), strict=True):
        traffic = call(part, "recorded", market, state, traffic, part_key, like=traffic)
    return traffic


def next_states(market: Market, states: States, prices: jax.Array, traffic: Traffic, key: jax.Array) -> States:
    return tuple(
        call(part, "advance", market, state, prices, traffic, part_key, like=state)
        for part, state, part_key in zip(market.parts, states, _keys(market, key, "advance"), strict=True)
    )
