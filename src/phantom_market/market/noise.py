"""Makes fast random numbers by hashing a counter with a `jax.random` key.

Using JAX's default generator, Threefry, for every number would double the cost of a step.
"""

from __future__ import annotations

import functools
import math
import zlib
from typing import Any

import numpy as np

from phantom_market.common.arrays import Array, mixed_bits, namespace

# Room for one stream's numbers.
_STREAM = 2**20


def bits(key: Array, n: int, first: int = 0) -> Array:
    """uint32 (n,): the counters from `first`, hashed with both words of a fresh key."""
    import jax

    words = jax.random.key_data(key)
    return mixed_bits(mixed_bits(jax.numpy.arange(first, first + n, dtype=np.uint32) + words[0]) ^ words[1])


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
    """The normal quantile, by Wichura's AS 241 for single precision. XLA's `erf_inv` is not vectorised on a CPU."""
    xp, off = namespace(draw), draw - 0.5
    near, far = 0.180625 - off**2, xp.sqrt(-xp.log(xp.minimum(draw, 1 - draw))) - 1.6

    def ratio(x: Array, above: tuple[float, ...], below: tuple[float, ...]) -> Array:
        top, bottom = (functools.reduce(lambda total, term: total * x + term, terms) for terms in (above, below))
        return top / bottom

    centre = ratio(
        near, (59.10937472, 159.29113202, 50.434271938, 3.3871327179), (67.1875636, 78.757757664, 17.895169469, 1)
    )
    tail = ratio(far, (0.17023821103, 1.3067284816, 2.75681539, 1.4234372777), (0.12021132975, 0.7370016425, 1))
    return xp.where(near >= 0, off * centre, xp.where(off < 0, -tail, tail))


def normal(key: Array, n: int | None = None, stream: int = 0) -> Array:
    return as_normal(uniform(key, n, stream))


def split(key: Array, n: int = 2) -> Array:
    """uint32 (n, 2): fresh keys. One `jax.random.split` is a loop of ten kernels for XLA to compile."""
    return bits(key, 2 * n).reshape(n, 2)


def hashed_key(words: Array) -> Array:
    """A key for `jax.random` whose draws come from this hash, from the two `words` of a plain one."""
    import jax

    return jax.random.wrap_key_data(jax.random.key_data(words), impl=_generator())


@functools.cache
def _generator() -> Any:
    import jax
    from jax.extend.random import define_prng_impl

    def random_bits(words: Array, width: int, shape: tuple[int, ...]) -> Array:
        drawn = bits(words, math.prod(shape) * (1 + (width > 32)))
        return (drawn.view(np.uint64) if width > 32 else drawn.astype(f"uint{width}")).reshape(shape)

    # Each use of a key counts from a place of its own.
    return define_prng_impl(
        key_shape=(2,),
        seed=lambda seed: mixed_bits(seed.astype(np.uint32) + np.array([1, 2**31], np.uint32)),
        split=jax.jit(
            lambda words, shape: bits(words, 2 * math.prod(shape), 2**30).reshape(*shape, 2), static_argnums=1
        ),
        random_bits=random_bits,
        fold_in=jax.jit(lambda words, data: bits(words ^ mixed_bits(data.astype(np.uint32)), 2, 2**31 - 2)),
        name="phantom",
        tag="phantom",
    )
