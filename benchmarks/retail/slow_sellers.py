"""Measures how well demand is estimated from order lines for products that rarely sell.

It uses invented catalogues whose true demand is known.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

import phantom_market as pm
from benchmarks.harness import Figure
from benchmarks.retail.known_shops import MONDAY
from phantom_market.retail.sales.options import ReadingOptions
from phantom_market.retail.sales.reading import read_sales

Moves = Callable[[np.random.Generator, tuple[int, int]], NDArray]


def _lasting(chance: float) -> Moves:
    def moves(rng: np.random.Generator, shape: tuple[int, int]) -> NDArray:
        set_in = np.maximum.accumulate(np.arange(shape[0])[:, None] * (rng.random(shape) > chance))
        return np.take_along_axis(rng.uniform(-0.25, 0.25, shape), set_in, axis=0)

    return moves


# The logs of prices (weeks, products), about each product's usual one.
PRICE_MOVES: dict[str, Moves] = {
    "new each week": _lasting(0.0),
    "three levels": lambda rng, shape: np.log(rng.choice([0.8, 1.0, 1.2], shape)),
    "lasting eight weeks": _lasting(7 / 8),
    "set every four weeks": lambda rng, shape: np.repeat(rng.uniform(-0.25, 0.25, shape), 4, axis=0)[: shape[0]],
    "promotions": lambda rng, shape: np.log(rng.choice([1.0, 0.8, 0.7], shape, p=[0.8, 0.1, 0.1])),
}


def catalogue(
    path: Path, moves: Moves, seed: int, n_products: int = 500, weeks: int = 104, in_baskets: bool = False
) -> pl.DataFrame:
    """Writes the lines of products that sell 0.05 to 2 times a week. Returns each one's true demand."""
    rng = np.random.default_rng([22, seed])
    usual, rate = np.round(rng.uniform(4, 30, n_products), 2), 0.05 * 40 ** rng.random(n_products)
    elasticity = -2.3 * np.exp(rng.normal(0, 0.3, n_products))
    prices = np.round(usual * np.exp(moves(rng, (weeks, n_products))), 2)
    sales = rng.poisson(rate * (prices / usual) ** elasticity * rng.gamma(25, 1 / 25, prices.shape))
    week, product = (np.repeat(index.ravel(), sales.ravel()) for index in np.indices(sales.shape))
    # A buyer takes one, or in baskets 1.6 on average.
    units = rng.geometric(1 / 1.6, len(week)) if in_baskets else np.ones(len(week), int)
    columns = {"sku": product, "units": units, "price": prices[week, product], "cost": np.round(usual / 2, 2)[product]}
    lines = pl.DataFrame({"date": MONDAY + 7 * week + rng.integers(7, size=len(week)), **columns})
    lines.sort("date", maintain_order=True).with_row_index("order_id").write_csv(path)
    truth = {"usual": usual, "rate": rate * (1.6 if in_baskets else 1), "truth": elasticity}
    return pl.DataFrame({"product": np.arange(n_products).astype(str), **truth})


def recovery(path: Path, truth: pl.DataFrame) -> dict[str, float]:
    """Expected units over the true ones, the share of periods taken for stock-outs, and how the elasticities did."""
    listed = truth.join(pl.DataFrame(pm.recommend(path)["prices"]), on="product", how="left")
    true_units = pl.col("rate") * (pl.col("price") / pl.col("usual")).fill_null(1) ** pl.col("truth")
    found = listed.select(
        units=pl.col("units").sum() / true_units.sum(),
        covered=pl.col("truth").is_between("elasticity_low", "elasticity_high").mean(),
        bias=(pl.col("elasticity") - pl.col("truth")).mean(),
    ).row(0, named=True)
    sales = read_sales(path, ReadingOptions())
    out = int(sales.rows["is_out"].sum())
    return found | {"stock_outs": out / sales.rows.height}


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "lines.csv")
        for name, moves in PRICE_MOVES.items():
            found = pl.DataFrame(
                [recovery(path, catalogue(path, moves, seed, in_baskets=seed > 2)) for seed in range(6)]
            )
            spread = {cells.name: f"from {cells.min():.3f} to {cells.max():.3f}" for cells in found}  # type: ignore[str-bytes-safe]
            mean = found.mean().row(0, named=True)
            yield Figure(
                f"prices {name}: error of expected units", abs(mean["units"] - 1), spread["units"], at_most=0.1
            )
            yield Figure("weeks taken for stock-outs", mean["stock_outs"], spread["stock_outs"], at_most=0.01)
            yield Figure("95% intervals that cover", mean["covered"], spread["covered"], at_least=0.9)
            yield Figure("mean error of the elasticities", mean["bias"], spread["bias"])
