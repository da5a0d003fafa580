"""These parts make a market one seller's in a marketplace, where buyers choose among several.

docs/marketplace.md has the model. `market/marketplace/stepping.py` tells each seller what the others charge.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.arrays import Array, namespace
from phantom_market.common.demand import MAX_SELLERS
from phantom_market.common.errors import InputError
from phantom_market.common.rules import SHARE, Number
from phantom_market.market import noise
from phantom_market.market.parts.base import BuiltIn, Crowd, Field, Market, built_in_field
from phantom_market.shop.knowledge import News, Traffic

# Beyond these, float32 loses the differences between the sellers' prices, or their shares.
_SENSITIVITY, _RELATIVE = Number(0.01, 1000), Number(1e-3, 1e3)
SELLER_LISTS = "seller_weight", "seller_cost"


class Sellers(BuiltIn):
    """The fields of a marketplace. They change nothing for a seller who is alone."""

    fields: ClassVar = {
        "people_sensitivity": Field(4.0, _SENSITIVITY, "how sharply people choose the cheaper of several sellers"),
        "agent_sensitivity": Field(4.0, _SENSITIVITY, "how sharply agents choose the cheaper of several sellers"),
        "first_offer_share": Field(0.0, SHARE, "share of agents that take the first seller they ask, and compare none"),
        "seller_weight": Field(1.0, _RELATIVE, "each seller's relative share of the traffic", per_seller=True),
        "seller_cost": Field(1.0, _RELATIVE, "each seller's factor on unit_cost", per_seller=True),
    }
    default_observation: ClassVar[int] = 1

    def check(self, fields: Mapping[str, NDArray]) -> None:
        dearest = fields["seller_cost"].max(axis=-1, keepdims=True) + 0 * fields["price_high"]
        if (is_too_dear := (dearest > 1) & (dearest * fields["unit_cost"] >= fields["price_high"])).any():
            raise InputError(
                f"seller_cost is {dearest[is_too_dear][0]:g}, but that seller's unit cost must stay below price_high "
                f"({fields['price_high'][is_too_dear][0]:g}). Lower seller_cost or raise price_high."
            )


def check_seller_lists(fields: Mapping[str, Any], sellers: int) -> None:
    """For one market's `fields`, or the columns of many. A list of the greatest length serves any number of sellers."""
    for name in SELLER_LISTS:
        if (values := np.asarray(fields.get(name, 1.0))).shape[-1:] == (MAX_SELLERS,):
            given = (values > 0).sum(axis=-1)
            if (wrong := given[(given != sellers) & (given != MAX_SELLERS)]).size:
                raise InputError(f"{name} has {wrong[0]} values, but there are {sellers} sellers. Give one for each.")


class Others(NamedTuple):
    """The other sellers' prices in the step at hand, each (P,).

    for_people, for_agents: their index, by each kind of buyer's sensitivity. is_seen: whether the shop noted them.
    """

    for_people: Array
    for_agents: Array
    lowest: Array
    is_seen: Array


def others_of_each(market: Market, prices: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The first three fields of every seller's `Others`, each (S, P), from all `prices` (S, P) and `weights` (S,)."""
    xp, weights = namespace(prices), weights[:, None]
    first, is_cheapest = prices.min(axis=0), np.arange(len(prices))[:, None] == prices.argmin(axis=0)
    second = xp.where(is_cheapest, np.inf, prices).min(axis=0)
    lowest = xp.where(is_cheapest, second, first)

    def index(sensitivity: Array) -> Array:
        """Each seller takes its own appeal from the sum. For the cheapest, that would leave only rounding."""
        sharpness = sensitivity / reference_price(market)
        appeal = weights * xp.exp(sharpness * (first - prices))
        dearer = ~is_cheapest * weights * xp.exp(sharpness * xp.where(is_cheapest, 0.0, second - prices))
        total = xp.where(is_cheapest, dearer.sum(axis=0), xp.maximum(appeal.sum(axis=0) - appeal, 0.5 * weights.min()))
        return lowest - xp.log(total / (weights.sum() - weights)) / sharpness

    return index(market.people_sensitivity), index(market.agent_sensitivity), lowest


class Choice(NamedTuple):
    """What buyers who compare make of one seller's price, each (..., P).

    index: the price by which they decide whether to buy at all.
    pull: the chance that they pick this seller, divided by its weight. It is 1 where all prices are equal.
    """

    index: Array
    pull: Array


class Rivalry(BuiltIn):
    """The last part of one seller's market. Its `seller_weight` starts with that seller's own, and sums to 1."""

    counts_visits: ClassVar[bool] = True
    default_observation: ClassVar[int] = 3

    def rest(self, market: Market, prices: Array) -> Others:
        return Others(prices, prices, prices, namespace(prices).zeros(len(prices), bool))

    def crowd(self, market: Market, state: Others, crowd: Crowd) -> Crowd:
        return crowd.times(market.seller_weight[0])

    def advance(self, market: Market, state: Others, prices: Array, traffic: Traffic, key: Array) -> Others:
        return state._replace(is_seen=noise.uniform(key, len(prices)) < built_in_field(market, "competitor_seen", 1.0))

    def tell_shop(self, market: Market, state: Others, news: News) -> News:
        seen = namespace(state.for_people).where(state.is_seen, state.for_people, np.nan)
        return news._replace(competitor_price=seen)


def others_in(market: Market, states: tuple[Any, ...]) -> Others | None:
    """None for a seller who is alone."""
    return states[-1] if has_rivals(market.parts) else None


def has_rivals(parts: tuple[Any, ...]) -> bool:
    return bool(parts) and isinstance(parts[-1], Rivalry)


def choice(market: Market, theirs: Array, asked: Array, sensitivity: Array) -> Choice:
    """At this seller's prices `asked` (..., P), where `theirs` (P,) is the others' index at that `sensitivity`."""
    xp, sharpness = namespace(asked, theirs), sensitivity / reference_price(market)
    lowest = xp.minimum(asked, theirs)
    own_appeal, their_appeal = (xp.exp(sharpness * (lowest - prices)) for prices in (asked, theirs))
    total = market.seller_weight[0] * own_appeal + market.seller_weight[1:].sum() * their_appeal
    return Choice(lowest - xp.log(total) / sharpness, own_appeal / total)


def reference_price(market: Market) -> Array:
    return built_in_field(market, "reference_price", market.valuation)
