"""Defines simulated shops, priced weekly, that break the assumptions behind `recommend`'s price lists.

The settings of `recommend` were tuned on these shops, with seeds from 100 up.
"""

from __future__ import annotations

import datetime
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy import special

from benchmarks.retail.weekly_shops import FIRST_MONDAY, WEEKS, Clean, Season


class Drifting(Clean):
    """Twenty products with a season, shocks and drifting popularity. The others differ from this in one way."""

    size, past, median, spread, moves = 20, 60, 40.0, 0.9, 0.1

    def open(self) -> None:
        self.trend = self.rng.normal(0, 0.12, self.size)
        self.peak: Any = self.rng.uniform(0, 52)
        self.busy = np.ones(self.size)

    def curve(self, prices: NDArray) -> NDArray:
        return np.exp(-self.slope * (prices / self.usual - 1))

    def season(self) -> Any:
        return 0.2 * np.cos(2 * np.pi * (self.week - self.peak) / 52)

    def demand(self, prices: NDArray) -> NDArray:
        return self.base * self.curve(prices) * self.busy * np.exp(self.trend + self.season())

    def lasting_demand(self, prices: NDArray) -> NDArray:
        """Once all that the prices set off has played out."""
        return self.demand(prices)

    def after(self, units: NDArray) -> None:
        self.trend = 0.95 * self.trend + self.rng.normal(0, 0.04, self.size)
        self.busy = np.exp(self.rng.normal(0, 0.06) + self.rng.normal(0, 0.1, self.size))

    def best_prices(self) -> NDArray:
        grid = self.usual * np.geomspace(0.5, 2, 200)[:, None]
        return grid[((grid - self.cost) * self.lasting_demand(grid)).argmax(axis=0), np.arange(self.size)]


class ConstantElasticity(Drifting):
    def curve(self, prices: NDArray) -> NDArray:
        return (prices / self.usual) ** -self.slope


class Linear(Drifting):
    def curve(self, prices: NDArray) -> NDArray:
        return np.maximum(1 - self.slope * (prices / self.usual - 1), 0.0)


class PricePoint(Drifting):
    """A fifth of the buyers leave at a price a little above the usual one."""

    def curve(self, prices: NDArray) -> NDArray:
        return super().curve(prices) * (1 - 0.2 * special.expit((prices / self.usual - 1.08) / 0.01))


class Logit(Drifting):
    """Half of the buyers that a product loses take another."""

    def lasting_slope(self) -> NDArray:
        return self.slope / 2

    def open(self) -> None:
        super().open()
        self.slope = 1.6 * self.slope
        self.cost = np.round(self.usual - (self.usual - self.cost) / 1.6, 2)

    def curve(self, prices: NDArray) -> NDArray:
        own = super().curve(prices)
        return own / (0.5 + 0.5 * (own @ self.base / self.base.sum()))[..., None]

    def best_prices(self) -> NDArray:
        prices = self.usual
        for _ in range(50):
            share = self.base * self.curve(prices) / (2 * self.base.sum())
            prices = (prices + self.cost + self.usual / self.slope + share @ (prices - self.cost)) / 2
        return prices


class Unmoved(Drifting):
    """Its prices have never changed."""

    moves = 0.0


class NearlyRight(Drifting):
    def open(self) -> None:
        super().open()
        self.cost = np.round(self.usual * (1 - np.minimum(1 / self.slope, 0.9)), 2)
        self.moves = 0.05

    def past_prices(self) -> NDArray:
        return super().past_prices() if self.week < self.past - 8 else self.best_prices()


class Advertised(Drifting):
    """Short cuts came with advertising that no column records."""

    def open(self) -> None:
        super().open()
        self.regular, self.is_advertised = self.usual, np.zeros(self.size, bool)

    def past_prices(self) -> NDArray:
        changed = self.usual * self.rng.uniform(0.94, 1.06, self.size)
        self.regular = np.where(self.rng.random(self.size) < 0.04, changed, self.regular)
        self.is_advertised = (self.rng.random(self.size) < 0.12) & (self.week < self.past - 2)
        return self.regular * (1 - self.is_advertised * self.rng.uniform(0.1, 0.25, self.size))

    def demand(self, prices: NDArray) -> NDArray:
        return super().demand(prices) * (1 + 0.6 * self.is_advertised)


class Campaigns(Drifting):
    """The lower a past price was, the more it was advertised. Nothing in the history shows that."""

    def demand(self, prices: NDArray) -> NDArray:
        return super().demand(prices) * (prices / self.usual) ** (-1.5 * (self.week < self.past))


class Peaks(Drifting):
    """Prices were raised for single busy weeks, which were known beforehand."""

    def past_prices(self) -> NDArray:
        return self.usual * self.busy**0.35 * np.exp(self.rng.normal(0, 0.04, self.size))

    def after(self, units: NDArray) -> None:
        super().after(units)
        self.busy = np.exp(self.rng.normal(0, 0.2, self.size))


class Anticipated(Drifting):
    """Prices were raised in busy spells, which last about a month."""

    def past_prices(self) -> NDArray:
        return self.usual * self.busy**0.25 * np.exp(self.rng.normal(0, 0.03, self.size))

    def after(self, units: NDArray) -> None:
        before = self.busy
        super().after(units)
        self.busy = before**0.8 * np.exp(self.rng.normal(0, 0.13, self.size))


class SlowRival(Drifting):
    """A rival closes a fifth of the gap each week, and a third of its prices are not read."""

    def open(self) -> None:
        super().open()
        self.followed, self.mood = np.zeros(self.size), self.rng.normal(0, 0.06, self.size)

    def lasting_slope(self) -> NDArray:
        return self.slope + 2.5 * 0.2

    def demand(self, prices: NDArray) -> NDArray:
        return super().demand(prices) * (self.usual * np.exp(self.followed + self.mood) / prices) ** 2.5

    def lasting_demand(self, prices: NDArray) -> NDArray:
        return super().demand(prices) * (np.exp(self.mood) * (self.usual / prices) ** 0.2) ** 2.5

    def columns(self) -> dict[str, NDArray]:
        rival = (self.usual * np.exp(self.followed + self.mood)).round(2).astype(str)
        return {"competitor_price": np.where(self.rng.random(self.size) < 1 / 3, "", rival)}

    def after(self, units: NDArray) -> None:
        super().after(units)
        self.mood = 0.85 * self.mood + self.rng.normal(0, 0.03, self.size)
        self.followed += 0.2 * (0.8 * np.log(self.prices / self.usual) - self.followed)


class LossAverse(Drifting):
    """Buyers remember prices for months, and mind a rise twice as much as they like a cut."""

    def open(self) -> None:
        super().open()
        self.remembered = self.usual

    def demand(self, prices: NDArray) -> NDArray:
        gap = np.log(self.remembered / prices)
        return super().demand(prices) * np.exp(np.where(gap > 0, 0.8, 1.6) * gap)

    def lasting_demand(self, prices: NDArray) -> NDArray:
        return super().demand(prices)

    def after(self, units: NDArray) -> None:
        super().after(units)
        self.remembered = 0.8 * self.remembered + 0.2 * self.prices


class SeasonalTail(Drifting):
    """Three hundred slow sellers with strong seasons, marked down out of season. Empty weeks have no row."""

    size, past, median, spread = 300, 80, 0.5, 1.2

    def open(self) -> None:
        super().open()
        self.peak = self.peak + self.rng.normal(0, 5, self.size)
        self.regular, self.is_marked_down = self.usual, self.rng.random(self.size) < 0.3

    def season(self) -> Any:
        return 3.5 * super().season()

    def past_prices(self) -> NDArray:
        changed = self.usual * self.rng.uniform(0.9, 1.1, self.size)
        self.regular = np.where(self.rng.random(self.size) < 0.01, changed, self.regular)
        return self.regular * (1 - 0.12 * (self.is_marked_down & (self.season() < -0.5)))

    def is_exported(self, row: tuple) -> bool:
        return row[3] > 0


class Clearance(Drifting, Season):
    """One delivery whose demand fades, with a real cost and leftovers that fetch little. `cost` is what they fetch."""

    past, median, moves = 12, 15.0, 0.08
    flags: ClassVar = {"ends": str(FIRST_MONDAY + datetime.timedelta(weeks=past + WEEKS, days=-1)), "below_cost": True}

    def open(self) -> None:
        super().open()
        self.paid, self.cost = np.round(0.45 * self.usual, 2), np.round(0.1 * self.usual, 2)
        self.stock = np.round(self.base * (self.past + WEEKS * np.exp(self.rng.normal(0, 0.5, self.size)))).astype(int)

    def season(self) -> Any:
        return -0.012 * self.week

    def curve(self, prices: NDArray) -> NDArray:
        return (prices / self.usual) ** -self.slope

    def best_prices(self) -> NDArray:
        rate = (self.stock + 0.5) / (self.past + WEEKS - self.week)
        return np.maximum(super().best_prices(), self.usual * (self.demand(self.usual) / rate) ** (1 / self.slope))

    def columns(self) -> dict[str, NDArray]:
        return {"cost": self.paid, "stock": self.stock}

    def catalogue(self) -> dict[str, NDArray]:
        return {"price": self.prices, "cost": self.paid, "stock": self.stock, "salvage": self.cost}


FAMILIES = (
    *(Drifting, ConstantElasticity, Linear, PricePoint, Logit, Unmoved, NearlyRight),
    *(Advertised, Campaigns, Peaks, Anticipated, SlowRival, LossAverse, SeasonalTail, Clearance),
)
