"""Draws the control group at random, stratified by category and by past profit."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

# A trial needs so many units, and so many in each group.
LEAST_UNITS, LEAST_IN_GROUP = 8, 2
_DRAWS, _KEPT = 100, 20


def control_size(n_units: int, share: float) -> int:
    return int(n_units * share + 0.5)


def are_enough(n_units: int, share: float) -> bool:
    held = control_size(n_units, share)
    return n_units >= LEAST_UNITS and min(held, n_units - held) >= LEAST_IN_GROUP


def fewest_units(share: float) -> int:
    least = max(LEAST_UNITS, int((LEAST_IN_GROUP - 0.5) / min(share, 1 - share)) - 1)
    return next(n for n in range(least, least + 4) if are_enough(n, share))


def draw_control(profit: NDArray, kind: NDArray, share: float, rng: np.random.Generator) -> NDArray:
    """bool (U,): the units to hold out, given each one's past `profit` and its `kind`, such as its category.

    Units are ranked by kind and by profit, and cut into strata, each of which gives one unit to the smaller group. Of
    many such draws, one is taken at random from the fifth whose control group comes nearest to `share` of the profit.
    """
    n_units, held = len(profit), control_size(len(profit), share)
    order = np.lexsort((rng.random(n_units), profit, kind))
    edges = np.linspace(0, n_units, min(held, n_units - held) + 1).round().astype(int)
    draws = np.zeros((_DRAWS, n_units), bool)
    np.put_along_axis(draws, order[rng.integers(edges[:-1], edges[1:], (_DRAWS, len(edges) - 1))], True, axis=1)
    draws ^= held > n_units - held
    size = np.abs(profit)
    nearest = np.argsort(np.abs(draws @ size - share * size.sum()), kind="stable")
    return draws[nearest[rng.integers(_KEPT)]]
