"""How many visit: counted traffic, and the seasons and shocks that move it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.core.arrays import Array, namespace
from phantom_market.core.errors import InputError
from phantom_market.core.rules import SHARE, Number
from phantom_market.market import noise
from phantom_market.market.parts.base import BuiltIn, Crowd, Field
from phantom_market.shop.knowledge import Traffic

if TYPE_CHECKING:
    from phantom_market.market.params import Market


MOST_TRAFFIC = 1e7
_SPREAD = Number(0, 2)
_SHOCK_KEPT, DRIFT_KEPT = 0.6, 0.98
# Not quite 0, so that every ratio of visits stays finite.
_VISITS_IN_OUTAGE = 1e-5


def need_traffic(fields: Mapping[str, NDArray], *names: str) -> None:
    for name in names:
        if (values := np.asarray(fields[name])[(fields[name] > 0) & (fields.get("traffic", 0) == 0)]).size:
            raise InputError(
                f"{name} is {values.max():g}, which changes the number of visits, but without traffic that is always "
                "n_sessions. Set traffic too, as in --traffic 100."
            )


class CountedTraffic(BuiltIn):
    """Above 0, visits and units are counts, and a step costs the same however many visit; see `market/counts.py`."""

    fields: ClassVar = {
        "traffic": Field(0.0, Number(0, MOST_TRAFFIC), "mean visits a step; 0 means exactly n_sessions")
    }

    def crowd(self, market: Market, state: Any, crowd: Crowd) -> Crowd:
        xp = namespace(crowd.people)
        return crowd.times(xp.where(market.traffic > 0, market.traffic / xp.sum(crowd.people + crowd.agents), 1.0))


class Seasons(BuiltIn):
    """Its state is the phase, in cycles."""

    fields: ClassVar = {
        "season": Field(0.0, _SPREAD, "amplitude of a sine in the log of visits"),
        "season_length": Field(7.0, Number(2), "its period, in steps"),
    }

    def check(self, fields: Mapping[str, NDArray]) -> None:
        need_traffic(fields, "season")

    def rest(self, market: Market, prices: Array) -> Array:
        return 0.0

    def start(self, market: Market, prices: Array, key: Array) -> Array:
        return noise.uniform(key)

    def crowd(self, market: Market, state: Array, crowd: Crowd) -> Crowd:
        xp = namespace(crowd.people)
        return crowd.times(xp.exp(market.season * xp.sin(2 * np.pi * state)))

    def advance(self, market: Market, state: Array, prices: Array, traffic: Traffic, key: Array) -> Array:
        return (state + 1 / market.season_length) % 1


class _Logs(NamedTuple):
    """Of the factors on visits: the shop's (), and each product's passing and lasting one (P,)."""

    shop: Array
    passing: Array
    lasting: Array


class Shocks(BuiltIn):
    fields: ClassVar = {
        "traffic_noise": Field(0.0, _SPREAD, "sd of a shop-wide log shock to visits, with autocorrelation 0.6"),
        "product_noise": Field(0.0, _SPREAD, "sd of each product's own log shock"),
        "popularity_drift": Field(0.0, Number(0, 0.5), "sd of each step of a product's log level, which keeps 0.98"),
    }

    def check(self, fields: Mapping[str, NDArray]) -> None:
        need_traffic(fields, *self.fields)

    def rest(self, market: Market, prices: Array) -> _Logs:
        return _Logs(0.0, 0 * prices, 0 * prices)

    def start(self, market: Market, prices: Array, key: Array) -> _Logs:
        return _Logs(
            market.traffic_noise * noise.normal(key),
            market.product_noise * noise.normal(key, len(prices), 1),
            0 * market.price_low,
        )

    def crowd(self, market: Market, state: _Logs, crowd: Crowd) -> Crowd:
        return crowd.times(namespace(crowd.people).exp(state.shop + state.passing + state.lasting))

    def advance(self, market: Market, state: _Logs, prices: Array, traffic: Traffic, key: Array) -> _Logs:
        fresh = self.start(market, prices, key)
        return _Logs(
            _SHOCK_KEPT * state.shop + (1 - _SHOCK_KEPT**2) ** 0.5 * fresh.shop,
            fresh.passing,
            DRIFT_KEPT * state.lasting + market.popularity_drift * noise.normal(key, len(prices), 2),
        )


class Spikes(BuiltIn):
    """Promotions that nobody recorded. Its state is the log (P,) of this step's factor on visits."""

    fields: ClassVar = {
        "spike_chance": Field(0.0, SHARE, "chance in a step that a product's visits jump"),
        "spike_size": Field(2.0, Number(0, 5), "the log of that jump is uniform between 0 and this"),
    }

    def check(self, fields: Mapping[str, NDArray]) -> None:
        need_traffic(fields, "spike_chance")

    def rest(self, market: Market, prices: Array) -> Array:
        return 0 * prices

    def crowd(self, market: Market, state: Array, crowd: Crowd) -> Crowd:
        return crowd.times(namespace(crowd.people).exp(state))

    def advance(self, market: Market, state: Array, prices: Array, traffic: Traffic, key: Array) -> Array:
        whether, size = noise.uniform(key, 2 * len(prices)).reshape(2, -1)
        return (whether < market.spike_chance) * market.spike_size * size


class Outages(BuiltIn):
    """Spells in which the shop is closed or cannot be reached, and nothing records why. Its state is 1 during one."""

    fields: ClassVar = {
        "outage_chance": Field(0.0, SHARE, "chance in a step that visits all but stop"),
        "outage_length": Field(10.0, Number(1), "the mean number of steps until they return"),
    }

    def check(self, fields: Mapping[str, NDArray]) -> None:
        need_traffic(fields, "outage_chance")

    def rest(self, market: Market, prices: Array) -> Array:
        return 0.0

    def crowd(self, market: Market, state: Array, crowd: Crowd) -> Crowd:
        return crowd.times(namespace(crowd.people).where(state > 0, _VISITS_IN_OUTAGE, 1.0))

    def advance(self, market: Market, state: Array, prices: Array, traffic: Traffic, key: Array) -> Array:
        chance = namespace(prices).where(state > 0, 1 - 1 / market.outage_length, market.outage_chance)
        return (noise.uniform(key) < chance).astype(np.float32)
