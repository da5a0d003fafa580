"""The price in a period without a row, which no sale tells.

Taking the price before would flatten every slow seller's curve, and taking the higher of those around it would
invent an elasticity where there is none. So it is found by expectation-maximisation: it is one of the prices around,
as far as prices last, or else any of the series'; and each counts by the chance of selling nothing at it.
"""

from __future__ import annotations

import numpy as np
import polars as pl
from numpy.typing import NDArray

_ROUNDS = 25


def chain_prices(rows: pl.DataFrame) -> tuple[NDArray, NDArray]:
    """(n,): the prices, and which are known. Where markets charge alike, one's sale tells the price in all."""
    is_stated = pl.col("row").is_not_null()
    price: pl.Expr = pl.when(is_stated).then("price")
    cells = rows.group_by("product", "period").agg(elsewhere=price.median(), spread=price.log().std())
    if (spreads := cells["spread"].drop_nulls().to_numpy()).size >= 10 and np.mean(spreads < 0.02) > 0.8:
        rows = rows.join(cells, on=["product", "period"], how="left", maintain_order="left")
        price = pl.coalesce(price, "elsewhere")
    found = rows.select(pl.coalesce(price, "price"), is_known=price.is_not_null())
    return found["price"].to_numpy(), found["is_known"].to_numpy()


def unsold_prices(series: NDArray, period: NDArray, price: NDArray, sales: NDArray, is_stated: NDArray) -> NDArray:
    """(n,): `price`, with a value for the rows that are not stated. `sales` are counts, or NaN where unknown."""

    def total(values: NDArray) -> NDArray:
        return np.bincount(series, values)[series]

    index, is_known = np.arange(len(series)), ~np.isnan(sales)
    centre = total(np.log(price) * is_stated) / total(is_stated)
    x, sales, gaps = np.log(price) - centre, np.nan_to_num(sales), np.flatnonzero(~is_stated)
    # Every series begins and ends with a stated row.
    before = np.maximum.accumulate(index * is_stated)[gaps]
    after = np.minimum.accumulate(np.where(is_stated, index, len(index))[::-1])[::-1][gaps]
    is_pair = is_stated[1:] & is_stated[:-1] & (np.diff(period) == 1) & (np.diff(series) == 0)
    change = np.sum(np.diff(x)[is_pair] ** 2) / (np.sum((x[1:] ** 2 + x[:-1] ** 2)[is_pair]) + 1e-12)
    lasting = float(np.clip(1 - change, 0.0, 0.999))
    from_before, from_after = (lasting ** np.abs(period[gaps] - period[end]).clip(0, 500) for end in (before, after))
    # Where the price is the same on both sides, it has probably held.
    from_others = (1 - from_before) * (1 - from_after) * np.where(x[before] == x[after], 1 - lasting, 1.0)

    # One slope for all series is enough to weigh the candidates.
    slope, n_stated, sold = 0.0, total(is_stated)[gaps], total(sales)
    for _ in range(_ROUNDS):
        shape = np.exp((slope * x).clip(-20, 20))
        mean = shape * (sold + 1e-3) / (total(shape * is_known) + 1e-3)
        odds = is_stated * mean / np.expm1(np.minimum(mean, 5.0))
        weights = from_before * odds[before], from_after * odds[after], from_others * total(odds)[gaps] / n_stated
        candidates = x[before], x[after], (total(odds * x) / total(odds))[gaps]
        x[gaps] = sum(weight * one for weight, one in zip(weights, candidates, strict=True)) / sum(weights)

        damping = is_known / (1 + 0.1 * mean)
        spread = x - total(damping * mean * x) / (total(damping * mean) + 1e-9)
        step = np.sum(damping * (np.minimum(sales, 3 + 5 * mean) - mean) * spread) / (
            np.sum(damping * mean * spread**2) + 1
        )
        slope, last = float(np.clip(slope + np.clip(step, -1, 1), -8, 0)), slope
        if abs(slope - last) < 5e-3:
            break
    return np.where(is_stated, price, np.exp(centre + x).round(10))
