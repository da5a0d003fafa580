"""Keeps a policy's memory of one shop, or of many at once, and asks the policy for its price moves."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np
from numpy.typing import NDArray

from phantom_market.shop import observation_2, observation_3, observation_4
from phantom_market.shop.knowledge import Catalogue, News, Traffic
from phantom_market.shop.policies.plain_policy import PlainPolicy
from phantom_market.shop.pricing.rhythm import Rhythm

# The cost, as a share of the price, that a policy's prior goes by where it is not told.
_USUAL_COST = 0.6


@dataclasses.dataclass(frozen=True)
class Memory:
    """prices: float32 (..., P), those of the last record. steps: how many records there have been.

    rhythm: of the shop's random tests. Without one, nothing is added to the policy's moves, and its seed is 0.
    """

    records: observation_2.Records | observation_3.Records | observation_4.Records
    prices: NDArray
    steps: int = 0
    rhythm: Rhythm | None = None

    @classmethod
    def blank(cls, prices: NDArray, listed: NDArray, eta_ux: float, rhythm: Rhythm | None) -> Memory:
        """For any policy. It must be `opened` before its first record."""
        return cls(observation_2.start_records(listed, np.float32(eta_ux)), prices.astype(np.float32), rhythm=rhythm)

    def opened(self, policy: PlainPolicy, cost: NDArray | None = None, news: News | None = None) -> Memory:
        """With the empty records that `policy` reads, whose prior may depend on the `cost` and the stock."""
        usual = _USUAL_COST * self.prices
        cost = usual if cost is None else np.where(np.isnan(cost), usual, cost).astype(np.float32)
        sales, catalogue = self.records.sales, Catalogue(self.prices, self.prices, cost)
        seed = self.rhythm.seed if self.rhythm else 0
        records = policy.settings.layout.observer.start_records(
            sales.listed, sales.eta_ux, news or News.nothing(self.prices), catalogue, self.prices, seed
        )
        return dataclasses.replace(self, records=records)

    def after(
        self,
        policy: PlainPolicy,
        traffic: Traffic,
        prices: NDArray,
        news: News | None = None,
        cost: NDArray | None = None,
    ) -> Memory:
        """With one more record. Without its `cost`, the policy is shown no change in costs."""
        cost = np.full(prices.shape, np.nan, np.float32) if cost is None else cost.astype(np.float32)
        traffic, prices = Traffic(*(np.asarray(column, np.float32) for column in traffic)), prices.astype(np.float32)
        records = policy.settings.layout.observer.add_step(
            policy.settings, self.records, traffic, prices, self.prices, news or News.nothing(prices), cost
        )
        return Memory(records, prices, self.steps + 1, self.rhythm)

    def without_following(self) -> Memory:
        return dataclasses.replace(self, records=self.records.without_following())

    def factors(self, policy: PlainPolicy, low: NDArray, high: NDArray, cost: NDArray) -> NDArray:
        """(..., P): what the policy would multiply the last prices by."""
        # A price that was charged beyond a bound is shown as on it, and bounds that meet as slightly apart.
        low, high = np.minimum(low, self.prices), np.maximum(np.maximum(high, self.prices), 1.0001 * low)
        catalogue = Catalogue(*(values.astype(np.float32) for values in (low, high, cost)))
        observe = functools.partial(policy.settings.layout.observer.observe, policy.settings, catalogue, self.prices)
        if not self.rhythm:
            return np.broadcast_to(policy.factors(observe(self.records), self.steps), self.prices.shape).astype(float)
        time, sales = self.steps + self.rhythm.offset, self.records.sales
        margin, units = observation_2.margin_at(catalogue, self.prices), observation_2.recent_units(sales)
        nudges = self.rhythm.nudges(self.steps, margin, units, sales.eta_ux, policy.settings.layout.has_random_waves)
        # The stock decides the price of what is limited, whatever the elasticity.
        nudges = np.where(self.records.has_stock, 0.0, nudges)
        return (policy.factors(observe(self.records, time=time), time) * np.exp(nudges)).astype(float)


class Shelves:
    """Many shops that record only sales, played as one batch. Arrays hold one value for each series, in any order.

    `shelf` (S,) says which series make a shop. Shops of like size are padded to one width, and share their arrays.
    `cost` (S,) is for a policy's prior that the first `prices` are about right.
    """

    def __init__(
        self,
        policy: PlainPolicy,
        shelf: NDArray,
        prices: NDArray,
        eta_ux: float = 0.0,
        cost: NDArray | None = None,
        rhythm: Rhythm | None = None,
    ) -> None:
        order = np.argsort(shelf, kind="stable")
        _, starts, sizes = np.unique(shelf[order], return_index=True, return_counts=True)
        self._policy, self._size, self._batches = policy, len(shelf), []
        for kind in np.unique(kinds := np.ceil(np.log2(sizes))):
            places = np.arange(sizes[kinds == kind].max())
            listed = places < sizes[kinds == kind, None]
            index = order[starts[kinds == kind, None] + places * listed]
            memory = Memory.blank(prices[index], listed, eta_ux, rhythm)
            self._batches.append((index, listed, memory.opened(policy, None if cost is None else cost[index])))

    def record(self, units: NDArray, prices: NDArray) -> None:
        """NaN units are no record."""

        def after(memory: Memory, index: NDArray) -> Memory:
            unknown = np.full(index.shape, np.nan, np.float32)
            return memory.after(self._policy, Traffic(unknown, unknown, units[index], unknown), prices[index])

        self._batches = [(index, listed, after(memory, index)) for index, listed, memory in self._batches]

    def factors(self, low: NDArray, high: NDArray, cost: NDArray) -> NDArray:
        factors = np.empty(self._size)
        for index, listed, memory in self._batches:
            factors[index[listed]] = memory.factors(self._policy, low[index], high[index], cost[index])[listed]
        return factors
