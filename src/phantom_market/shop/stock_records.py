"""Tracks the shop's stock and estimates how long it will last, in NumPy or JAX."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from phantom_market.common.arrays import Array, namespace
from phantom_market.shop.knowledge import News
from phantom_market.shop.observation_2 import squashed

# What the fast and the slow average keep of their past at each record.
_KEEP = 0.45, 0.85


class StockRecords(NamedTuple):
    """Each is (P,), and flags are 0 or 1. `averages` holds a fading (count, units) for each of two speeds."""

    is_limited: Array
    stock: Array
    periods_left: Array
    sold_out: Array
    sold_out_often: Array
    averages: tuple[tuple[Array, Array], ...]


def start(news: News) -> StockRecords:
    none = namespace(news.stock).zeros(news.stock.shape, np.float32)
    return StockRecords(*_shelf(news), none, none, ((none, none),) * len(_KEEP))


def _shelf(news: News) -> tuple[Array, Array, Array]:
    xp = namespace(news.stock)
    is_limited = xp.isfinite(news.stock)
    # Stock without a stated end is taken to be for a hundred steps.
    periods_left = xp.where(xp.isnan(news.periods_left), 100.0, news.periods_left)
    return is_limited.astype(np.float32), xp.where(is_limited, news.stock, 0.0), xp.maximum(periods_left, 1.0)


def add_step(records: StockRecords, units: Array, news: News) -> StockRecords:
    xp = namespace(units, news.stock)
    is_kept, units = ~xp.isnan(units), xp.where(xp.isnan(units), 0.0, units)

    def added(keep: float, count: Array, total: Array) -> tuple[Array, Array]:
        # A step that sold out counts only if it shows that demand is above the average.
        known = is_kept & (~news.sold_out | ((units > 0) & (units * count >= total)))
        return xp.where(known, keep * count + 1, count), xp.where(known, keep * total + units, total)

    sold_out = news.sold_out.astype(np.float32)
    averages = tuple(added(keep, *sums) for keep, sums in zip(_KEEP, records.averages, strict=True))
    return StockRecords(*_shelf(news), sold_out, 0.95 * records.sold_out_often + 0.05 * sold_out, averages)


def features(records: StockRecords, has_forecast: Array, log_forecast: Array, elasticity: Array) -> list[Array]:
    """Each (P,), in the order of `layout.STOCK_FEATURES`. The forecast is of a step's units at the last prices."""
    xp, allowance = namespace(records.stock), (records.stock + 0.25) / records.periods_left
    cover = has_forecast * (xp.log(allowance) - log_forecast)
    of_stock = [
        # Half a unit of imagined sales at the allowance keeps a slow seller's cover near 0 until there is evidence.
        *(squashed(2 * xp.log((allowance * count + 0.5) / (units + 0.5)), 3.0) for count, units in records.averages),
        squashed(2 * cover, 3.0),
        squashed(8 * cover / elasticity, 3.0),
        1 / records.periods_left,
        0.3 * xp.log(xp.minimum(records.periods_left, 100.0)),
        0.2 * xp.log(xp.minimum(records.stock, 1e5) + 1),
    ]
    limited = records.is_limited
    return [limited, *(limited * feature for feature in of_stock), records.sold_out, 2 * records.sold_out_often]
