"""Empirical Bayes: a series leans on its product in other markets, and a product on the rest of the catalogue."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# The usual spreads count as this many products, or series.
_PRIOR_WEIGHT = 2.0


class Usual(NamedTuple):
    """What is believed of one parameter before any data: its `centre`, and the standard deviations of a whole
    catalogue about that, of products within a catalogue, and of markets within a product."""

    centre: float
    catalogues: float
    products: float
    markets: float

    @property
    def variance(self) -> float:
        return self.catalogues**2 + self.products**2 + self.markets**2


def _widened(precision: NDArray, weighted: NDArray, variance: NDArray | float) -> tuple[NDArray, NDArray]:
    """Evidence about a value, as evidence about the centre that it was drawn around."""
    kept = 1 / (1 + precision * variance)
    return precision * kept, weighted * kept


def priors(precision: NDArray, weighted: NDArray, product: NDArray, usual: Usual) -> tuple[NDArray, NDArray]:
    """For each series, the mean and the variance (S,) that all the others suggest.

    `precision` is that of each series' own estimate, and `weighted` is the estimate times it.
    """
    spreads = [usual.markets**2, usual.products**2]
    for _ in range(12):
        of_series = _widened(precision, weighted, spreads[0])
        by_product = [np.bincount(product, sums) for sums in of_series]
        of_products = _widened(by_product[0], by_product[1], spreads[1])
        # Each level is told what everything else says, and not its own evidence again.
        others = of_products[0].sum() - of_products[0] + usual.catalogues**-2
        centre = (of_products[1].sum() - of_products[1] + usual.centre * usual.catalogues**-2) / others
        width = 1 / others + spreads[1]
        others = (by_product[0] + 1 / width)[product] - of_series[0]
        mean = ((by_product[1] + centre / width)[product] - of_series[1]) / others
        variance = 1 / others + spreads[0]
        spreads = [
            _spread(precision, weighted, mean, variance, spreads[0], usual.markets),
            _spread(by_product[0], by_product[1], centre, width, spreads[1], usual.products),
        ]
    return mean, variance


def _spread(
    precision: NDArray, weighted: NDArray, mean: NDArray, variance: NDArray, spread: float, usual: float
) -> float:
    """One step of MacKay's fixed point for the variance `spread`, which is a part of `variance`."""
    informed, pull = _widened(precision, weighted - precision * mean, variance)
    return float((np.sum((spread * pull) ** 2) + _PRIOR_WEIGHT * usual**2) / (spread * informed.sum() + _PRIOR_WEIGHT))


def leaning(amount: NDArray, weight: NDArray, lean: NDArray | float, product: NDArray) -> NDArray:
    """(S,): each series' `amount / weight`, drawn towards its product's and the catalogue's by a weight of `lean`."""
    lean = np.broadcast_to(lean, weight.shape) + 1e-12
    shared = amount.sum() / (weight.sum() + 1e-12)
    pooled = (np.bincount(product, amount)[product] + lean * shared) / (np.bincount(product, weight)[product] + lean)
    return (amount + lean * pooled) / (weight + lean)
