"""Linearises the model about a fit, as one round of iteratively reweighted least squares, and estimates its noise."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.retail.demand import pooling
from phantom_market.retail.demand.censoring import at_least
from phantom_market.retail.demand.levels import Drift
from phantom_market.retail.demand.model import BASE, CONTROLS, DOUBTED, Fit, PriceTerms
from phantom_market.retail.demand.panel import Block, Panel

# In estimating its noise, a series leans on the others as on so many rows of its own.
_LEANING_ROWS = 10.0
# No series is taken to have less than this share of the usual series' noise.
_STEADIEST = 0.5


class Linear(NamedTuple):
    """A block's part of the linear problem. Its columns are the D parameters, substitution, and the response.

    gram: (series, D + 2, D + 2), their weighted products. misfit, leverage: (rows,), for the next `Fit`.
    noise: (3, series), sums for the dispersion. drifting: (2, series), those for the own levels' size.
    columns, weighted: (D + 2, rows), kept only with a clock.
    """

    gram: NDArray
    misfit: NDArray
    leverage: NDArray
    noise: NDArray
    drifting: NDArray
    drift: Drift | None = None
    columns: NDArray | None = None
    weighted: NDArray | None = None


class _Working(NamedTuple):
    """Each (rows,). weights: Fisher's. counted: Newton's, less for a doubted row. noise: (3, rows)."""

    residual: NDArray
    weights: NDArray
    counted: NDArray
    misfit: NDArray
    noise: NDArray


def linearised(panel: Panel, fit: Fit, terms: PriceTerms, prior_precision: NDArray) -> list[Linear]:
    """`prior_precision` (S, D) need only be about right, since it serves for the leverages alone."""
    return [_linearised(panel, fit, terms, block, prior_precision[block.series]) for block in panel.blocks]


def _linearised(panel: Panel, fit: Fit, terms: PriceTerms, block: Block, prior_precision: NDArray) -> Linear:
    rows, series, level = block.rows, block.series, fit.own_level[block.rows]
    controls = np.vstack([panel.controls[:, rows], terms.biased[rows]])
    log_mean = block.spread(fit.parameters[series, BASE]) + terms.total[rows] + panel.season[rows]
    log_mean += level + fit.shared_level[panel.period[rows]]
    log_mean += (block.spread(fit.parameters[series, CONTROLS:].T) * controls).sum(axis=0)
    residual, weights, counted, misfit, noise = _working(panel, fit, block, log_mean)
    columns = np.vstack([np.ones(len(level)), terms.slopes[:, rows], controls, terms.crowding[rows], residual + level])

    # Each series' own level is eliminated: only what it cannot explain of a column is evidence.
    drift, smoothed, variance = None, np.broadcast_to(0.0, columns.shape), np.zeros(len(level))
    if panel.clock:
        years = panel.clock.periods[panel.period[rows]] / panel.clock.year
        drift = Drift.of(block, years, fit.drift[series], counted)
        smoothed, variance = drift.smooth(columns), drift.variance
    beyond, width = columns - smoothed, len(columns)
    weighted, gram = counted * beyond, np.empty((len(block.starts), width, width))
    for i in range(width):
        gram[:, i, i:] = gram[:, i:, i] = block.total(weighted[i] * columns[i:]).T

    # The effects that the whole shop shares give no single row any leverage.
    n_own = prior_precision.shape[1]
    covariance = np.linalg.inv(gram[:, :n_own, :n_own] + prior_precision[:, None] * np.eye(n_own))
    drifting = block.total(np.stack([smoothed[-1] * weighted[-1], counted * variance]))
    for i in range(n_own):
        moved = (block.spread(covariance[:, i].T) * beyond[:n_own]).sum(axis=0)
        variance = variance + beyond[i] * moved
        drifting[1] -= block.total(smoothed[i] * counted * moved)
    found = Linear(gram, misfit, (weights * variance).astype(np.float32), block.total(noise), drifting, drift)
    return found._replace(columns=columns.astype(np.float32), weighted=weighted.astype(np.float32)) if drift else found


def _robust_weight(misfit: NDArray) -> NDArray:
    return (DOUBTED / np.maximum(misfit, DOUBTED)) ** 4


def _capped_square(squared: NDArray, mean: NDArray) -> NDArray:
    """No row counts for the dispersion as more than four standard deviations, and a few sales for a slow seller."""
    return np.minimum(squared, 16 + 4 / mean)


def _working(panel: Panel, fit: Fit, block: Block, log_mean: NDArray) -> _Working:
    rows, is_known = block.rows, ~np.isnan(panel.units[block.rows])
    lump, dispersion = (block.spread(values[block.series]) for values in (panel.lump, fit.dispersion))
    mean = np.exp(log_mean.clip(-40.0, 60.0)) / lump
    units = np.where(is_known, panel.units[rows] / lump, mean)
    residual, weights = units / mean - 1, is_known * mean / (1 + dispersion * mean)

    # Each row is judged as if it had been left out, or a wild price would hide behind its own pull on the curve.
    left = 1 - np.minimum(fit.leverage[rows] * _robust_weight(fit.misfit[rows]), 0.95)
    deviance = units * np.log(np.maximum(units, 1e-300) / mean)
    deviance -= (units + 1 / dispersion) * (np.log1p(dispersion * units) - np.log1p(dispersion * mean))
    squared = np.maximum(2 * deviance, 1e-9) / (left * (left + fit.leverage[rows]))
    # Newton's weights, not Fisher's, which overshoot where a row sold several times its mean.
    steeper = np.maximum((1 + dispersion * units) / (1 + dispersion * mean), 0.6)
    surplus = _capped_square(weights * residual**2, mean) - left
    if panel.is_censored is not None:
        at = np.flatnonzero(panel.is_censored[rows] & is_known)
        score, information = at_least(units[at], mean[at], dispersion[at])
        squared[at] = np.where(units[at] > mean[at], squared[at], 1e-9)
        surplus[at] = _capped_square(score * residual[at], mean[at])
        residual[at], steeper[at] = score / weights[at], information / weights[at]
    misfit = np.sqrt(squared).astype(np.float32)
    counted = weights * (robust_weight := _robust_weight(misfit))
    noise = np.stack([counted * left * surplus, counted * weights * left**2, is_known * robust_weight])
    return _Working(residual / steeper, weights, counted * steeper, misfit, noise)


def next_dispersion(panel: Panel, fit: Fit, parts: list[Linear]) -> NDArray:
    """(S,): by the method of moments."""
    excess, weight, rows = np.concatenate([part.noise for part in parts], axis=1)
    found = fit.dispersion + excess / (weight + 1e-12)
    counts = rows / (1 + panel.lump / fit.usual_units / (fit.dispersion + 0.1)) ** 2
    found = pooling.leaning(counts * found, counts, _LEANING_ROWS * counts / (rows + 1e-9), panel.product)
    return _not_too_steady(found).clip(1e-5, 20)


def next_drift(panel: Panel, fit: Fit, parts: list[Linear], penalty: float, pace: float) -> NDArray:
    """(S,): by MacKay's fixed point, with a longer step since it creeps. `penalty` is that of `next_sizes`."""
    size, evidence = np.concatenate([part.drifting for part in parts], axis=1).clip(0.0)
    growth = pooling.leaning(fit.drift * size, evidence, _LEANING_ROWS, panel.product) / fit.drift
    growth *= evidence.sum() / (evidence.sum() + penalty + 1e-12)
    return _not_too_steady(fit.drift * growth.clip(0.3, 2.0) ** (1.5 * pace)).clip(1e-7, 4.0)


def _not_too_steady(variances: NDArray) -> NDArray:
    """One large and steady product, such as a paper bag, would otherwise dictate the level that all others share."""
    return np.maximum(variances, _STEADIEST * np.median(variances))
