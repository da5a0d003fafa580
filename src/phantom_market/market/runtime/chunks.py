"""Runs one compiled program over many rows, a chunk at a time and on all of a CPU's cores."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from phantom_market.common.console import duration
from phantom_market.common.progress import activity
from phantom_market.market.runtime.compiling import thread_count
from phantom_market.market.runtime.programs import in_32_bits


def in_chunks(compute: Callable[[NDArray], Any], n: int, size: int, doing: str = "Working") -> Any:
    """`compute(rows)` over `range(n)`, always `size` rows at a time, as NumPy: one compilation, flat memory.

    XLA would run kernels as small as ours on one core, so on a CPU each core takes chunks of its own.
    """

    def rows(start: int) -> NDArray:
        return np.arange(start, start + size) % n

    @in_32_bits  # Each thread has its own setting.
    def chunk(start: int) -> Any:
        return jax.device_get(compute(rows(start)))

    pool = ThreadPoolExecutor(thread_count() if jax.default_backend() == "cpu" else 1)
    with activity(f"{doing}: compiling") as work:
        try:
            # The call returns once the program is compiled. In this thread, a signal can interrupt that.
            first, began, work.text = compute(rows(0)), time.monotonic(), doing
            futures = [pool.submit(jax.device_get, first), *(pool.submit(chunk, at) for at in range(size, n, size))]
            parts = []
            for done, future in enumerate(futures, 1):
                parts.append(future.result())
                left = (time.monotonic() - began) * (len(futures) / done - 1)
                work.text = f"{doing}: {done / len(futures):.0%}, {duration(left)} left"
        finally:
            pool.shutdown(cancel_futures=True)
    return jax.tree.map(lambda *pieces: np.concatenate(pieces)[:n], *parts)
