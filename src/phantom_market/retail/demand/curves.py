"""Defines the simulated market's two demand curves, `elastic` and `normal`, in the form that a fit uses.

Prices are relative to a series' median price. A `shape` (2, S) holds two parameters for each series: the absolute
elasticity at that price, and the curvature.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from phantom_market.common.demand import log_share_beyond

# Real demand bends the other way from the normal curve, so a free fit would run into the tail where nobody buys.
LEAST_WILLING = 0.2
LARGEST_CV = 2.0
FLATTEST, STEEPEST = 0.02, 90.0
# No price changes demand by more than this, in logs.
LOG_REACH = 12.0


class DemandModel(NamedTuple):
    """`evaluate(shape (2, S), spread, price (n,))` gives the log of demand over that at the median price (n,), and its
    derivatives (2, n), where `spread` takes (..., S) to (..., n). `bends(size, highest price)` gives the bend's
    bounds, and `usual_bend` is the centre of its prior."""

    name: str
    evaluate: Callable[[NDArray, Callable[[NDArray], NDArray], NDArray], tuple[NDArray, NDArray]]
    bends: Callable[[NDArray, NDArray], tuple[NDArray, NDArray]]
    usual_bend: float

    def factor(self, shape: NDArray, price: NDArray) -> NDArray:
        """Demand over that at the median price. `shape` (2, ...) and `price` broadcast against each other."""
        whole = np.broadcast_shapes(shape.shape[1:], price.shape)
        each = np.broadcast_to(np.arange(shape[0].size).reshape(shape.shape[1:]), whole).ravel()
        own, _ = self.evaluate(
            shape.reshape(2, -1), lambda values: values[..., each], np.broadcast_to(price, whole).ravel()
        )
        return np.exp(own.clip(-LOG_REACH, LOG_REACH)).reshape(whole)


def _elastic(shape: NDArray, spread: Callable[[NDArray], NDArray], price: NDArray) -> tuple[NDArray, NDArray]:
    """The bend is curvature times size: 1 keeps the elasticity constant, and 0 is an exponential."""
    size, bend = spread(np.stack([shape[0], np.where(np.abs(shape[1]) < 1e-4, 1e-4, shape[1])]))
    bent = np.maximum(bend * (price - 1), 1e-6 - 1)
    stretched = np.log1p(bent) / bend
    return -size * stretched, np.stack([-stretched, size * (stretched - bent / (bend * (1 + bent))) / bend])


def _elastic_bends(size: NDArray, highest: NDArray) -> tuple[NDArray, NDArray]:
    """From a line, which must not end before the highest price, to a constant elasticity."""
    return -np.minimum(size, 0.95 / np.maximum(highest - 1, 1e-3)), np.ones_like(size)


def _hazard(z: NDArray) -> NDArray:
    """The slope of log Phi."""
    return np.exp(-0.5 * z * z - log_share_beyond(-z)) / np.sqrt(2 * np.pi)


# The lowest z at the median price for each log elasticity: by LEAST_WILLING, or sooner by LARGEST_CV.
_FLOORS = np.linspace(1 / LARGEST_CV - 1e-3, special.ndtri(LEAST_WILLING + 1e-4), 200)
_FLOORS_AT = np.log((1 / LARGEST_CV - _FLOORS) * _hazard(_FLOORS))


def z_and_slope(shape: NDArray) -> tuple[NDArray, NDArray]:
    """Willingness is Phi(z - slope * (price - 1)). The bend is how far z is above its floor."""
    z = np.interp(np.log(shape[0]), _FLOORS_AT, _FLOORS) + shape[1]
    return z, shape[0] / _hazard(z)


def valuation_and_cv(shape: NDArray) -> tuple[NDArray, NDArray]:
    """The market's own fields for the normal curve. The valuation is relative to the median price."""
    z, slope = z_and_slope(shape)
    return 1 + z / slope, 1 / (slope + z)


def derivatives(function: Callable[[NDArray], tuple[NDArray, ...]], shape: NDArray) -> NDArray:
    """(outputs, 2, S), by central differences."""
    steps = 1e-5 * np.eye(2)[:, :, None]
    return np.stack([np.subtract(function(shape + step), function(shape - step)) / 2e-5 for step in steps], axis=1)


def _normal(shape: NDArray, spread: Callable[[NDArray], NDArray], price: NDArray) -> tuple[NDArray, NDArray]:
    (z, slope), (dz, dslope) = z_and_slope(shape), derivatives(z_and_slope, shape)
    # The floor keeps one sale at an absurd price from bending the whole curve.
    here = np.maximum(spread(z) - spread(slope) * (price - 1), -6.0)
    log_share = log_share_beyond(-here)
    hazard = np.exp(-0.5 * here * here - log_share) / np.sqrt(2 * np.pi) * (here > -6)
    jacobian = hazard * (spread(dz) - (price - 1) * spread(dslope)) - spread(_hazard(z) * dz)
    return log_share - spread(log_share_beyond(-z)), jacobian


ELASTIC = DemandModel("elastic", _elastic, _elastic_bends, 0.5)
WILLINGNESS = DemandModel("normal", _normal, lambda size, highest: (0 * size, 0 * size + 3.5), 0.8)
CURVES = {curve.name: curve for curve in (ELASTIC, WILLINGNESS)}
