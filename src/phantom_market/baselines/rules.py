"""The floor, the ceiling, and the rules that shops run today."""

from __future__ import annotations

from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from phantom_market.market.actions import action_towards
from phantom_market.market.settings import Settings
from phantom_market.policy import Policy, View


def walk_to(settings: Settings, view: View, target: jax.Array) -> jax.Array:
    """The action that moves prices as far towards `target` (P,) as one step may."""
    return action_towards(settings, target / view.prices, view.obs)


class Static(Policy):
    """Keeps the starting prices."""

    def act(self, settings: Settings, memory: Any, view: View, key: jax.Array) -> tuple[jax.Array, Any]:
        return action_towards(settings, jnp.ones_like(view.prices), view.obs), memory


class Informed(Policy):
    """Knows the market, and walks to the oracle's prices."""

    knows_oracle: ClassVar[bool] = True

    def act(self, settings: Settings, memory: Any, view: View, key: jax.Array) -> tuple[jax.Array, Any]:
        return walk_to(settings, view, memory), memory
