"""Pools the estimates of many series by empirical Bayes.

A series is shrunk towards its product in other markets, and a product towards the rest of the catalogue.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# The prior standard deviations have the weight of this many products, or series.
_PRIOR_WEIGHT = 2.0
# No spread is more than this many times the usual one. A pull without precision would widen it without end.
_WIDEST = 5.0


class Usual(NamedTuple):
    """What is believed of one parameter before any data: its `centre`, and the standard deviations of a whole
    catalogue about that, of products within a catalogue, and of markets within a product."""

    centre: float
    catalogues: float
    products: float
    markets: float


def _widened(precision: NDArray, weighted: NDArray, variance: NDArray | float) -> tuple[NDArray, NDArray]:
    """Evidence about a value, as evidence about the centre that it was drawn around."""
    kept = 1 / (1 + precision * variance)
    return precision * kept, weighted * kept


def priors(precision: NDArray, weighted: NDArray, product: NDArray, usual: Usual) -> tuple[NDArray, NDArray]:
    """For each series, the mean and the variance (S,) that all the others suggest.

    `precision` is that of each series' own estimate, and `weighted` is the estimate times it.
    """
    parents, usual_spreads = [product, np.zeros(product.max() + 1, int)], [usual.markets, usual.products]
    spreads = [spread**2 for spread in usual_spreads]
    for _ in range(12):
        evidence, passed_on = [(precision, weighted)], []
        for parent, spread in zip(parents, spreads, strict=True):
            passed_on.append(own := _widened(*evidence[-1], spread))
            evidence.append((np.bincount(parent, own[0]), np.bincount(parent, own[1])))
        mean, variance = np.array([usual.centre]), np.array([usual.catalogues**2])
        for level, parent in reversed(list(enumerate(parents))):
            # Each is told what everything else says, and not its own evidence again.
            others = (evidence[level + 1][0] + 1 / variance)[parent] - passed_on[level][0]
            mean = ((evidence[level + 1][1] + mean / variance)[parent] - passed_on[level][1]) / others
            variance = 1 / others + spreads[level]
            spreads[level] = _spread(
                evidence[level][0], evidence[level][1], mean, variance, spreads[level], usual_spreads[level]
            )
    return mean, variance


def discounted(precision: NDArray, weighted: NDArray, real: NDArray, worth: NDArray) -> tuple[NDArray, NDArray]:
    """Discounts evidence of which only the share `real` comes from data. The rest comes from imputed prices."""
    say = (1 - real) * worth / (1 + worth * real * precision)
    common = say @ weighted / (say @ precision + 1e-12)
    return worth * real * precision, worth * (weighted - (1 - real) * precision * common)


def _spread(
    precision: NDArray, weighted: NDArray, mean: NDArray, variance: NDArray, spread: float, usual: float
) -> float:
    """One step of MacKay's fixed point for the variance `spread`, which is a part of `variance`."""
    informed, pull = _widened(precision, weighted - precision * mean, variance)
    found = (np.sum((spread * pull) ** 2) + _PRIOR_WEIGHT * usual**2) / (spread * informed.sum() + _PRIOR_WEIGHT)
    return float(min(found, (_WIDEST * usual) ** 2))


def leaning(amount: NDArray, weight: NDArray, lean: NDArray | float, product: NDArray) -> NDArray:
    """(S,): each series' `amount / weight`, drawn towards its product's and the catalogue's by a weight of `lean`."""
    lean = np.broadcast_to(lean, weight.shape) + 1e-12
    shared = amount.sum() / (weight.sum() + 1e-12)
    pooled = (np.bincount(product, amount)[product] + lean * shared) / (np.bincount(product, weight)[product] + lean)
    return (amount + lean * pooled) / (weight + lean)
