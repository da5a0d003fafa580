"""These helpers let one piece of code run on both NumPy and JAX arrays."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar, cast

import numpy as np

# An array of either library.
Array = Any
Function = TypeVar("Function", bound=Callable[..., Any])


def namespace(*arrays: Array) -> ModuleType:
    """`jax.numpy` if any of `arrays` is JAX's, and otherwise `numpy`."""
    found = (array.__array_namespace__() for array in arrays if hasattr(array, "__array_namespace__"))
    return next((module for module in found if module is not np), np)


def erfc(x: Array) -> Array:
    return importlib.import_module("scipy.special" if namespace(x) is np else "jax.lax").erfc(x)


def log1p(x: Array) -> Array:
    """log(1 + x), in JAX to five figures. XLA's own is not vectorised on a CPU, nor is anything fused with it."""
    if (xp := namespace(x)) is np:
        return np.log1p(x)
    return xp.where(abs(x) < 0.02, x * (1 - x * (1 / 2 - x / 3)), xp.log(1 + x))


def sigmoid(x: Array) -> Array:
    """By way of tanh, which neither overflows nor loses its gradient to NaN."""
    return 0.5 + 0.5 * namespace(x).tanh(0.5 * x)


def in_32_bits(function: Function) -> Function:
    """Runs `function` as if `jax_enable_x64` were off, on arguments narrowed to match: the market is float32."""

    @functools.wraps(function)
    def narrowed(*arguments: Any, **named: Any) -> Any:
        import jax

        if not jax.config.values["jax_enable_x64"]:
            return function(*arguments, **named)
        arguments, named = jax.tree.map(_narrow, (arguments, named))
        with jax.enable_x64(False):
            return function(*arguments, **named)

    return cast(Function, narrowed)


def _narrow(leaf: Any) -> Any:
    kind = str(getattr(leaf, "dtype", ""))
    return leaf.astype(kind.replace("64", "32")) if kind in ("float64", "int64") else leaf
