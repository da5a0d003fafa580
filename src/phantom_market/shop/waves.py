"""Random waves by which a policy times its price tests, in NumPy or JAX.

A policy has no memory or randomness of its own. Each cycle of a wave goes up first or down first by the toss of a coin,
which depends on the shop's seed. So every test is balanced, and no two shops or products test in step for long.
"""

from __future__ import annotations

import numpy as np

from phantom_market.common.arrays import Array, mixed_bits, namespace

SHOP_PERIODS, PRODUCT_PERIODS = (4, 8, 20), (2, 8)


def waves(seed: Array, clock: Array, whose: Array, periods: tuple[int, ...]) -> list[Array]:
    """For each period, the wave's height in the last step and its change in the coming one, each of shape (N,).

    seed, clock: uint32 (1,). whose: uint32 (N,), a number for each wave that is to be independent of the others.
    """
    xp, found = namespace(seed, clock), []
    for period in periods:
        stream = mixed_bits(mixed_bits(seed + np.uint32(period)) ^ whose)
        time = clock + stream % np.uint32(period)
        last, coming = (_height(xp, stream, time + np.uint32(ahead), period) for ahead in (0, 1))
        found += [last, (coming - last) * np.float32(0.5 / np.sin(np.pi / period))]
    return found


def _height(xp: Array, stream: Array, time: Array, period: int) -> Array:
    cycle, place = xp.divmod(time, np.uint32(period))
    sign = 1 - 2 * (mixed_bits(stream + cycle) >> 31).astype(np.float32)
    return sign * xp.asarray(np.sin(2 * np.pi * (np.arange(period) + 0.5) / period), np.float32)[place]
