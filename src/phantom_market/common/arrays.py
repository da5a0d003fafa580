"""These helpers let one piece of code run on both NumPy and JAX arrays."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Any

import numpy as np

# An array of either library.
Array = Any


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


def mixed_bits(x: Array) -> Array:
    """A bijective xorshift-multiply mixer of uint32, in which each input bit flips half of the output bits."""
    x = (x ^ (x >> 16)) * np.uint32(0x21F0AAAD)
    x = (x ^ (x >> 15)) * np.uint32(0x735A2D97)
    return x ^ (x >> 15)
