"""Runs the neural network whose weights all products share, in NumPy or JAX.

Flax is used only to create the weights.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.arrays import Array, namespace
from phantom_market.shop.layout import Layout


class Layer(Protocol):
    """The next dense layer, on (rows, inputs). The last one starts small."""

    def __call__(self, x: Array, width: int, has_bias: bool = True, is_last: bool = False) -> Array: ...


def shared_network(
    layer: Layer,
    finish: Callable[[Array], Array],
    sizes: tuple[int, ...],
    products: Array,
    shop: Array,
    mean: Callable[[Array], Array] | None,
    mix: Callable[[Array], Array] | None = None,
) -> Array:
    """(..., P, F) and (..., G) to (..., P, sizes[-1]). `mean` pools over products, and `mix` mixes them."""
    n_products = products.shape[-2]

    def each(x: Array, width: int) -> Array:
        return layer(x.reshape(-1, x.shape[-1]), width).reshape(-1, n_products, width)

    # The shop's part of a layer is computed once, not once for each product.
    x = finish(each(products, sizes[0]) + layer(shop.reshape(-1, shop.shape[-1]), sizes[0], has_bias=False)[:, None])
    x = mix(x) if mix else x
    for width in sizes[1:-1]:
        own = each(x, width)
        x = finish(own + layer(mean(x), width, has_bias=False)[:, None] if mean else own)
    return layer(x.reshape(-1, x.shape[-1]), sizes[-1], is_last=True).reshape(*products.shape[:-1], sizes[-1])


def pooling(layout: Layout, products: Array) -> tuple[Array, Callable[[Array], Array]]:
    """The features that a network reads, and the mean over products. Importance only weighs that mean."""
    if (importance := layout.importance(products)) is None:
        return products, lambda x: x.mean(axis=-2)
    weights = (importance / namespace(importance).maximum(importance.sum(axis=-1, keepdims=True), 1e-6))[..., None]
    return products[..., 1:], lambda x: (x * weights.reshape(*x.shape[:-1], 1)).sum(axis=-2)


def pooled_statistics(layout: Layout, mean: Array, std: Array, n_products: int) -> tuple[Array, Array]:
    """Running statistics (size,) with all products' pooled, laid out for `n_products`."""
    xp, (product_mean, shop_mean), (product_std, shop_std) = namespace(mean, std), layout.split(mean), layout.split(std)
    pooled_std = xp.sqrt(xp.mean(product_std**2, axis=0) + product_mean.var(axis=0))
    return (
        xp.concatenate([xp.tile(product_mean.mean(axis=0), n_products), shop_mean]),
        xp.concatenate([xp.tile(pooled_std, n_products), shop_std]),
    )


def normalised(layout: Layout, mean: Array, std: Array, obs: Array) -> Array:
    """Importance is left alone: it is a weight, which must stay 0 for an unvisited product."""
    if layout.importance(obs) is None:
        return (obs - mean) / std
    index = np.arange(obs.shape[-1])
    is_weight = (index % len(layout.product_features) == 0) & (index < len(index) - len(layout.shop_features))
    return namespace(obs, mean).where(is_weight, obs, (obs - mean) / std)


def with_numpy(weights: Mapping[str, Any], activation: str, layout: Layout, obs: NDArray) -> NDArray:
    """The outputs (..., P, outputs) of stored `weights`, without JAX."""
    layers = [weights["params"][f"Dense_{index}"] for index in range(len(weights["params"]))]
    queue = iter(layers)

    def layer(x: NDArray, width: int, has_bias: bool = True, is_last: bool = False) -> NDArray:
        found = next(queue)
        return x @ found["kernel"] + found.get("bias", 0)

    products, shop = layout.split(obs)
    products, mean = pooling(layout, products)
    sizes = tuple(len(found["bias"]) for found in layers if "bias" in found)
    return shared_network(layer, _ACTIVATIONS[activation], sizes, products, shop, mean)


def swiglu(x: Array) -> Array:
    """One half of a layer's outputs, gated by the other. Pricing multiplies much, as a gradient by its evidence."""
    half = (x.shape[-1] + 1) // 2
    return x[..., :half] * _swish(x[..., -half:])


def _swish(x: Array) -> Array:
    return 0.5 * x * (1 + namespace(x).tanh(0.5 * x))


_ACTIVATIONS: dict[str, Callable[[NDArray], NDArray]] = {
    "relu": lambda x: np.maximum(x, 0),
    "swish": _swish,
    "swiglu": swiglu,
    "tanh": np.tanh,
    "gelu": lambda x: 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
}
