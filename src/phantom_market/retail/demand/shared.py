"""The values that all series share: a level of demand for each period, and the substitution within each category."""

from __future__ import annotations

import dataclasses

import numpy as np
from numpy.typing import NDArray

from phantom_market.retail.demand import levels
from phantom_market.retail.demand.linear import Linear
from phantom_market.retail.demand.panel import Block, Panel


@dataclasses.dataclass(frozen=True)
class Shared:
    """Lays out G values: T for the level, and then the substitution in each category.

    The first are the periods' own levels, or with a `basis` (periods, T) the weights of its columns.
    kernels: (kinds, T, T), of their prior. column: int (S,), the value that is each series' substitution.
    """

    basis: NDArray | None
    kernels: NDArray
    column: NDArray

    @classmethod
    def of(cls, panel: Panel) -> Shared:
        assert panel.clock
        basis, kernels = levels.shared_basis(panel.clock, len(panel.series))
        # Categories without rivals need no value each, so they share one that nothing moves.
        categories = np.unique(np.where(panel.has_rivals, panel.category, -1), return_inverse=True)[1]
        return cls(basis, kernels, kernels.shape[1] + categories)

    @property
    def n_levels(self) -> int:
        return self.kernels.shape[1]

    @property
    def size(self) -> int:
        return int(self.column.max()) + 1

    def by_period(self, values: NDArray) -> NDArray:
        return values[: self.n_levels] if self.basis is None else self.basis @ values[: self.n_levels]

    def terms(self, panel: Panel, parts: list[Linear]) -> tuple[NDArray, NDArray, NDArray]:
        """The coupling (S, D, G) of the series' parameters with these values, their information (G, G) and score."""
        n, couplings = self.n_levels, []
        information, score = np.zeros((self.size, self.size)), np.zeros(self.size)
        for block, part in zip(panel.blocks, parts, strict=True):
            table = self._coupling(panel, block, part)
            crossed = (self.column[block.series] == np.arange(n, self.size)[:, None]) @ table[-2]
            information[:n, :n] += self._level_information(panel, block, part)
            information[n:] += crossed
            information[:n, n:] += crossed[:, :n].T
            score += table[-1].sum(axis=0)
            couplings.append(table[:-2].transpose(1, 0, 2))
        return np.concatenate(couplings), information, score

    def _coupling(self, panel: Panel, block: Block, part: Linear) -> NDArray:
        """(D + 2, series, G): the weighted products of a block's columns with those of the shared values."""
        assert part.weighted is not None
        if self.basis is None:
            table = levels.by_period(block, panel.period[block.rows], self.size, part.weighted)
        else:
            table = levels.by_period(block, panel.period[block.rows], len(self.basis), part.weighted) @ self.basis
            table = np.pad(table, ((0, 0), (0, 0), (0, self.size - self.n_levels)))
        table[:, np.arange(len(block.starts)), self.column[block.series]] = part.gram[:, :, -2].T
        return table

    def _level_information(self, panel: Panel, block: Block, part: Linear) -> NDArray:
        assert part.drift
        if self.basis is None:
            return part.drift.information(block, panel.period[block.rows], self.n_levels)
        columns = self.basis[panel.period[block.rows]].T
        return (part.drift.weights * (columns - part.drift.smooth(columns))) @ columns.T

    def own_levels(self, panel: Panel, parts: list[Linear], own_step: NDArray, shared_step: NDArray) -> NDArray:
        """(n,): what is left for the series' own levels, once their parameters and these values have taken a step."""
        steps, found = np.column_stack([own_step, shared_step[self.column]]).T, []
        for block, part in zip(panel.blocks, parts, strict=True):
            assert part.drift and part.columns is not None
            left = part.columns[-1] - (part.columns[:-1] * block.spread(steps[:, block.series])).sum(axis=0)
            found.append(part.drift.smooth((left - self.by_period(shared_step)[panel.period[block.rows]])[None])[0])
        return np.concatenate(found)
