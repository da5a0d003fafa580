"""Computes the exact posterior of a Gaussian hierarchical model of series, products and categories.

Each node's D values are its parent's plus a deviation of its own, so a series is pooled with its product, and a product
with its category. The likelihood also couples those values to G global values.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse


class Evidence(NamedTuple):
    """A log likelihood of `score @ x - x @ information @ x / 2 - x @ coupling @ g` for each of N nodes.

    information: (N, D, D). coupling: (N, D, G). score: (N, D).
    """

    information: NDArray
    coupling: NDArray
    score: NDArray

    def given(self, values: NDArray) -> Evidence:
        """With the global values held at `values` (G,)."""
        return Evidence(self.information, self.coupling[..., :0], self.score - self.coupling @ values)


class Level(NamedTuple):
    """parent: int (N,), all 0 at the top, whose parent's values are 0. variance: (N, D), of the deviations."""

    parent: NDArray
    variance: NDArray


class _Conditional(NamedTuple):
    """A level's posterior, given its parents' values and the global ones."""

    level: Level
    covariance: NDArray
    mean: NDArray
    by_globals: NDArray

    @property
    def by_parent(self) -> NDArray:
        return self.covariance / self.level.variance[:, None, :]


class Hierarchy:
    """`levels` start with the series. information (G, G) and score (G,) are what they add to the global values' own."""

    def __init__(self, evidence: Evidence, levels: Sequence[Level]) -> None:
        width, size = evidence.coupling.shape[1:]
        self.information, self.score = np.zeros((size, size)), np.zeros(size)
        self._conditionals: list[_Conditional] = []
        for level in levels:
            covariance = np.linalg.inv(evidence.information + np.eye(width) / level.variance[:, None, :])
            mean, by_globals = (covariance @ evidence.score[..., None])[..., 0], covariance @ evidence.coupling
            flat = evidence.coupling.reshape(mean.size, size).T
            self.information -= flat @ by_globals.reshape(mean.size, size)
            self.score -= flat @ mean.ravel()
            self._conditionals.append(_Conditional(level, covariance, mean, by_globals))
            firmness = 1 / level.variance[..., None]
            passed_on = firmness * (covariance @ evidence.information), firmness * by_globals, firmness[..., 0] * mean
            evidence = Evidence(*(sum_by(level.parent, part) for part in passed_on))

    def values(self, global_values: NDArray, rng: np.random.Generator | None = None) -> NDArray:
        """(S, D, n): the series' means for each column of `global_values` (G, n), or with `rng` a draw for each."""
        values = np.zeros((1, self._conditionals[0].mean.shape[1], global_values.shape[1]))
        for one in reversed(self._conditionals):
            values = one.by_parent @ values[one.level.parent] + one.mean[..., None]
            values -= (one.by_globals.reshape(one.mean.size, -1) @ global_values).reshape(values.shape)
            if rng is not None:
                symmetric = (one.covariance + one.covariance.transpose(0, 2, 1)) / 2
                values += np.linalg.cholesky(symmetric) @ paired_normals(rng, values.shape)
        return values

    def deviations(self) -> list[tuple[NDArray, NDArray]]:
        """For each level, two sums (D,) for MacKay's fixed point: the squared deviations over their prior variances,
        and how many of them the data determines. There must be no global values."""
        width, found = self._conditionals[0].mean.shape[1], []
        mean, covariance = np.zeros((1, width, 1)), np.zeros((1, width, width))
        for one in reversed(self._conditionals):
            above, doubt, pull = mean[one.level.parent], covariance[one.level.parent], one.by_parent
            mean = pull @ above + one.mean[..., None]
            covariance = one.covariance + pull @ doubt @ pull.transpose(0, 2, 1)
            apart = pull - np.eye(width)
            left = np.einsum("nii->ni", one.covariance) + np.sum((apart @ doubt) * apart, axis=2)
            squares = (mean - above)[..., 0] ** 2 / one.level.variance
            found.append((squares.sum(axis=0), (1 - left / one.level.variance).sum(axis=0)))
        return found[::-1]


def sum_by(group: NDArray, values: NDArray) -> NDArray:
    """(N, ...) to (groups, ...)."""
    each = np.arange(len(group) + 1)
    members = sparse.csc_array((np.ones(len(group)), group, each), (group.max() + 1, len(group)))
    return (members @ values.reshape(len(group), values[0].size)).reshape(members.shape[0], *values.shape[1:])


def paired_normals(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray:
    """Standard normal draws in opposite pairs along the last axis, so that their mean is exactly 0."""
    half = rng.standard_normal((*shape[:-1], shape[-1] // 2, 1))
    return np.concatenate([half, -half], axis=-1).reshape(shape)
