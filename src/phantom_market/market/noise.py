"""Random numbers from a counter hashed with a `jax.random` key. Threefry for each would double the cost of a step."""

from __future__ import annotations

import zlib

import numpy as np

from phantom_market.core.arrays import Array

# Room for one stream's numbers.
_STREAM = 2**20


def bits(key: Array, n: int, first: int = 0) -> Array:
    """uint32 (n,): the counters from `first`, hashed with both words of a fresh key."""
    import jax

    words = jax.random.key_data(key)
    return _mix(_mix(jax.numpy.arange(first, first + n, dtype=np.uint32) + words[0]) ^ words[1])


def _mix(x: Array) -> Array:
    """A bijective xorshift-multiply mixer, in which each input bit flips half of the output bits."""
    x = (x ^ (x >> 16)) * np.uint32(0x21F0AAAD)
    x = (x ^ (x >> 15)) * np.uint32(0x735A2D97)
    return x ^ (x >> 15)


def as_uniform(random_bits: Array) -> Array:
    """float32, strictly between 0 and 1."""
    return ((random_bits >> 9).astype(np.float32) + 0.5) * 2.0**-23


def named_key(key: Array, name: str) -> Array:
    """A key of its own for `name`, so that one user more of `key` changes no other's numbers."""
    return bits(key, 2, zlib.crc32(name.encode()) >> 2 | 2**30)


def uniform(key: Array, n: int | None = None, stream: int = 0) -> Array:
    """(n,), or a scalar. Draws from one key are independent if their streams differ."""
    drawn = as_uniform(bits(key, n or 1, stream * _STREAM))
    return drawn if n else drawn[0]


def as_normal(draw: Array) -> Array:
    import jax

    return 2**0.5 * jax.lax.erf_inv(2 * draw - 1)


def normal(key: Array, n: int | None = None, stream: int = 0) -> Array:
    return as_normal(uniform(key, n, stream))
