"""Provides the Adam and Muon optimisers, with gradient clipping.

The learning rate is an argument of each step, so an optimiser's state does not depend on it.
"""

from __future__ import annotations

from typing import Any

import jax
import optax

_ADAM = optax.scale_by_adam()


def optimiser(name: str) -> optax.GradientTransformation:
    """The direction of each step, of about the size of Adam's. Muon orthogonalises each matrix's step."""
    if name == "adam":
        return _ADAM
    return optax.chain(optax.contrib.muon(1.0, beta=0.9, consistent_rms=0.2), optax.scale(-1.0))


def adam_state(weights: Any) -> optax.OptState:
    return _ADAM.init(weights)


def adam_step(weights: Any, state: Any, gradients: Any, rate: jax.Array | float, max_norm: float) -> tuple[Any, Any]:
    return descend(_ADAM, weights, state, gradients, rate, max_norm)


def descend(
    way: optax.GradientTransformation, weights: Any, state: Any, gradients: Any, rate: Any, max_norm: float
) -> tuple[Any, Any]:
    """The weights and the optimiser's state after one step."""
    if max_norm:
        gradients, _ = optax.clip_by_global_norm(max_norm).update(gradients, optax.EmptyState())
    direction, state = way.update(gradients, state, weights)
    return jax.tree.map(lambda weight, move: weight - rate * move, weights, direction), state
