"""Holds the baselines that follow a rule.

`static` never changes a price, and `informed` knows the market, so they give a low and a high score to compare with.
`markup`, `surge` and `linear` are rules of the kind that shops use today. `climb` and `pace` are in `shop/policies/`,
since a shop can run them without JAX, and are only wrapped here.
"""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from phantom_market.common.arrays import Array
from phantom_market.lab.policies.base import Policy, View
from phantom_market.shop.actions import action_towards
from phantom_market.shop.knowledge import Traffic
from phantom_market.shop.observation import signals
from phantom_market.shop.policies.climbing import Climbing
from phantom_market.shop.policies.pacing import Pacing
from phantom_market.shop.settings import Settings


def walk_to(settings: Settings, view: View, target: jax.Array) -> jax.Array:
    """The action that moves prices as far towards `target` (P,) as one step may."""
    return action_towards(settings, target / view.prices, view.obs)


class Static(Policy):
    """Keeps the starting prices, and after a history goes back to them."""

    needs_clicks: ClassVar[bool] = False

    def start(self, settings: Settings, view: View) -> jax.Array:
        return view.prices

    def act(self, settings: Settings, memory: Any, view: View, key: jax.Array) -> tuple[jax.Array, Any]:
        factors = memory / view.prices if settings.history else jnp.ones_like(view.prices)
        return action_towards(settings, factors, view.obs), memory


class Markup(Policy):
    """Keeps the starting ratio of each price to its cost. A product that costs nothing keeps its price."""

    needs_clicks: ClassVar[bool] = False

    def start(self, settings: Settings, view: View) -> tuple[jax.Array, jax.Array]:
        return view.prices, view.catalogue.unit_cost

    def act(self, settings: Settings, memory: Any, view: View, key: jax.Array) -> tuple[jax.Array, Any]:
        prices, cost = memory
        rise = jnp.where(cost > 0, view.catalogue.unit_cost / jnp.where(cost > 0, cost, 1.0), 1.0)
        return walk_to(settings, view, prices * rise), memory


class Informed(Policy):
    """Knows the market, and walks to the oracle's prices at rest. Among several sellers, it plays its best reply."""

    knows_oracle: ClassVar[bool] = True
    needs_clicks: ClassVar[bool] = False

    def act(self, settings: Settings, memory: Any, view: View, key: jax.Array) -> tuple[jax.Array, Any]:
        return walk_to(settings, view, memory), memory


def _fade(sums: Traffic, traffic: Traffic, memory: float) -> Traffic:
    return Traffic(*(memory * old + new for old, new in zip(sums, traffic, strict=True)))


class Surge(Policy):
    """Raises a product's price by a fifth when its demand signal is high, and cuts it by a tenth when low.

    The signal is weight per visit, from 0 (nobody willing) to 1 (all willing), over a fading window.
    `pooling` mixes in the whole shop's signal.
    """

    high: float = 0.8
    low: float = 0.15
    memory: float = 0.65
    pooling: float = 0.25

    def start(self, settings: Settings, view: View) -> Traffic:
        return view.traffic

    def act(self, settings: Settings, memory: Traffic, view: View, key: jax.Array) -> tuple[jax.Array, Traffic]:
        sums = _fade(memory, view.traffic, self.memory)
        own, shop = (signals(settings, part, 1.0).interest for part in (sums, jax.tree.map(jnp.sum, sums)))
        signal = own + self.pooling * (shop - own)
        factors = jnp.where(signal > self.high, 1.2, jnp.where(signal < self.low, 0.9, 1.0))
        return action_towards(settings, jnp.where(sums.visits > 0, factors, 1.0), view.obs), sums


class _Regression(NamedTuple):
    """Fading sums over each product's visits, each (P,). x is the price over `price_low`, and y the demand signal."""

    n: jax.Array
    x: jax.Array
    y: jax.Array
    xx: jax.Array
    xy: jax.Array


class Linear(Policy):
    """Fits each product's demand as a line in its price, and moves to the best price on that line.

    Until prices have varied, the slope leans on a prior elasticity, worth `prior_visits` visits.
    Below `least_demand` the price just falls. `pace` is the share of the way that one step goes.
    """

    memory: float = 0.92
    prior_elasticity: float = 1.5
    prior_visits: float = 3.0
    least_demand: float = 0.15
    pace: float = 0.5

    def start(self, settings: Settings, view: View) -> _Regression:
        return _Regression(*[jnp.zeros_like(view.prices)] * 5)

    def act(self, settings: Settings, memory: _Regression, view: View, key: jax.Array) -> tuple[jax.Array, _Regression]:
        visits, unit = view.traffic.visits, view.catalogue.price_low
        x, y = view.prices / unit, signals(settings, view.traffic, 1e-6).interest
        sums = _Regression(
            *(
                self.memory * old + visits * new
                for old, new in zip(memory, (jnp.ones_like(x), x, y, x * x, x * y), strict=True)
            )
        )
        n = jnp.maximum(sums.n, 1e-6)
        mean_x, mean_y = jnp.where(sums.n > 0, sums.x / n, x), sums.y / n
        prior_slope, prior_weight = -self.prior_elasticity * 0.4 / mean_x, self.prior_visits * mean_x**2
        slope = (sums.xy - n * mean_x * mean_y + prior_weight * prior_slope) / (
            sums.xx - sums.n * mean_x**2 + prior_weight
        )
        choke = mean_x - jnp.maximum(mean_y, 0) / jnp.minimum(slope, 0.05 * prior_slope)
        best = jnp.where(mean_y < self.least_demand, 0.5 * view.prices, 0.5 * (view.catalogue.unit_cost + choke * unit))
        factors = (best / view.prices) ** self.pace
        return action_towards(settings, jnp.where(sums.n > 0, factors, 1.0), view.obs), sums


class Climb(Climbing, Policy):  # type: ignore[misc]  # Flax makes it frozen.
    needs_clicks: ClassVar[bool] = False
    observation_version: ClassVar[int | None] = 2

    def start(self, settings: Settings, view: View) -> Array:
        return np.int32(0)

    def act(self, settings: Settings, memory: Array, view: View, key: Array) -> tuple[Array, Array]:
        return action_towards(settings, self.factors(view.obs, memory), view.obs), memory + 1


class Pace(Pacing, Climb):  # type: ignore[misc]  # Flax makes it frozen.
    observation_version: ClassVar[int | None] = 3
