"""Provides the scales and paths for the SVG charts on the pages of `recommend` and `review`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def scale(low: float, high: float, start: float, end: float) -> Callable[[Any], NDArray]:
    def placed(values: Any) -> NDArray:
        share = (np.asarray(values, float) - low) / (high - low) if high > low else 0.5 + 0 * np.asarray(values, float)
        return np.round(start + share.clip(0, 1) * (end - start))

    return placed


def path_of(form: str, *columns: NDArray) -> str:
    points = np.column_stack(columns)
    return "".join(form % tuple(point) for point in points[~np.isnan(points).any(axis=1)].tolist())
