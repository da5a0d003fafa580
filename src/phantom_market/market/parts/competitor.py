"""This part adds a competitor, whose prices may follow the shop's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from phantom_market.common.arrays import Array, namespace, sigmoid
from phantom_market.common.rules import NOT_NEGATIVE, POSITIVE, SHARE, Number
from phantom_market.market import noise
from phantom_market.market.parts.base import Dynamic, Field, Market, Sales, Willing
from phantom_market.shop.knowledge import News, Traffic

# The share of a shock to its target that is left after one step, and its deepest cut in log price.
_SHOCK_KEPT, _DEEPEST_PROMOTION = 0.8, 0.3


class RivalPrices(NamedTuple):
    """Logs, each (P,): its price in the coming step and in the last, and the shock to what it aims at.

    aim: the price that it would settle at, in today's money.
    cut: how far a promotion has taken `now` below its regular price. luck: the draw that decides if `last` was seen.
    """

    now: Array
    last: Array
    aim: Array
    shock: Array
    cut: Array
    luck: Array


class Competitor(Dynamic):
    fields: ClassVar = {
        "competitor_share": Field(0.0, SHARE, "share of buyers who compare the shop's price with a competitor's"),
        "competitor_scale": Field(
            0.15, Number(0.001, 100), "gap in log price over which buyers switch between the shop and the competitor"
        ),
        "competitor_price": Field(
            "reference_price", POSITIVE, "price that the competitor would charge if it ignored the shop", True
        ),
        "competitor_follow": Field(0.0, SHARE, "share of the shop's price changes that the competitor follows"),
        "competitor_offset": Field(
            0.0,
            Number(-1, 1),
            "how far above the shop's log price a competitor who follows it aims; negative to undercut",
        ),
        "competitor_speed": Field(
            1.0,
            Number(0, 1, above=True),
            "share of the gap to its target price that the competitor closes in each step",
        ),
        "competitor_floor": Field("unit_cost", NOT_NEGATIVE, "lowest price that the competitor aims for", True),
        "competitor_noise": Field(
            0.0,
            Number(0, 1),
            "standard deviation of each step's shock to the competitor's log target price (autocorrelation 0.8)",
        ),
        "competitor_seen": Field(1.0, SHARE, "probability per step that the shop records the competitor's price"),
        "competitor_start": Field(
            0.0, Number(-1, 1), "how far above its long-run log price the competitor starts; negative for below"
        ),
        "competitor_stickiness": Field(
            0.0, Number(0, 0.99), "probability per step that the competitor leaves a price unchanged"
        ),
        "competitor_reluctance": Field(
            0.0, SHARE, "share of competitor_speed that is lost when the competitor has to raise a price"
        ),
        "competitor_promotions": Field(
            0.0, SHARE, "probability per step that the competitor cuts a log price by up to 0.3, for one step"
        ),
    }

    def needs_planner(self, market: Market) -> Array:
        return market.competitor_share > 0

    def rest(self, market: Market, prices: Array) -> RivalPrices:
        aim = _aim(market, prices)
        return RivalPrices(aim, aim, aim, *[0 * prices] * 3)

    def start(self, market: Market, prices: Array, key: Array) -> RivalPrices:
        first = _aim(market, prices) + market.competitor_start
        return self.rest(market, prices)._replace(now=first, last=first)

    def willing(self, market: Market, state: RivalPrices, prices: Array, willing: Willing) -> Willing:
        won = sigmoid((state.now - namespace(prices).log(prices)) / market.competitor_scale)
        factor = 1 + market.competitor_share * (2 * won - 1)
        return willing.times(factor)

    def after_sales(self, market: Market, state: RivalPrices, prices: Array, sales: Sales) -> RivalPrices:
        return state._replace(aim=_aim(market, prices))

    def advance(self, market: Market, state: RivalPrices, prices: Array, traffic: Traffic, key: Array) -> RivalPrices:
        shock = _SHOCK_KEPT * state.shock + market.competitor_noise * noise.normal(key, len(prices))
        moving, promoting, depth, luck = noise.uniform(key, 4 * len(prices), stream=1).reshape(4, -1)
        regular = state.now + state.cut
        way = state.aim + shock - regular
        speed = market.competitor_speed * (1 - market.competitor_reluctance * (way > 0))
        cut = (promoting < market.competitor_promotions) * _DEEPEST_PROMOTION * depth
        following = regular + (moving >= market.competitor_stickiness) * speed * way - cut
        return RivalPrices(following, state.now, state.aim, shock, cut, luck)

    def tell_shop(self, market: Market, state: RivalPrices, news: News) -> News:
        xp, is_seen = namespace(state.last), (market.competitor_share > 0) & (market.competitor_seen > state.luck)
        return news._replace(competitor_price=xp.where(is_seen, xp.exp(state.last), news.competitor_price))

    def shown_in_plots(self, market: Market, state: RivalPrices) -> Mapping[str, Array]:
        xp = namespace(state.last)
        return {"competitor's price": xp.where(market.competitor_share > 0, xp.exp(state.last), np.nan)}


def unseen_prices_as_given(market: Market, states: tuple[Any, ...]) -> tuple[Any, ...]:
    """The parts' `states`, with no gradient through the prices of a competitor that the shop never records."""
    import jax

    def as_given(value: Array) -> Array:
        return jax.numpy.where(market.competitor_seen > 0, value, jax.lax.stop_gradient(value))

    return tuple(jax.tree.map(as_given, state) if isinstance(state, RivalPrices) else state for state in states)


def _aim(market: Market, prices: Array) -> Array:
    """(P,): the log price that it would settle at against `prices`."""
    xp = namespace(prices, market.competitor_price)
    alone = xp.log(market.competitor_price)
    aim = alone + market.competitor_follow * (xp.log(prices) + market.competitor_offset - alone)
    return xp.maximum(aim, xp.log(xp.maximum(market.competitor_floor, 1e-30)))
