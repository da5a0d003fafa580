"""Solves for the values that all series share, in each iteration of the demand fit.

They are a level of demand for each period, and the substitution within each category.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.demand import MOST_SUBSTITUTION
from phantom_market.retail.demand import levels
from phantom_market.retail.demand.levels import Drift
from phantom_market.retail.demand.panel import Block, Panel

_SUBSTITUTION_SD = 0.4


class Levels(Protocol):
    """The part of a `Fit` that the shared values bear on."""

    shared_level: NDArray
    shared_noise: float
    own_level: NDArray
    substitution: NDArray
    covariance: NDArray


class Linear(NamedTuple):
    """A block's part of one round's linear problem. Its columns are the D parameters, substitution, and the response.

    gram: (series, D + 2, D + 2), their weighted products. columns, weighted: (D + 2, rows), kept only with a clock.
    noise: (3, series), sums for the dispersion. drifting: (2, series), those for the own levels' size.
    """

    gram: NDArray
    noise: NDArray
    drifting: NDArray
    drift: Drift | None = None
    columns: NDArray | None = None
    weighted: NDArray | None = None


class Shared:
    """Its values are T for the level, and then the substitution in each of C categories.

    The first are the periods' own levels, or with a `basis` (periods, T) the weights of its columns.
    """

    def __init__(self, panel: Panel) -> None:
        assert panel.clock
        self.panel, self.n_periods = panel, len(panel.clock.periods)
        self.basis, self.kernels = levels.shared_basis(panel.clock, len(panel.series))
        self.n_levels = n = self.kernels.shape[1]
        # Categories without rivals need no value each, so they share one that nothing moves.
        self.column = n + np.unique(np.where(panel.has_rivals, panel.category, -1), return_inverse=True)[1]
        self.values = np.zeros(self.column.max() + 1)
        self.last_step, self.sizes = 0 * self.values, np.full(len(self.kernels), 0.01)
        self.covariance = np.zeros(0)

    def _coupling(self, block: Block, part: Linear) -> NDArray:
        """(D + 2, series, T + C): the weighted products of a block's columns with those of the shared values."""
        assert part.weighted is not None
        period, n_categories = self.panel.period[block.rows], len(self.values) - self.n_levels
        if self.basis is None:
            table = levels.by_period(block, period, len(self.values), part.weighted)
        else:
            table = levels.by_period(block, period, self.n_periods, part.weighted) @ self.basis
            table = np.pad(table, ((0, 0), (0, 0), (0, n_categories)))
        table[:, np.arange(len(block.starts)), self.column[block.series]] = part.gram[:, :, -2].T
        return table

    def _by_period(self, values: NDArray) -> NDArray:
        return values[: self.n_levels] if self.basis is None else self.basis @ values[: self.n_levels]

    def _level_information(self, block: Block, drift: Drift) -> NDArray:
        period = self.panel.period[block.rows]
        if self.basis is None:
            return drift.information(block, period, self.n_periods)
        columns = self.basis[period].T
        return (drift.weights * (columns - drift.smooth(columns))) @ columns.T

    def _add_own_terms(
        self, block: Block, part: Linear, table: NDArray, information: NDArray, evidence: NDArray
    ) -> None:
        """Adds what a block says of the shared values, if its series' parameters are held."""
        assert part.drift
        n = self.n_levels
        information[:n, :n] += self._level_information(block, part.drift)
        crossed = (self.column[block.series] == np.arange(n, len(self.values))[:, None]) @ table[-2]
        information[n:] += crossed
        information[:n, n:] += crossed[:, :n].T
        evidence += table[-1].sum(axis=0)

    def terms(self, parts: list[Linear]) -> tuple[NDArray, NDArray, NDArray]:
        """The coupling (S, D, G) of the series' parameters with the shared values, and those values' information
        (G, G) and score (G,)."""
        size, couplings = len(self.values), []
        information, evidence = np.zeros((size, size)), np.zeros(size)
        for block, part in zip(self.panel.blocks, parts, strict=True):
            table = self._coupling(block, part)
            self._add_own_terms(block, part, table, information, evidence)
            couplings.append(table[:-2].transpose(1, 0, 2))
        return np.concatenate(couplings), information, evidence

    def move_to(self, fit: Levels, values: NDArray, pace: float) -> None:
        # A period far from its forecast makes the linear problem ask for far too long a step.
        self.last_step = (values - self.values).clip(-2.0, 2.0)
        self.values = self.values + pace * self.last_step
        fit.shared_level, fit.substitution = self._by_period(self.values), self.values[self.column]

    def step(
        self, fit: Levels, parts: list[Linear], inverse: NDArray, gradient: NDArray, pace: float, toll: float
    ) -> NDArray:
        """Moves the shared values. Returns what a whole step takes from each series' `gradient`."""
        n, size = self.n_levels, len(self.values)
        information, evidence = np.zeros((size, size)), np.zeros(size)
        roots = np.linalg.cholesky(inverse)
        for block, part in zip(self.panel.blocks, parts, strict=True):
            table = self._coupling(block, part)
            own = table[:-2].transpose(1, 0, 2)
            whitened = (roots[block.series].transpose(0, 2, 1) @ own).reshape(-1, size)
            information -= whitened.T @ whitened
            self._add_own_terms(block, part, table, information, evidence)
            evidence -= np.einsum("si,sig->g", (inverse[block.series] @ gradient[block.series, :, None])[..., 0], own)
        fixed = np.full(size - n, _SUBSTITUTION_SD**2)
        mean, self.covariance, self.sizes = levels.shared_posterior(
            self.kernels, self.sizes, fixed, information, evidence + information @ self.values, toll
        )
        is_level = np.arange(size) < n
        mean = levels.held_within(
            mean, self.covariance, np.where(is_level, -np.inf, 0.0), np.where(is_level, np.inf, MOST_SUBSTITUTION)
        )
        self.move_to(fit, mean, pace)
        fit.shared_noise = float(np.sqrt(self.sizes[0]))
        pull = [
            block.total(part.weighted[:-2] * self._by_period(self.last_step)[self.panel.period[block.rows]]).T  # type: ignore[index]
            + part.gram[:, :-2, -2] * self.last_step[self.column[block.series], None]
            for block, part in zip(self.panel.blocks, parts, strict=True)
        ]
        return np.concatenate(pull)

    @property
    def has_settled(self) -> bool:
        return bool(np.abs(self.last_step[self.n_levels :]).mean() < 3e-3)

    def move_levels(self, fit: Levels, parts: list[Linear], step: NDArray, pace: float) -> None:
        """Gives the series' own levels what is left, after their parameters and the shared values have moved."""
        steps = np.column_stack([step, self.last_step[self.column]]).T
        for block, part in zip(self.panel.blocks, parts, strict=True):
            assert part.drift and part.columns is not None
            left = part.columns[-1] - (part.columns[:-1] * block.spread(steps[:, block.series])).sum(axis=0)
            level = part.drift.smooth((left - self._by_period(self.last_step)[self.panel.period[block.rows]])[None])[0]
            fit.own_level[block.rows] += pace * (level - fit.own_level[block.rows]).clip(-1.5, 1.5)

    def widen(self, fit: Levels, parts: list[Linear]) -> None:
        """Adds the shared values' uncertainty to each series' covariance."""
        for block, part in zip(self.panel.blocks, parts, strict=True):
            follows = -fit.covariance[block.series, :-1, :-1] @ self._coupling(block, part)[:-2].transpose(1, 0, 2)
            itself = self.column[block.series, None, None] == np.arange(len(self.values))
            follows = np.concatenate([follows, itself], axis=1)
            spread = (follows.reshape(-1, len(self.values)) @ self.covariance).reshape(follows.shape)
            fit.covariance[block.series] += spread @ follows.transpose(0, 2, 1)
