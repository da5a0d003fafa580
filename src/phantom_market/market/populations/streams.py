"""Provides the streams of random numbers from which a population is drawn.

Markets are drawn in order, so a larger sample begins with the same markets as a smaller one.
"""

from __future__ import annotations

import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

SPLITS = ("train", "validation", "heldout")
TEST_MARKETS = 512


class Streams(NamedTuple):
    """No two splits share a stream, and only `train` depends on the seed."""

    split: str
    seed: int

    def numbered(self, *numbers: int) -> np.random.Generator:
        return np.random.default_rng([SPLITS.index(self.split), self.seed if self.split == "train" else 0, *numbers])

    def of(self, name: str, *numbers: int) -> np.random.Generator:
        """A stream that only `name` draws from."""
        return self.numbered(3, zlib.crc32(name.encode()), *numbers)


def between(ends: tuple[Any, Any], draw: NDArray, log: bool = False) -> NDArray:
    """Uniform, or log-uniform, from `draw` between 0 and 1."""
    return ends[0] * (ends[1] / ends[0]) ** draw if log else ends[0] + (ends[1] - ends[0]) * draw


def whole_between(ends: tuple[float, float], draw: NDArray) -> NDArray:
    return np.floor(between((ends[0], ends[1] + 1), draw))
