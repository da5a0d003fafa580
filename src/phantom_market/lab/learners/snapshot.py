"""Defines `Snapshot`, the state that a learner reports after each epoch.

A snapshot's weights stay on the device until something reads them.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from phantom_market.common.arrays import Array, namespace
from phantom_market.market.runtime.programs import GradientFreeJit


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """A learner between two epochs, in built-in types and NumPy arrays.

    params: what acting needs. state: the rest that going on needs, such as the optimiser's moments.
    cursors: each device's place in its part of the population. seen: bool (n_markets,).
    """

    step: int
    params: dict[str, Any]
    state: dict[str, Any] = dataclasses.field(default_factory=dict)
    cursors: Sequence[int] = ()
    seen: NDArray | None = None
    diagnostics: dict[str, float] = dataclasses.field(default_factory=dict)

    def __getattribute__(self, name: str) -> Any:
        value = object.__getattribute__(self, name)
        return value.on_host if isinstance(value, Replicas) else value

    def is_finite(self) -> bool:
        """Whether it has no NaN and no infinity, on any of this host's devices."""
        return all(self._replicas(name).is_finite for name in ("params", "state")) and all(
            np.isfinite(value).all() for value in self.diagnostics.values()
        )

    def checksums(self) -> NDArray:
        """uint32 (devices,): equal where this host's devices have the same `params`."""
        return self._replicas("params").checksums

    def at(self, cursors: Sequence[int], seen: NDArray) -> Snapshot:
        """With another place in the population. `dataclasses.replace` would fetch the weights."""
        moved = copy.copy(self)
        vars(moved).update(cursors=cursors, seen=seen)
        return moved

    def _replicas(self, name: str) -> Replicas:
        if isinstance(found := vars(self)[name], Replicas):
            return found
        return replicas_of(jax.tree.map(lambda leaf: np.asarray(leaf)[None], found))[0]


@dataclasses.dataclass(frozen=True)
class Replicas:
    """Copies of a tree whose leaves have a leading axis of devices, with what can be said without fetching them."""

    copies: Any
    is_finite: bool
    checksums: NDArray

    @functools.cached_property
    def on_host(self) -> Any:
        """The first device's copy, as NumPy arrays."""
        return jax.tree.map(lambda replicas: np.array(replicas[0]), jax.device_get(self.copies))


def replicas_of(*trees: Any) -> list[Replicas]:
    """The learner's next epoch overwrites its own arrays, so these are copied where they are."""
    is_on_device = all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees))
    copies, checks = _copy_and_check_on_device(trees) if is_on_device else _copy_and_check(jax.device_get(trees))
    return [
        Replicas(tree, bool(is_finite.all()), checksums)
        for tree, (is_finite, checksums) in zip(copies, jax.device_get(checks), strict=True)
    ]


def _copy_and_check(trees: tuple[Any, ...]) -> tuple[Any, Any]:
    return jax.tree.map(lambda leaf: namespace(leaf).copy(leaf), trees), [_check(tree) for tree in trees]


def _check(tree: Any) -> tuple[Array, Array]:
    """For each device, whether its numbers are all finite, and a checksum that any change in one of them alters."""
    if not (leaves := jax.tree.leaves(tree)):
        return np.ones(1, bool), np.zeros(1, np.uint32)
    xp = namespace(*leaves)
    numbers = xp.concatenate([leaf.reshape(len(leaf), -1).astype(np.float32) for leaf in leaves], axis=1)
    odd = 2 * xp.arange(numbers.shape[1], dtype=np.uint32) + 1
    return xp.isfinite(numbers).all(axis=1), (numbers.view(np.uint32) * odd).sum(axis=1, dtype=np.uint32)


_copy_and_check_on_device = GradientFreeJit(_copy_and_check)
