"""Holds the two rules that repricing tools offer: match the lowest price, and undercut it down to a floor.

Both go by the lowest of the competitors' prices in the last step, and keep their prices where they saw none.
"""

from __future__ import annotations

from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from phantom_market.lab.policies.base import Policy, View
from phantom_market.lab.policies.baselines.rules import walk_to
from phantom_market.shop.settings import Settings


class Undercut(Policy):
    """Charges the share `cut` less than the lowest competitor, but keeps at least `least_markup` on its cost."""

    needs_clicks: ClassVar[bool] = False
    cut: float = 0.01
    least_markup: float = 0.1

    def act(self, settings: Settings, memory: Any, view: View, key: jax.Array) -> tuple[jax.Array, Any]:
        is_seen, floor = view.lowest_price > 0, (1 + self.least_markup) * view.catalogue.unit_cost
        target = jnp.maximum((1 - self.cut) * jnp.where(is_seen, view.lowest_price, 1.0), floor)
        return walk_to(settings, view, jnp.where(is_seen, target, view.prices)), memory


class Match(Undercut):
    """Charges what the lowest competitor did, up or down, but never less than its cost."""

    cut: float = 0.0
    least_markup: float = 0.0
