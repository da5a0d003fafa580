"""An invented chain of coffee shops, in which price lists can be tried. It keeps its files in the current folder.

`python shop.py open` writes a year of sales and a catalogue. `python shop.py trade prices.csv`
charges that list for a week, and brings both files up to date. `python shop.py truth` prints what the lists have really
gained. The package is never told the demand that is set here.
"""

from __future__ import annotations

import datetime
import sys
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

FIRST_WEEK, PAST_WEEKS, STORES = datetime.date(2025, 9, 29), 52, 20
# Each product's usual price, its cost, the units that a store sells in a week at that price, and its elasticity.
PRODUCTS = {
    "Espresso beans": (8.49, 6.10, 110, -2.2),
    "House blend": (7.49, 2.60, 140, -2.6),
    "Decaf": (7.99, 5.10, 50, -1.8),
    "Filter papers": (3.99, 1.20, 60, -1.5),
    "Mug": (11.99, 8.40, 25, -2.0),
    "Syrup": (5.49, 2.00, 45, -3.0),
}
USUAL, COST, UNITS, ELASTICITY = np.tile(np.array(list(PRODUCTS.values())).T, STORES)
NAMES = pl.DataFrame({"store": [f"Store {n}" for n in range(1, STORES + 1)]}).join(
    pl.DataFrame({"product": list(PRODUCTS)}), how="cross", maintain_order="left_right"
)


def mean_units(prices: NDArray, week: int) -> NDArray:
    size = np.random.default_rng(0).lognormal(0, 0.3, STORES).repeat(len(PRODUCTS))
    season = 1 + 0.15 * np.sin(2 * np.pi * week / 52)
    return UNITS * size * season * np.exp(ELASTICITY * (prices / USUAL - 1))


def sales_of(prices: NDArray, week: int) -> pl.DataFrame:
    rng = np.random.default_rng([1, week])
    busy = rng.lognormal(0, 0.05, STORES).repeat(len(PRODUCTS))
    units, day = rng.poisson(busy * mean_units(prices, week)), FIRST_WEEK + datetime.timedelta(weeks=week)
    return NAMES.select(pl.lit(str(day)).alias("week"), pl.all(), price=prices, units=units, cost=COST)


def save(sales: pl.DataFrame) -> None:
    sales.write_csv("sales.csv")
    sales.tail(NAMES.height).select("store", "product", "price", "cost").write_csv("catalogue.csv")


def open_shop() -> None:
    if taken := [name for name in ("sales.csv", "catalogue.csv") if Path(name).exists()]:
        sys.exit(f"{taken[0]} exists, and is not replaced. Move it away first.")
    rng, prices, weeks = np.random.default_rng(2), USUAL, []
    for week in range(PAST_WEEKS):  # Each store changes a price about five times a year.
        prices = np.where(rng.random(len(USUAL)) < 0.1, USUAL * rng.uniform(0.9, 1.1, len(USUAL)), prices).round(2)
        weeks.append(sales_of(prices, week))
    save(pl.concat(weeks))


def trade(price_list: str) -> None:
    sales, listed = pl.read_csv("sales.csv"), pl.read_csv(price_list).rename({"market": "store"})
    prices = NAMES.join(listed, ["store", "product"], "left", maintain_order="left")["new_price"].to_numpy()
    save(pl.concat([sales, sales_of(prices, sales["week"].n_unique())]))


def true_gain() -> float:
    """The treated stores' expected profit since the first list, over that at the prices before it, less 1."""
    prices = pl.read_csv("sales.csv")["price"].to_numpy().reshape(-1, NAMES.height)
    held, weeks = prices[PAST_WEEKS - 1], range(PAST_WEEKS, len(prices))
    is_treated = (prices[PAST_WEEKS:] != held).reshape(-1, STORES, len(PRODUCTS)).any(axis=(0, 2)).repeat(len(PRODUCTS))
    earned, otherwise = (
        sum((own[week] - COST) * mean_units(own[week], week) @ is_treated for week in weeks)
        for own in (prices, [held] * len(prices))
    )
    return float(earned / otherwise - 1)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["open"]:
            open_shop()
        case ["trade", path]:
            trade(path)
        case ["truth"]:
            print(f"The true gain in profit is {true_gain():+.1%}.")
        case _:
            sys.exit("Usage: python shop.py open | trade prices.csv | truth")
