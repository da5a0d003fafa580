"""Demand curves for many series at once, by negative binomial likelihood, pooled towards each product.

A series is one product in one market. Its parameters are its log level, the curve's shape, and one
coefficient for each control. Prices are relative to the series' median.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from phantom_market.market.parts.normal import deviation, log_share_beyond

# Real demand bends the other way from ours, so a free fit would run into the tail where nobody buys.
LEAST_WILLING = 0.2
_LARGEST_CV = 2.0
_BLOCK = 2**16
_POOLING_ROUNDS, _MOST_STEPS = 4, 30


class Cells(NamedTuple):
    """Rows that share a series, a price and their controls, summed. Sorted by series.

    series: int (n,). price: (n,). controls: (n, K), standardised. rows, units, squares: (n,).
    """

    series: NDArray
    price: NDArray
    controls: NDArray
    rows: NDArray
    units: NDArray
    squares: NDArray

    def take(self, index: NDArray | slice) -> Cells:
        return Cells(*(column[index] for column in self))


class DemandModel(NamedTuple):
    """`evaluate(shape (series, S), series (n,), price (n,))` gives the log of demand over that at the median
    price (n,), and its derivatives (n, S). `centre` and `spread` are a weak prior on the shape."""

    evaluate: Callable[[NDArray, NDArray, NDArray], tuple[NDArray, NDArray]]
    centre: tuple[float, ...]
    spread: tuple[float, ...]
    lowest: tuple[float, ...]
    highest: tuple[float, ...]


def _hazard(z: NDArray) -> NDArray:
    """The slope of log Phi."""
    return np.exp(-0.5 * z * z - log_share_beyond(-z)) / np.sqrt(2 * np.pi)


# The lowest z at the median price for each log elasticity: by LEAST_WILLING, or sooner by _LARGEST_CV.
_FLOORS = np.linspace(1 / _LARGEST_CV - 1e-3, special.ndtri(LEAST_WILLING + 1e-4), 200)
_FLOORS_AT = np.log((1 / _LARGEST_CV - _FLOORS) * _hazard(_FLOORS))


def z_and_slope(shape: NDArray) -> tuple[NDArray, NDArray]:
    """Willingness is Phi(z - slope * (price - 1)). `shape` is (how far z is above its floor, log -elasticity)."""
    z = np.interp(shape[..., 1], _FLOORS_AT, _FLOORS) + shape[..., 0]
    return z, np.exp(shape[..., 1]) / _hazard(z)


def valuation_and_cv(shape: NDArray) -> tuple[NDArray, NDArray]:
    """The market's own fields for a `shape`. The valuation is relative to the median price."""
    z, slope = z_and_slope(shape)
    return 1 + z / slope, 1 / (slope + z)


def derivatives(function: Callable[[NDArray], tuple[NDArray, ...]], shape: NDArray) -> NDArray:
    """(outputs, series, S), by central differences."""
    steps = 1e-5 * np.eye(shape.shape[-1])
    return np.stack([np.subtract(function(shape + step), function(shape - step)) / 2e-5 for step in steps], axis=-1)


def _willing(shape: NDArray, series: NDArray, price: NDArray) -> tuple[NDArray, NDArray]:
    z, (dz, dslope) = z_and_slope(shape)[0], derivatives(z_and_slope, shape)
    here = -deviation(price, *(field[series] for field in valuation_and_cv(shape)))
    log_share = log_share_beyond(-here)
    hazard = np.exp(np.minimum(-0.5 * here * here - log_share, 20.0)) / np.sqrt(2 * np.pi)
    jacobian = (hazard - _hazard(z)[series])[:, None] * dz[series] - (hazard * (price - 1))[:, None] * dslope[series]
    return log_share - log_share_beyond(-z)[series], jacobian


def _log_log(shape: NDArray, series: NDArray, price: NDArray) -> tuple[NDArray, NDArray]:
    return shape[series, 0] * np.log(price), np.log(price)[:, None]


WILLINGNESS = DemandModel(_willing, centre=(0.8, 0.5), spread=(1.5, 1.5), lowest=(0.0, -7.0), highest=(3.5, 4.5))
LOG_LOG = DemandModel(_log_log, centre=(-1.5,), spread=(4.0,), lowest=(-100.0,), highest=(100.0,))


@dataclasses.dataclass
class Fit:
    """parameters: (series, D). covariance: (series, D, D), given any bound that binds. dispersion: (series,)."""

    curve: DemandModel
    parameters: NDArray
    covariance: NDArray
    dispersion: NDArray

    @property
    def shaping(self) -> slice:
        return slice(1, 1 + len(self.curve.centre))

    def predict(self, series: NDArray, price: NDArray, controls: NDArray) -> tuple[NDArray, NDArray]:
        """Mean units (n,), and the derivatives of their log (n, D). `series` must be sorted."""
        own = self.parameters[series[0] : series[-1] + 1]
        local = series - series[0]
        bend, jacobian = self.curve.evaluate(own[:, self.shaping], local, price)
        log_mean = own[local, 0] + bend + np.einsum("nk,nk->n", own[local, self.shaping.stop :], controls)
        # The floor keeps one sale at an absurd price from bending the whole curve.
        is_floored = log_mean < own[local, 0] - 12
        log_mean = np.clip(log_mean, own[local, 0] - 12, 60.0)
        return np.exp(log_mean), np.column_stack([np.ones(len(series)), jacobian * ~is_floored[:, None], controls])


def blocks(n: int) -> Iterator[slice]:
    return (slice(start, start + _BLOCK) for start in range(0, n, _BLOCK))


def fit_demand(curve: DemandModel, cells: Cells, products: NDArray, rounds: int = _POOLING_ROUNDS) -> Fit:
    """`products` (series,) says which series to pool. Empirical Bayes sets how strongly: thin series lean most."""
    n_series, n_controls = len(products), cells.controls.shape[1]
    rows, units = (np.bincount(cells.series, column, n_series) for column in (cells.rows, cells.units))
    level = np.log((units + 0.1 * units[units > 0].min(initial=1.0)) / np.maximum(rows, 1))
    default, vague = np.array([*curve.centre, *[0.0] * n_controls]), np.array([*curve.spread, *[1.0] * n_controls])
    centre, spread = np.tile(default, (products.max() + 1, 1)), np.tile(vague, (products.max() + 1, 1))
    parameters = np.column_stack([level, centre[products]])
    fit = Fit(curve, parameters, np.zeros(0), np.full(n_series, 0.3))
    for _ in range(rounds):
        prior_mean = np.column_stack([level, centre[products]])
        prior_precision = np.column_stack([np.full(n_series, 0.01), spread[products] ** -2])
        _maximise(fit, cells, prior_mean, prior_precision)
        fit.dispersion = _dispersion(fit, cells, products, rows)
        centre, spread = _pool(
            fit.parameters[:, 1:], fit.covariance[:, 1:, 1:], products, centre, spread, default, vague
        )
        centre[:, : len(curve.centre)] = centre[:, : len(curve.centre)].clip(curve.lowest, curve.highest)
    return fit


def _pool(
    estimates: NDArray,
    covariance: NDArray,
    products: NDArray,
    centre: NDArray,
    spread: NDArray,
    default: NDArray,
    vague: NDArray,
) -> tuple[NDArray, NDArray]:
    """Each product's centre and spread, from how far its series were drawn from the last ones, and on what evidence."""

    def total(values: NDArray) -> NDArray:
        return np.stack([np.bincount(products, column, len(centre)) for column in values.T], axis=1)

    offsets = estimates - centre[products]
    informed = np.clip(1 - np.einsum("sii->si", covariance) / spread[products] ** 2, 0, 1)
    move = (total(offsets) / spread**2 + (default - centre) / vague**2) / (total(informed) / spread**2 + vague**-2)
    scatter = total((offsets - informed * move[products]) ** 2) + 2 * (0.35 * vague) ** 2
    pooled = np.maximum(np.sqrt(scatter / (np.maximum(total(informed) - 1, 0) + 2)), 0.1 * vague)
    # A product sold in one market has nothing to lean on.
    is_alone = (np.bincount(products, minlength=len(centre)) < 2)[:, None]
    return np.where(is_alone, default, centre + move), np.where(is_alone, vague, pooled)


def _score(fit: Fit, cells: Cells, active: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """The log likelihood (series,), its gradient (series, D) and the information (series, D, D) of `active` series."""
    n, d = fit.parameters.shape
    likelihood, gradient, information = np.zeros(n), np.zeros((n, d)), np.zeros((n, d, d))
    for block in blocks(len(cells.series)):
        part = cells.take(block)
        if not (wanted := active[part.series]).any():
            continue
        part = part if wanted.all() else part.take(wanted)
        mean, jacobian = fit.predict(part.series, part.price, part.controls)
        phi = fit.dispersion[part.series]
        starts = np.flatnonzero(np.diff(part.series, prepend=-1))
        which, damping = part.series[starts], 1 / (1 + phi * mean)
        likelihood[which] += np.add.reduceat(
            part.units * np.log(mean) + (part.units + part.rows / phi) * np.log(damping), starts
        )
        gradient[which] += np.add.reduceat(jacobian * ((part.units - part.rows * mean) * damping)[:, None], starts)
        weighted = jacobian * (part.rows * mean * damping)[:, None]
        information[which] += np.add.reduceat(weighted[:, :, None] * jacobian[:, None, :], starts)
    return likelihood, gradient, information


def _maximise(fit: Fit, cells: Cells, prior_mean: NDArray, prior_precision: NDArray) -> None:
    """Fisher scoring within the curve's bounds, with a step length for each series. It updates `fit`."""
    n, d = fit.parameters.shape
    low, high = np.full(d, -np.inf), np.full(d, np.inf)
    low[fit.shaping], high[fit.shaping] = fit.curve.lowest, fit.curve.highest

    def posterior(parameters: NDArray, active: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        likelihood, gradient, information = _score(dataclasses.replace(fit, parameters=parameters), cells, active)
        pull = prior_precision * (prior_mean - parameters)
        penalty = 0.5 * np.sum(pull * (prior_mean - parameters), axis=1)
        return likelihood - penalty, gradient + pull, information + prior_precision[:, :, None] * np.eye(d)

    def covariance_given_bounds() -> NDArray:
        free = ~(((fit.parameters <= low) & (gradient < 0)) | ((fit.parameters >= high) & (gradient > 0)))
        both = free[:, :, None] & free[:, None, :]
        return np.linalg.inv(np.where(both, information, np.eye(d))) * both

    active, length = np.ones(n, bool), np.ones(n)
    value, gradient, information = posterior(fit.parameters, active)
    for _ in range(_MOST_STEPS):
        step = np.einsum("sij,sj->si", covariance_given_bounds(), gradient)
        if not (active := length * np.sum(step * gradient, axis=1) > 2e-3).any():
            break
        step *= (length / np.maximum(1, np.abs(step).max(axis=1)))[:, None]
        tried = np.clip(fit.parameters + step, low, high)
        found = posterior(tried, active)
        is_better = active & (found[0] > value)
        for kept, new in zip((fit.parameters, value, gradient, information), (tried, *found), strict=True):
            kept[is_better] = new[is_better]
        length = np.where(is_better, np.minimum(1, 2 * length), np.where(active, 0.25 * length, length))
    fit.covariance = covariance_given_bounds()


def _dispersion(fit: Fit, cells: Cells, products: NDArray, rows: NDArray) -> NDArray:
    """phi in variance = mean + phi * mean^2, by moments. A series leans on its product's as on twenty rows."""
    n, d = fit.parameters.shape
    excess, weight = np.zeros(n), np.zeros(n)
    inflation = rows / np.maximum(rows - d, 0.5 * rows + 1e-9)  # Fitted means lie closer to the data than true ones.
    for block in blocks(len(cells.series)):
        part = cells.take(block)
        mean, _ = fit.predict(part.series, part.price, part.controls)
        errors = part.squares - 2 * mean * part.units + part.rows * mean**2
        damping = (1 + fit.dispersion[part.series] * mean) ** -2.0
        excess += np.bincount(part.series, (inflation[part.series] * errors - part.rows * mean) * damping, n)
        weight += np.bincount(part.series, part.rows * mean**2 * damping, n)
    own, shared = excess / (weight + 1e-12), np.bincount(products, excess) / (np.bincount(products, weight) + 1e-12)
    return np.clip((rows * own + 20 * shared[products]) / (rows + 20), 1e-5, 20.0)
