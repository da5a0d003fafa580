"""Defines the neural networks that the learners use for policies and value functions.

In the shapes here, P is the number of products, F the features of each product, and G the features of the shop.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from phantom_market.common.errors import InputError
from phantom_market.common.named import Named, blaming
from phantom_market.lab.learners.chunked_gradients import dense_layers_in_chunks
from phantom_market.lab.learners.spec import PolicySpec
from phantom_market.market.effects import shapes_of
from phantom_market.market.noise import hashed_key
from phantom_market.market.runtime.programs import run_once
from phantom_market.shop.layout import Layout
from phantom_market.shop.policies.shared_network import pooling, shared_network, swiglu

Activation = Callable[[jax.Array], jax.Array]
_HEADS = 2
# A small last layer starts every policy near "keep the prices".
_SMALL = nn.initializers.normal(0.01)


class Attention(nn.Module):
    """Products attend to each other. Nothing marks their places, so any number and order will do."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """(batch, P, width) to the same shape."""
        width = x.shape[-1]
        depth = max(1, width // (2 * _HEADS))
        mixed = nn.Dense(3 * _HEADS * depth)(x).reshape(*x.shape[:2], 3, _HEADS, depth)
        query, key, value = jnp.transpose(mixed, (2, 0, 3, 1, 4))
        weights = jax.nn.softmax(query @ jnp.swapaxes(key, -1, -2) * depth**-0.5)
        gathered = jnp.swapaxes(weights @ value, 1, 2).reshape(*x.shape[:2], -1)
        return x + nn.Dense(width, kernel_init=_SMALL)(gathered)


class ProductNet(nn.Module):
    """One small network that every product runs, on its own features and the shop's."""

    hidden: tuple[int, ...]
    outputs: int
    activation: Activation
    layout: Layout
    attend: bool = False
    pool: bool = False
    layer_norm: bool = False

    @nn.compact
    def __call__(self, products: jax.Array, shop: jax.Array) -> jax.Array:
        """(..., P, F) and (..., G) to (..., P, outputs)."""
        products, mean = pooling(self.layout, products) if self.pool else (products, None)

        def layer(x: jax.Array, width: int, has_bias: bool = True, is_last: bool = False) -> jax.Array:
            return nn.Dense(width, has_bias, kernel_init=_SMALL if is_last else nn.linear.default_kernel_init)(x)

        mix = (lambda x: Attention()(x)) if self.attend else None
        return shared_network(layer, self._finish, (*self.hidden, self.outputs), products, shop, mean, mix)

    def _finish(self, x: jax.Array) -> jax.Array:
        x = self.activation(x)
        return nn.LayerNorm()(x) if self.layer_norm else x


class ShopValue(nn.Module):
    """A value from the mean of the products' features and the shop's."""

    hidden: tuple[int, ...]
    activation: Activation
    layout: Layout

    @nn.compact
    def __call__(self, products: jax.Array, shop: jax.Array) -> jax.Array:
        """(..., P, F) and (..., G) to (..., 1)."""
        products, mean = pooling(self.layout, products)
        x = jnp.concatenate([mean(products), shop], axis=-1)
        for size in self.hidden:
            x = self.activation(nn.Dense(size)(x))
        return nn.Dense(1)(x)


class Network:
    """A Flax module as `init(key, obs)` and `apply(params, obs)` on flat observations, at a precision."""

    def __init__(self, spec: PolicySpec, module: nn.Module, finish: Callable[[jax.Array], jax.Array]) -> None:
        self._spec, self._module, self._finish = spec, module, finish

    def init(self, key: Any, obs: Any) -> Any:
        # Compiled as one program, which is much quicker than one for each initialiser.
        def init(key: jax.Array, obs: jax.Array) -> Any:
            return self._module.init(hashed_key(key), *self._inputs(obs))

        # Our modules are values, equal when their attributes are. One of the user's may hold anything.
        is_ours = not isinstance(self._spec.network, Named)
        return run_once(init, ("init", self._module, self._spec.layout) if is_ours else None)(key, obs)

    def apply(self, params: Any, obs: jax.Array) -> jax.Array:
        return self._finish(apply_module(self._spec, self._module, params, *self._inputs(obs)))

    def _inputs(self, obs: jax.Array) -> tuple[jax.Array, ...]:
        return (obs,) if self._spec.network == "mlp" else self._spec.layout.split(obs)


def apply_module(spec: PolicySpec, module: nn.Module, params: Any, *inputs: jax.Array) -> jax.Array:
    """`module.apply`, at the run's precision and in the way that suits its device."""
    with dense_layers_in_chunks(_matmul_precision(spec.precision)) if spec.has_chunks else contextlib.nullcontext():
        return in_precision(spec.precision, module, params, *inputs)


def in_precision(precision: str, module: nn.Module, params: Any, *inputs: jax.Array) -> jax.Array:
    """Mixed precision: weights and outputs are float32, and what lies between is `precision`."""
    params, inputs = jax.tree.map(lambda x: x.astype(precision), (params, inputs))
    with jax.default_matmul_precision(_matmul_precision(precision)):
        return jnp.asarray(module.apply(params, *inputs), jnp.float32)


def _matmul_precision(precision: str) -> str:
    """Unless told, a GPU multiplies float32 in TF32, and a TPU in bfloat16."""
    return "highest" if precision == "float32" else "default"


def _activation(spec: PolicySpec) -> Activation:
    return swiglu if spec.activation == "swiglu" else getattr(nn, spec.activation)


def product_module(spec: PolicySpec, hidden: tuple[int, ...], outputs: int, **ours: Any) -> nn.Module:
    """(..., P, F) and (..., G) to (..., P, outputs). `ours` are attributes that only `ProductNet` has."""
    activation = _activation(spec)
    if isinstance(spec.network, Named):
        return cast(nn.Module, spec.network.target(hidden=hidden, outputs=outputs, activation=activation))
    return ProductNet(hidden, outputs, activation, spec.layout, attend=spec.network == "attention", **ours)


def check_network(spec: PolicySpec) -> None:
    """Traces a user's network, so that one of the wrong shape is refused before any work begins."""
    if not isinstance(network := getattr(spec, "network", None), Named):
        return
    rule = "It must map products (..., P, F) and shop (..., G) to (..., P, outputs), with no state but its params."
    for leading in ((), (4,), (5, 4)):
        inputs = spec.layout.split(np.zeros((*leading, spec.layout.size(spec.n_products)), np.float32))
        with blaming(f"The network {network}", rule):
            module = product_module(spec, spec.hidden, 2)
            result, variables = jax.eval_shape(module.init_with_output, jax.random.PRNGKey(0), *inputs)
            jax.eval_shape(module.apply, {"params": variables["params"]}, *inputs)
        if getattr(result, "shape", None) != (wanted := (*leading, spec.n_products, 2)):
            raise InputError(f"The network {network} gave {shapes_of(result)} where {wanted} was expected. {rule}")


def action_network(spec: PolicySpec, outputs: int) -> Network:
    """Returns the run's `--network`, which maps observations (..., size) to (..., action_size, outputs).

    The result has the methods `init(key, obs)` and `apply(params, obs)`.
    """
    if spec.network == "mlp":
        actions = spec.settings.action_size(spec.n_products)
        module = _brax_mlp((*spec.hidden, outputs * actions), _activation(spec))
        return Network(spec, module, lambda y: jnp.swapaxes(y.reshape(*y.shape[:-1], outputs, actions), -1, -2))
    module = product_module(spec, spec.hidden, outputs, pool=True)
    return Network(spec, module, lambda y: y.mean(axis=-2, keepdims=True) if spec.settings.action == "uniform" else y)


def value_network(spec: PolicySpec) -> Network:
    """Observations (..., size) to values (...)."""
    activation = _activation(spec)
    is_flat = spec.network == "mlp"
    module = (
        _brax_mlp((*spec.value_hidden, 1), activation)
        if is_flat
        else ShopValue(spec.value_hidden, activation, spec.layout)
    )
    return Network(spec, module, lambda y: y[..., 0])


def _brax_mlp(sizes: tuple[int, ...], activation: Activation) -> nn.Module:
    from phantom_market.market.envs import shim  # noqa: F401  # isort: skip  (Brax is slow to load, and only mlp needs it.)
    from brax.training.networks import MLP

    return MLP(layer_sizes=sizes, activation=activation)
