"""The Q-table's layout: a row for each combination of binned features, and a column for each price level."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from phantom_market.common.arrays import Array, namespace
from phantom_market.lab.learners.spec import PolicySpec
from phantom_market.lab.options.config import Config


class _Binned(NamedTuple):
    """A feature of each product or of the shop, with the lowest and the highest edge of its bins."""

    whose: str
    name: str
    low: float
    high: float


_FEATURES = (
    _Binned("product", "local_interest", 0.1, 0.7),
    _Binned("shop", "fast_interest", 0.1, 0.7),
    _Binned("product", "margin", 0.4, 0.85),
    _Binned("product", "sold_offset", -0.15, 0.15),
)


def table_shape(config: Config) -> tuple[int, int]:
    return config.bins ** len(_FEATURES), config.settings.action_levels


def table_cells(spec: PolicySpec, obs: Array) -> Array:
    """int32 (..., action_size): each product's row of the Q-table, or the shop's for `uniform`."""
    cells = namespace(obs).zeros((), np.int32)
    for whose, name, low, high in _FEATURES:
        values = spec.layout.feature(obs, whose, name)
        if spec.settings.action == "uniform":
            values = values.mean(axis=-1, keepdims=True)
        edges = np.linspace(low, high, spec.bins - 1) if spec.bins > 2 else np.array([(low + high) / 2])
        cells = cells * spec.bins + (values[..., None] > edges.astype(np.float32)).sum(axis=-1)
    return cells
