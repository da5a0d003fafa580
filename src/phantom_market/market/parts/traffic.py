"""These parts make the number of visits random, and vary it with seasons, shocks, spikes and outages."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.arrays import Array, namespace
from phantom_market.common.demand import DRIFT_KEPT, MOST_TRAFFIC
from phantom_market.common.errors import InputError
from phantom_market.common.rules import SHARE, Number
from phantom_market.market import noise
from phantom_market.market.parts.base import BuiltIn, Crowd, Field, Market
from phantom_market.shop.knowledge import Traffic

_SPREAD = Number(0, 2)
_SHOCK_KEPT = 0.6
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
        "traffic": Field(
            0.0,
            Number(0, MOST_TRAFFIC),
            "mean number of visits per step, drawn as Poisson counts; 0 means exactly n_sessions visits",
        )
    }

    def crowd(self, market: Market, state: Any, crowd: Crowd) -> Crowd:
        xp = namespace(crowd.people)
        return crowd.times(xp.where(market.traffic > 0, market.traffic / xp.sum(crowd.people + crowd.agents), 1.0))


class Seasons(BuiltIn):
    """Its state is the phase, in cycles."""

    fields: ClassVar = {
        "season": Field(0.0, _SPREAD, "amplitude of the seasonal sine wave in log visits"),
        "season_length": Field(7.0, Number(2), "length of one seasonal cycle, in steps"),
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
    """Logs of the factors on visits: the shop's (), and each product's temporary and persistent one (P,)."""

    shop: Array
    passing: Array
    lasting: Array


class Shocks(BuiltIn):
    fields: ClassVar = {
        "traffic_noise": Field(
            0.0, _SPREAD, "standard deviation of a shop-wide shock to log visits (autocorrelation 0.6)"
        ),
        "product_noise": Field(
            0.0, _SPREAD, "standard deviation of an independent shock to each product's log visits in each step"
        ),
        "popularity_drift": Field(
            0.0,
            Number(0, 0.5),
            "standard deviation of each step's change in a product's log popularity (autocorrelation 0.98)",
        ),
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
        "spike_chance": Field(0.0, SHARE, "probability per step of a one-step spike in a product's visits"),
        "spike_size": Field(
            2.0,
            Number(0, 5),
            "largest rise in log visits during a spike; each rise is uniform between 0 and this value",
        ),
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
        "outage_chance": Field(0.0, SHARE, "probability per step that an outage starts, in which almost nobody visits"),
        "outage_length": Field(10.0, Number(1), "mean length of an outage, in steps"),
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
