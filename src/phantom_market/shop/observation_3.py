"""Observation version 3 adds the shop's stock, its competitor and a model of its demand to version 2.

It runs on NumPy and on JAX. For a batch of shops, the batch axes go before the axis of the P products.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from phantom_market.common.arrays import Array, namespace
from phantom_market.shop import competitor_records, demand_filter, observation_2, stock_records
from phantom_market.shop.competitor_records import CompetitorRecords
from phantom_market.shop.demand_filter import DemandFilter
from phantom_market.shop.knowledge import Catalogue, News, Traffic, without_sold_out
from phantom_market.shop.settings import Settings
from phantom_market.shop.stock_records import StockRecords

_WAVE_PERIODS = 8, 20


class Records(NamedTuple):
    sales: observation_2.Records
    stock: StockRecords
    competitor: CompetitorRecords
    demand: DemandFilter

    @property
    def has_stock(self) -> Array:
        """bool (P,): the products whose stock is limited."""
        return self.stock.is_limited != 0

    def without_following(self) -> Records:
        """With nothing to suggest that a competitor follows the shop's moves."""
        return self._replace(competitor=competitor_records.without_following(self.competitor))


def start_records(
    listed: Array, eta_ux: Array, news: News, catalogue: Catalogue, prices: Array, seed: Array = 0
) -> Records:
    stock = stock_records.start(news)
    return Records(
        observation_2.start_records(listed, eta_ux),
        stock,
        competitor_records.start(news),
        demand_filter.start(observation_2.margin_at(catalogue, prices), stock.is_limited),
    )


def add_step(
    settings: Settings,
    records: Records,
    traffic: Traffic,
    prices: Array,
    previous: Array,
    news: News,
    cost: Array = None,
) -> Records:
    """The records after a step at `prices` (P,), whoever chose them."""
    uncensored = without_sold_out(traffic, news.sold_out)
    sales = observation_2.add_step(settings, records.sales, uncensored, prices, previous)
    competitor = competitor_records.add_step(records.competitor, sales.last_move, news.competitor_price)
    return Records(
        sales,
        stock_records.add_step(records.stock, traffic.units, news),
        competitor,
        demand_filter.add_step(records.demand, uncensored, *competitor.moves, observation_2.shares_of(records.sales)),
    )


def observe(
    settings: Settings,
    catalogue: Catalogue,
    prices: Array,
    records: Records,
    elapsed: Array = None,
    time: int | None = None,
) -> Array:
    """float32 (size,), in the order of `layout.py`. The waves follow `time`, or else the number of records."""
    steps = records.sales.steps
    steps = steps if time is None else namespace(steps).full(steps.shape, time)
    products, shop = features(catalogue, prices, records)
    return joined([products], [*shop, *_waves(steps)])


def joined(products: list[Array], shop: list[Array]) -> Array:
    """The observation, from blocks of the products' features, each (P, F), and of the shop's, each (G,)."""
    xp = namespace(*products)
    each = xp.concatenate(products, axis=-1)
    return xp.concatenate([each.reshape(*each.shape[:-2], -1), *shop], axis=-1).astype(np.float32)


def features(catalogue: Catalogue, prices: Array, records: Records) -> tuple[Array, list[Array]]:
    """The products' (P, F), and the shop's in blocks, without the waves."""
    xp, listed, demand = namespace(prices, records.sales.sold), records.sales.listed, records.demand
    products, shop = observation_2.features(catalogue, prices, records.sales)
    averages = records.sales.averages
    forecast = demand_filter.log_forecast(demand, averages.exposure[1, 1] / xp.maximum(averages.count[1, 1], 1.0))
    stock = stock_records.features(
        records.stock, demand.has_record, forecast, demand_filter.elasticity_for_stock(demand)
    )
    competitor = competitor_records.features(records.competitor, prices)
    estimates, pooled = demand_filter.features(
        demand,
        observation_2.margin_at(catalogue, prices),
        competitor_records.response(records.competitor).lasting,
        listed,
    )
    shares = [
        (listed * flag).sum(axis=-1, keepdims=True) / listed.sum(axis=-1, keepdims=True)
        for flag in (stock[0], competitor[0])
    ]
    added = xp.stack([listed * feature for feature in (*stock, *competitor, *estimates)], axis=-1)
    each = xp.concatenate([xp.moveaxis(products, 0, -1), added], axis=-1)
    following = competitor_records.shared_following(records.competitor, listed)
    return each, [xp.moveaxis(shop[..., 0], 0, -1), *shares, following, *pooled]


def _waves(steps: Array) -> list[Array]:
    """The last features, each (1,). A policy has no memory or randomness, so it times price tests by these waves."""
    xp = namespace(steps)
    angles = [2 * np.pi / period * (steps[..., None] % period) for period in _WAVE_PERIODS]
    return [wave(angle) for angle in angles for wave in (xp.sin, xp.cos)]
