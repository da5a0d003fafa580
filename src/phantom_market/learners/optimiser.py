"""Adam with a clip, taking its learning rate as an argument so that its state is the same under any settings."""

from __future__ import annotations

from typing import Any

import jax
import optax

_ADAM = optax.scale_by_adam()


def adam_state(weights: Any) -> optax.OptState:
    return _ADAM.init(weights)


def adam_step(weights: Any, state: Any, gradients: Any, rate: jax.Array | float, max_norm: float) -> tuple[Any, Any]:
    if max_norm:
        gradients, _ = optax.clip_by_global_norm(max_norm).update(gradients, optax.EmptyState())
    direction, state = _ADAM.update(gradients, state)
    return jax.tree.map(lambda weight, move: weight - rate * move, weights, direction), state
