"""Observation version 4 is version 3 in the shop's own estimate of constant money, with random price tests.

A price that only keeps up with inflation has not risen for its buyers, and version 3 would conclude that they do not
mind a rise. So the part of each change in cost that seems general is taken out of the prices that version 3 is shown.
It runs on NumPy and on JAX. For a batch of shops, the batch axes go before the axis of the P products.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from phantom_market.common.arrays import Array, namespace
from phantom_market.shop import money_filter, observation_2, observation_3
from phantom_market.shop.knowledge import Catalogue, News, Traffic, without_sold_out
from phantom_market.shop.money_filter import MoneyFilter
from phantom_market.shop.settings import Settings
from phantom_market.shop.waves import PRODUCT_PERIODS, SHOP_PERIODS, waves


class Records(NamedTuple):
    """real: the records of version 3, in constant money. seed, clock: uint32 (1,), for the waves."""

    real: observation_3.Records
    money: MoneyFilter
    seed: Array
    clock: Array

    @property
    def sales(self) -> observation_2.Records:
        return self.real.sales

    @property
    def has_stock(self) -> Array:
        return self.real.has_stock

    def without_following(self) -> Records:
        return self._replace(real=self.real.without_following())


def start_records(
    listed: Array, eta_ux: Array, news: News, catalogue: Catalogue, prices: Array, seed: Array = 0
) -> Records:
    xp, real = namespace(listed, prices, seed), observation_3.start_records(listed, eta_ux, news, catalogue, prices)
    clock = xp.zeros((*listed.shape[:-1], 1), np.uint32)
    return Records(real, money_filter.start(real.demand.prior_size), clock + xp.asarray(seed, np.uint32), clock)


def add_step(
    settings: Settings, records: Records, traffic: Traffic, prices: Array, previous: Array, news: News, cost: Array
) -> Records:
    """The records after a step at `prices` and at this unit `cost`, each (P,). A cost that is NaN has not changed."""
    xp, listed, old = namespace(prices, traffic.units, records.money.cost), records.sales.listed, records.money
    uncensored, move = without_sold_out(traffic, news.sold_out), xp.log(prices / previous)
    money = money_filter.add_step(old, uncensored, move, cost, listed, records.real.demand)
    last_worth, worth = xp.exp(old.index), xp.exp(money.index)
    # Dividing NaN itself would make the gradient NaN.
    is_seen = news.competitor_price > 0
    theirs = xp.where(is_seen, xp.where(is_seen, news.competitor_price, 1.0) / worth, np.nan)
    real_news = news._replace(competitor_price=theirs)
    real = observation_3.add_step(settings, records.real, traffic, prices / worth, previous / last_worth, real_news)
    return Records(real, money, records.seed, records.clock + np.uint32(1))


def observe(
    settings: Settings,
    catalogue: Catalogue,
    prices: Array,
    records: Records,
    elapsed: Array = None,
    time: int | None = None,
) -> Array:
    """float32 (size,), in the order of `layout.py`. The `catalogue` has the costs of the coming step."""
    xp, listed = namespace(prices, records.money.cost), records.sales.listed
    coming, worth = money_filter.cost_move(records.money, catalogue.unit_cost, listed), xp.exp(records.money.index)
    # The margin is the one that is left once the price has kept up with the coming move in money.
    real = Catalogue(*(values / worth for values in catalogue))
    real, prices = real._replace(unit_cost=real.unit_cost * xp.exp(-coming.general)), prices / worth
    products, shop = observation_3.features(real, prices, records.real)
    of_products, of_shop = money_filter.features(records.money, coming, observation_2.margin_at(real, prices), listed)
    numbers = np.arange(prices.shape[-1] + 1, dtype=np.uint32)
    of_products += waves(records.seed, records.clock, numbers[1:], PRODUCT_PERIODS)
    of_shop += waves(records.seed, records.clock, numbers[:1], SHOP_PERIODS)
    return observation_3.joined([products, xp.stack([listed * one for one in of_products], axis=-1)], shop + of_shop)
