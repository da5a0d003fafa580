"""Provides the streams of random numbers from which a population is drawn.

Markets are drawn in order, so a larger sample begins with the same markets as a smaller one.
"""

from __future__ import annotations

import dataclasses
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

SPLITS = ("train", "validation", "heldout")
TEST_MARKETS = 512
# Until its end, a run is scored on only the first so many markets of each split.
QUICK_MARKETS = 128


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


@dataclasses.dataclass(frozen=True)
class Draws:
    """Random numbers for the wide population and those built on it.

    Each is (n, 1), or (n, P) for `each` product, from a stream of its own.
    """

    streams: Streams
    attempt: int
    n: int
    n_products: int
    ranges: Mapping[str, tuple[float, float]]
    pins: Mapping[str, Any]

    def uniform(self, name: str, each: bool = False) -> NDArray:
        return self.streams.of(f"wide {name}", self.attempt).random((self.n, self.n_products if each else 1))

    def normal(self, name: str, each: bool = False) -> NDArray:
        return self.streams.of(f"wide {name}", self.attempt).standard_normal((self.n, self.n_products if each else 1))

    def ranged(self, name: str, log: bool = False) -> NDArray:
        return between(self.ranges[name], self.uniform(name), log)

    def spread(self, name: str, each: bool = True) -> NDArray:
        """A log-normal factor, whose sd the range `name` gives."""
        return np.exp(self.ranged(name) * self.normal(f"{name} factor", each))

    def pinned(self, name: str, drawn: Any) -> NDArray:
        return np.asarray(self.pins.get(name, drawn))
