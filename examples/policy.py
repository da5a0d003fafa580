"""This example defines a policy with memory, which cuts a price until it sells and then holds a target sales rate.

phantom evaluate examples.policy:SellThrough --against baseline:surge
phantom benchmark --tiers surge,examples.policy:SellThrough
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

import phantom_market as pm


class Memory(NamedTuple):
    """Each product's visits and units, as exponentially decaying sums, and the number of steps so far."""

    visits: jax.Array
    units: jax.Array
    steps: jax.Array


class SellThrough(pm.Policy):
    """`target` is in units per visit. JAX traces the attributes, so changing them needs no new compilation."""

    target: float = 0.06
    fading: float = 0.6

    def start(self, settings: pm.Settings, view: pm.View) -> Memory:
        return Memory(jnp.zeros_like(view.prices), jnp.zeros_like(view.prices), jnp.zeros(()))

    def act(self, settings: pm.Settings, memory: Memory, view: pm.View, key: jax.Array) -> tuple[jax.Array, Memory]:
        visits = self.fading * memory.visits + view.traffic.visits
        units = self.fading * memory.units + view.traffic.units
        surplus = (units - self.target * visits) / (self.target * visits + 0.5)
        stride = 0.2 / (1 + memory.steps / 8)  # Bold at first, and calmer as the price settles.
        factors = jnp.exp(stride * jnp.clip(surplus, -1.0, 1.0))
        return pm.action_towards(settings, factors, view.obs), Memory(visits, units, memory.steps + 1)
