"""The three action modes: from an action to price factors, and back."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from phantom_market.shop.settings import Settings

# A level that lands on a bound is legal, whichever way float32 rounds.
_ROUNDING = 2e-6


def level_factors(settings: Settings) -> NDArray:
    """float32 (levels,)."""
    return np.linspace(settings.action_scale_low, settings.action_scale_high, settings.action_levels).astype(np.float32)


def action_range(settings: Settings) -> tuple[int, int]:
    """Actions beyond these are clipped."""
    return (0, settings.action_levels - 1) if settings.is_discrete else (-1, 1)


def price_factors(settings: Settings, action: jax.Array) -> jax.Array:
    """What prices are multiplied by: (P,), or a shape that broadcasts to it for `uniform`."""
    action = jnp.asarray(action)
    if settings.is_discrete:
        level = jnp.clip(jnp.round(action).astype(jnp.int32), 0, settings.action_levels - 1)
        return jnp.asarray(level_factors(settings))[level]
    action = jnp.clip(action.astype(jnp.float32), -1.0, 1.0)
    return 1 + action * jnp.where(action > 0, settings.action_scale_high - 1, 1 - settings.action_scale_low)


def action_towards(settings: Settings, factors: jax.Array, obs: jax.Array) -> jax.Array:
    """The legal action that comes nearest to multiplying prices by `factors` (P,)."""
    if not settings.is_discrete:
        reach = jnp.where(factors > 1, settings.action_scale_high - 1, 1 - settings.action_scale_low)
        return jnp.clip((factors - 1) / jnp.maximum(reach, 1e-9), -1.0, 1.0)
    wanted = jnp.log(factors)
    if settings.action == "uniform":
        wanted = wanted.mean(keepdims=True)
    distance = jnp.abs(wanted[:, None] - np.log(level_factors(settings)))
    return jnp.where(action_mask(settings, obs), distance, jnp.inf).argmin(axis=-1)


def action_mask(settings: Settings, obs: jax.Array) -> jax.Array:
    """bool (..., action_size, levels): the legal levels, from raw observations (..., size)."""
    factors = level_factors(settings)
    below, above = (room[..., None] + _ROUNDING for room in settings.layout.room_to_bounds(obs))
    legal = (np.log(factors) >= -below) & (np.log(factors) <= above)
    if settings.action == "uniform":
        legal = legal.any(axis=-2, keepdims=True)
    return legal | (np.arange(len(factors)) == np.abs(factors - 1).argmin())
