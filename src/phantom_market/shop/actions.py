"""Converts between a policy's actions and the factors that multiply prices, in NumPy or JAX.

There are three action modes: `continuous`, `levels` and `uniform`.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.arrays import Array, namespace
from phantom_market.shop.settings import Settings

# A level that lands on a bound is legal, whichever way float32 rounds.
_ROUNDING = 2e-6


def level_factors(settings: Settings) -> NDArray:
    """float32 (levels,)."""
    return np.linspace(settings.action_scale_low, settings.action_scale_high, settings.action_levels).astype(np.float32)


def action_range(settings: Settings) -> tuple[int, int]:
    """Actions beyond these are clipped."""
    return (0, settings.action_levels - 1) if settings.is_discrete else (-1, 1)


def price_factors(settings: Settings, action: Array) -> Array:
    """What prices are multiplied by: (P,), or a shape that broadcasts to it for `uniform`."""
    xp = namespace(*action if isinstance(action, list | tuple) else [action])
    action = xp.asarray(action)
    if settings.is_discrete:
        level = xp.clip(xp.round(action).astype(np.int32), 0, settings.action_levels - 1)
        return xp.asarray(level_factors(settings))[level]
    action = xp.clip(action.astype(np.float32), -1.0, 1.0)
    return 1 + action * xp.where(action > 0, settings.action_scale_high - 1, 1 - settings.action_scale_low)


def action_towards(settings: Settings, factors: Array, obs: Array) -> Array:
    """The legal action that comes nearest to multiplying prices by `factors` (P,)."""
    xp = namespace(factors, obs)
    if not settings.is_discrete:
        reach = xp.where(factors > 1, settings.action_scale_high - 1, 1 - settings.action_scale_low)
        return xp.clip((factors - 1) / xp.maximum(reach, 1e-9), -1.0, 1.0)
    wanted = xp.log(factors)
    if settings.action == "uniform":
        wanted = wanted.mean(keepdims=True)
    distance = xp.abs(wanted[:, None] - np.log(level_factors(settings)))
    return xp.where(action_mask(settings, obs), distance, np.inf).argmin(axis=-1)


def action_mask(settings: Settings, obs: Array) -> Array:
    """bool (..., action_size, levels): the legal levels, from raw observations (..., size)."""
    factors = level_factors(settings)
    below, above = (room[..., None] + _ROUNDING for room in settings.layout.room_to_bounds(obs))
    legal = (np.log(factors) >= -below) & (np.log(factors) <= above)
    if settings.action == "uniform":
        legal = legal.any(axis=-2, keepdims=True)
    return legal | (np.arange(len(factors)) == np.abs(factors - 1).argmin())


def best_legal(settings: Settings, values: Array, obs: Array) -> Array:
    """The legal level of highest value. In a tie, as in a state never visited, the smallest move."""
    nudge = 1e-6 * np.abs(level_factors(settings) - 1)
    return namespace(values, obs).where(action_mask(settings, obs), values - nudge, -np.inf).argmax(axis=-1)
