"""Uses the two critics of FMQ (flow map Q-guidance) to steer the policy towards better actions.

It holds the temporal-difference target, the trust region of the online phase, and the searches that choose an action. A
`Critics` function maps actions (rows, P) to both critics' values (2, rows), for states that are already bound.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from phantom_market.lab.learners.fmq.flow import Velocity, finish, noised
from phantom_market.lab.learners.replay import td_targets

Critics = Callable[[jax.Array], jax.Array]


class TrustRegion(NamedTuple):
    """`beta` is 0 for a radius that does not adapt."""

    eta: float
    beta: float = 0.3
    normalize_grad: bool = True
    grad_at_online: bool = False
    clip: float = 1.0


def twin_targets(reward: jax.Array, terminated: jax.Array, next_values: jax.Array, discounting: float) -> jax.Array:
    """(rows, parts), from the target critics' `next_values` (2, rows, parts).

    A value is the mean of its parts. The critic with the lower value gives all parts of a row.
    """
    totals = next_values.mean(axis=-1, keepdims=True)
    return td_targets(
        reward, terminated, jnp.where(totals[0] <= totals[1], next_values[0], next_values[1]), discounting
    )


def unit_rows(gradient: jax.Array) -> jax.Array:
    return gradient / (jnp.linalg.norm(gradient, axis=-1, keepdims=True) + 1e-8)


def adaptive_radius(eta: float, beta: float, values: jax.Array) -> jax.Array:
    """(rows,): smaller where the critics' `values` (2, rows) disagree more than they do on average."""
    doubt = jnp.abs(values[0] - values[1]) / 2
    return eta / (1 + beta * doubt / (doubt.mean() + 1e-8))


def trust_region_target(
    live: Velocity, anchor: Velocity, critics: Critics, point: jax.Array, r: jax.Array, region: TrustRegion
) -> tuple[jax.Array, jax.Array]:
    """The velocity (rows, P) that the actor should have from `point` at time `r` to time 1, and each row's radius."""
    velocity = anchor(point, r, jnp.ones_like(r))
    anchored = jnp.clip(point + (1 - r) * velocity, -region.clip, region.clip)
    at = finish(live, point, r, region.clip) if region.grad_at_online else anchored
    gradient = jax.grad(lambda action: critics(action)[0].sum())(stop_gradient(at))
    radius = adaptive_radius(region.eta, region.beta, critics(anchored))
    direction = unit_rows(gradient) if region.normalize_grad else gradient
    return stop_gradient((velocity + radius[:, None] * direction, radius))


def trust_region_loss(
    live: Velocity, anchor: Velocity, critics: Critics, action: jax.Array, key: jax.Array, region: TrustRegion
) -> tuple[jax.Array, jax.Array]:
    """The loss, and the mean radius."""
    time_key, noise_key = jax.random.split(key)
    r = jax.random.uniform(time_key, (len(action), 1))
    point, _ = noised(noise_key, action, r)
    target, radius = trust_region_target(live, anchor, critics, point, r, region)
    return jnp.mean((live(point, r, jnp.ones_like(r)) - target) ** 2), radius.mean()


def best_of(u: Velocity, critics: Critics, noises: jax.Array, clip: float) -> jax.Array:
    """(P,): for one state, the best of the one-step actions from `noises` (N, P)."""
    return _best(critics, finish(u, noises, 0.0, clip))


def beam_search(
    u: Velocity, critics: Critics, noises: jax.Array, branch_noises: jax.Array, snr: float, eta: float, clip: float
) -> jax.Array:
    """(P,): for one state, from `noises` (M, P) and `branch_noises` (rounds, M, B, P)."""
    beam, time = finish(u, noises, 0.0, clip), snr / (1 + snr)
    for noise in branch_noises:
        branches = (time * beam[:, None] + (1 - time) * noise).reshape(-1, beam.shape[-1])
        completed = finish(u, branches, time, clip)
        beam = completed[jax.lax.top_k(critics(completed).min(axis=0), len(beam))[1]]
        gradient = jax.grad(lambda actions: critics(actions).min(axis=0).sum())(beam)
        beam = jnp.clip(beam + eta * unit_rows(gradient), -clip, clip)
    return _best(critics, beam)


def _best(critics: Critics, actions: jax.Array) -> jax.Array:
    return actions[critics(actions).min(axis=0).argmax()]
