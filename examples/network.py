"""This example defines a network of gated layers, in which each product also sees the maximum over all products.

phantom train --network examples.network:Gated --hidden 32,32 --tag gated
phantom evaluate runs/gated.pkl --network examples.network:Gated
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import linen as nn


class Gated(nn.Module):
    """The learner sets the attributes from `--hidden`, the outputs that it needs per product, and `--activation`."""

    hidden: tuple[int, ...]
    outputs: int
    activation: Callable[[jax.Array], jax.Array]

    @nn.compact
    def __call__(self, products: jax.Array, shop: jax.Array) -> jax.Array:
        """Maps P products' features (..., P, F) and the shop's features (..., G) to (..., P, outputs)."""
        x, context = products, shop[..., None, :]
        for width in self.hidden:
            value, gate = jnp.split(nn.Dense(2 * width)(x) + nn.Dense(2 * width)(context), 2, axis=-1)
            x = self.activation(value) * nn.sigmoid(gate)
            context = x.max(axis=-2, keepdims=True)
        # A small last layer starts the policy near "keep the prices".
        return nn.Dense(self.outputs, kernel_init=nn.initializers.normal(0.01))(x)
