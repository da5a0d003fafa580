"""Defines test shops that export their sales and adopt a new price list every week.

Their true demand is known, so the profit from the advice can be measured. They are the test set, so tune on
`harder_shops.py` instead.

`advise(folder, **flags)` is called once a week and returns {sku: next price}; a product that it leaves out keeps its
price. It reads `sales.csv` and `catalogue.csv` in `folder`, and may keep files of its own there. `flags` are those that
a user would give: `controls` and `ends`, where they apply.
"""

from __future__ import annotations

import csv
import datetime
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

WEEKS = 26
FIRST_MONDAY = datetime.date(2024, 1, 1)


class Clean:
    """Thirty steady sellers, whose prices moved now and then for no reason. The others differ from this in one way."""

    size, past, median, spread, moves = 30, 78, 60.0, 0.6, 0.15
    flags: ClassVar[dict[str, Any]] = {}

    def __init__(self, seed: int) -> None:
        self.rng, self.seed, self.week = np.random.default_rng([23, seed]), seed, 0
        self.usual = np.round(np.exp(self.rng.normal(3.2, 0.6, self.size))) - 0.01
        # Any four seeds in a row span elasticities from 1.3 to 6, with prices too high and too low.
        typical = 1.3 * (6 / 1.3) ** ((seed % 4 + self.rng.random()) / 4)
        self.slope = typical * np.exp(self.rng.normal(0, 0.2, self.size))
        self.base = self.median * np.exp(self.rng.normal(0, self.spread, self.size))
        self.prices = self.usual.copy()
        self.rows: list[dict[str, NDArray]] = []
        self.skus = [f"S{index:03}" for index in range(self.size)]
        mispriced = np.exp(0.35 * (-1) ** (seed + seed // 4) + self.rng.normal(0, 0.2, self.size))
        self.cost = np.round(self.usual * (1 - np.minimum(mispriced / self.lasting_slope(), 0.85)), 2)
        self.open()
        for _ in range(self.past):
            self.trade(self.past_prices().round(2))

    def open(self) -> None:
        pass

    def past_prices(self) -> NDArray:
        changed = self.usual * self.rng.uniform(0.88, 1.12, self.size)
        return np.where(self.rng.random(self.size) < self.moves, changed, self.prices)

    def demand(self, prices: NDArray) -> NDArray:
        return self.base * np.exp(-self.slope * (prices / self.usual - 1))

    def lasting_slope(self) -> NDArray:
        """The response to a price once all that it sets off has played out."""
        return self.slope

    def best_prices(self) -> NDArray:
        """What to head for, knowing the demand."""
        return self.cost + self.usual / self.lasting_slope()

    def columns(self) -> dict[str, NDArray]:
        return {}

    def after(self, units: NDArray) -> None:
        pass

    def sell(self, mean: NDArray) -> tuple[NDArray, NDArray]:
        """The units recorded, and those that profit is counted on."""
        chance = np.random.default_rng([self.seed, self.week])
        return chance.poisson(mean * chance.gamma(100, 0.01, self.size)), mean

    def trade(self, prices: NDArray) -> float:
        self.prices = prices
        units, counted = self.sell(self.demand(prices))
        self.rows.append({"price": prices, "units": units, "cost": self.cost, **self.columns()})
        self.after(units)
        self.week += 1
        return float((prices - self.cost) @ counted)

    def catalogue(self) -> dict[str, NDArray]:
        return {"price": self.prices, "cost": self.cost}

    def export(self, folder: Path) -> None:
        days = (FIRST_MONDAY + datetime.timedelta(weeks=week) for week in range(self.week))
        sales = [
            (day, *row)
            for day, week in zip(days, self.rows, strict=False)
            for row in zip(self.skus, *week.values(), strict=False)
        ]
        catalogue = self.catalogue()
        _write(folder / "sales.csv", [("week", "sku", *self.rows[0]), *filter(self.is_exported, sales)])
        _write(folder / "catalogue.csv", [("sku", *catalogue), *zip(self.skus, *catalogue.values(), strict=False)])

    def is_exported(self, row: tuple) -> bool:
        return True


class AlreadyRight(Clean):
    """Its prices are the best ones, so all that advice can do is cost money."""

    def open(self) -> None:
        self.cost = np.round(self.usual * np.maximum(1 - 1 / self.slope, 0), 2)

    def past_prices(self) -> NDArray:
        return super().past_prices() if self.week < self.past - 4 else self.best_prices()


class LongTail(Clean):
    """Five hundred products, most selling under one a week. Prices seldom moved, and an empty week has no row."""

    size, past, median, spread, moves = 500, 104, 0.4, 1.2, 0.01

    def is_exported(self, row: tuple) -> bool:
        return row[3] > 0


class Managed(Clean):
    """Prices were raised in weeks known to be busy, so the history hides what price does."""

    def open(self) -> None:
        self.busy = self.rng.normal(0, 0.25, self.size)

    def past_prices(self) -> NDArray:
        return self.usual * np.exp(0.2 * self.busy + self.rng.normal(0, 0.04, self.size))

    def demand(self, prices: NDArray) -> NDArray:
        return super().demand(prices) * np.exp(self.busy)

    def after(self, units: NDArray) -> None:
        self.busy = 0.7 * self.busy + self.rng.normal(0, 0.18, self.size)


class Rivalled(Clean):
    """Buyers compare with a rival, whose price wanders. The shop has partly followed it."""

    follows = 0.0

    def open(self) -> None:
        self.mood = self.rng.normal(0, 0.08, self.size)
        self.rival = self.usual * np.exp(self.mood)

    def past_prices(self) -> NDArray:
        changed = self.usual * np.exp(0.6 * self.mood + self.rng.normal(0, 0.05, self.size))
        return np.where(self.rng.random(self.size) < 0.4, changed, self.prices)

    def demand(self, prices: NDArray) -> NDArray:
        return super().demand(prices) * np.exp(2 * (self.rival - prices) / self.usual)

    def lasting_slope(self) -> NDArray:
        return self.slope + 2 * (1 - self.follows)

    def columns(self) -> dict[str, NDArray]:
        return {"competitor_price": self.rival.round(2)}

    def after(self, units: NDArray) -> None:
        self.mood = 0.9 * self.mood + self.rng.normal(0, 0.035, self.size)
        self.rival = self.usual * np.exp(self.mood) * (self.prices / self.usual) ** self.follows


class Matched(Rivalled):
    """The rival follows nine tenths of each move, a week later."""

    follows = 0.9


class Promoted(Clean):
    """A cut borrows from the weeks after it, since buyers judge a price by those that they remember."""

    flags: ClassVar = {"controls": ["promo"]}

    def open(self) -> None:
        self.remembered, self.regular, self.promo = self.usual, self.usual, np.zeros(self.size, int)

    def past_prices(self) -> NDArray:
        changed = self.usual * self.rng.uniform(0.92, 1.08, self.size)
        self.regular = np.where(self.rng.random(self.size) < 0.05, changed, self.regular)
        self.promo = (self.rng.random(self.size) < 0.12) * int(self.week < self.past - 4)
        return self.regular * (1 - self.promo * self.rng.uniform(0.1, 0.3, self.size))

    def demand(self, prices: NDArray) -> NDArray:
        return super().demand(prices) * np.exp(2.5 * (self.remembered - prices) / self.usual)

    def columns(self) -> dict[str, NDArray]:
        return {"promo": self.promo}

    def after(self, units: NDArray) -> None:
        self.remembered = (self.remembered + self.prices) / 2


class Season(Clean):
    """One delivery, eight weeks of history and an end date. `cost` is what a leftover unit will fetch."""

    past, median = 8, 20.0
    flags: ClassVar = {"ends": str(FIRST_MONDAY + datetime.timedelta(weeks=past + WEEKS, days=-1))}

    def open(self) -> None:
        self.cost = np.round(0.2 * self.usual, 2)
        self.stock = np.round(self.base * (self.past + WEEKS * np.exp(self.rng.normal(0.2, 0.5, self.size)))).astype(
            int
        )

    def sell(self, mean: NDArray) -> tuple[NDArray, NDArray]:
        units = np.minimum(super().sell(mean)[0], self.stock)
        self.stock = self.stock - units
        return units, units

    def best_prices(self) -> NDArray:
        rate = (self.stock + 0.5) / (self.past + WEEKS - self.week)
        return np.maximum(super().best_prices(), self.usual * (1 - np.log(rate / self.base) / self.slope))

    def columns(self) -> dict[str, NDArray]:
        return {"stock": self.stock}

    def catalogue(self) -> dict[str, NDArray]:
        return {**super().catalogue(), "stock": self.stock, "salvage": self.cost}


FAMILIES = (Clean, AlreadyRight, LongTail, Managed, Rivalled, Matched, Promoted, Season)
Adviser = Callable[..., Mapping[str, float]]


def _write(path: Path, rows: list[tuple]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def profit(shop: Clean, advise: Adviser | None) -> float:
    """The true profit over `WEEKS` weekly lists; with no adviser, at the prices that the shop has."""
    earned = 0.0
    with tempfile.TemporaryDirectory() as name:
        for _ in range(WEEKS):
            if advise:
                shop.export(Path(name))
            listed = advise(Path(name), **shop.flags) if advise else {}
            earned += shop.trade(
                np.array([listed.get(sku, price) for sku, price in zip(shop.skus, shop.prices, strict=False)])
            )
    return earned


def informed(shop: Clean) -> Adviser:
    """The yardstick: it knows the demand, and heads for the best steady prices by at most 10% a week."""
    return lambda *_, **__: dict(
        zip(shop.skus, shop.best_prices().clip(0.9 * shop.prices, 1.1 * shop.prices).round(2), strict=False)
    )


def gains(family: type[Clean], advise: Adviser | None = None, seeds: range = range(4)) -> NDArray:
    """For each seed, the profit with `advise` over that of holding the prices, less 1. Without one, the yardstick's."""
    shops = [family(seed) for seed in seeds]
    return np.array([profit(shop, advise or informed(shop)) / profit(family(shop.seed), None) - 1 for shop in shops])


if __name__ == "__main__":
    for family in FAMILIES:
        print(f"{family.__name__}: knowing the demand gains {gains(family).mean():+.1%}")
