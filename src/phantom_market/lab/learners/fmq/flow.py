"""Defines the flow map policy of FMQ (flow map Q-guidance) and its offline losses.

A flow map carries noise, at time 0, to an action, at time 1. The functions here work with any velocity field `u(a, r,
t)`, which gives the average velocity from time r to time t for states that are already bound. Actions have the shape
(rows, P) for P products, and times have the shape (rows, 1).
"""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

Velocity = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]


def jump(u: Velocity, a: jax.Array, r: jax.Array, t: jax.Array) -> jax.Array:
    return a + (t - r) * u(a, r, t)


def finish(u: Velocity, a: jax.Array, r: jax.Array | float, clip: float) -> jax.Array:
    """The action that the point `a` at time `r` flows to. From noise at time 0, the one-step action."""
    ones = jnp.ones_like(a[..., :1])
    return jnp.clip(jump(u, a, r * ones, ones), -clip, clip)


def noised(key: jax.Array, action: jax.Array, r: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The point at time `r` on the line from fresh noise to `action`, and that line's velocity."""
    noise = jax.random.normal(key, action.shape)
    return (1 - r) * noise + r * action, action - noise


def diagonal_loss(u: Velocity, action: jax.Array, key: jax.Array) -> jax.Array:
    time_key, noise_key = jax.random.split(key)
    r = jax.random.uniform(time_key, (len(action), 1))
    point, velocity = noised(noise_key, action, r)
    return jnp.mean((u(point, r, r) - velocity) ** 2)


def curriculum(key: jax.Array, rows: int, k: jax.Array | int, warmup: int, end: int) -> tuple[jax.Array, jax.Array]:
    """Times r <= t at update `k`: equal during the warm-up, and two ordered uniform draws from `end` on."""
    progress = jnp.clip((k - warmup) / max(end - warmup, 1), 0.0, 1.0)
    first, second = jax.random.uniform(key, (2, rows, 1))
    middle, half_gap = (first + second) / 2, progress * jnp.abs(first - second) / 2
    return middle - half_gap, middle + half_gap


def eulerian_residual(
    u: Velocity, a: jax.Array, v: jax.Array, r: jax.Array, t: jax.Array, split: jax.Array
) -> jax.Array:
    average, change = jax.jvp(u, (a, r, t), (v, jnp.ones_like(r), jnp.zeros_like(t)))
    return average - stop_gradient(v + (t - r) * change)  # Plus, because the derivative is in the start time.


def lagrangian_residual(
    u: Velocity, a: jax.Array, v: jax.Array, r: jax.Array, t: jax.Array, split: jax.Array
) -> jax.Array:
    landing, speed = jax.jvp(lambda end: jump(u, a, r, end), (t,), (jnp.ones_like(t),))
    return speed - stop_gradient(u(landing, t, t))  # The diagonal teaches, so long jumps get a signal.


def progressive_residual(
    u: Velocity, a: jax.Array, v: jax.Array, r: jax.Array, t: jax.Array, split: jax.Array
) -> jax.Array:
    between = r + split * (t - r)
    first = u(a, r, between)
    second = u(a + (between - r) * first, between, t)
    return u(a, r, t) - stop_gradient(split * first + (1 - split) * second)


RESIDUALS = {"mf": eulerian_residual, "lsd": lagrangian_residual, "psd": progressive_residual}


def distillation_loss(
    u: Velocity, action: jax.Array, key: jax.Array, variant: str, k: jax.Array | int, warmup: int, end: int
) -> jax.Array:
    """Returns the self-distillation loss, which is 0 until the warm-up is over."""
    time_key, noise_key, split_key = jax.random.split(key, 3)
    r, t = curriculum(time_key, len(action), k, warmup, end)
    point, velocity = noised(noise_key, action, r)
    residual = RESIDUALS[variant](u, point, velocity, r, t, jax.random.uniform(split_key, r.shape))
    return jnp.where(k > warmup, jnp.mean(residual**2), 0.0)
