"""Fits a negative binomial model of demand to many series at once.

    log mean units = base + curve(price) + controls . effects - substitution * log(appeal) + own level + shared level

The method is penalised iteratively reweighted least squares. Each iteration solves first for the values that the series
share, with each series' own parameters eliminated, and then for those parameters. Price, season and substitution are
thus separated even where they move together, and the intervals allow for all three.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.demand import log_crowding
from phantom_market.retail.demand import pooling
from phantom_market.retail.demand.censoring import at_least
from phantom_market.retail.demand.curves import FLATTEST, LOG_REACH, STEEPEST, DemandModel
from phantom_market.retail.demand.levels import Drift
from phantom_market.retail.demand.panel import Block, Panel
from phantom_market.retail.demand.pooling import Usual
from phantom_market.retail.demand.shared import Linear, Shared

# A series' parameters. The controls' effects follow.
BASE, SIZE, BEND, CONTROLS = 0, 1, 2, 3
SHAPE = slice(SIZE, CONTROLS)

_USUAL_SIZE, _USUAL_EFFECT = Usual(1.8, 1.5, 1.0, 0.5), Usual(0.0, 1.0, 0.25, 0.1)
# At these numbers of standard deviations from what the others predict, a row is downweighted, and is an outlier.
_DOUBTED, _WILD = 3.0, 6.0
_WHOLE_STEPS, _MOST_ROUNDS = 5, 30
TOLL = 0.7
# The precision that holds a parameter on its bound.
_HELD = 1e9


@dataclasses.dataclass
class Fit:
    """parameters: (S, D). covariance: (S, D + 1, D + 1), of those and the series' substitution.

    substitution, dispersion, drift: (S,). The variance of units is lump * mean + dispersion * mean^2, and drift is that
    of the series' own level. usual_units: (S,), a period's at the median prices, over all levels and controls.
    own_level, misfit: (n,); the latter in standard deviations.
    shared_level: (T,), whose shocks have an sd of shared_noise.
    own_size: (S,), the size of the elasticity by the series' rows alone, times its precision `own_precision`.
    shared: the state of what the series share, from which a further fit can go on.
    """

    curve: DemandModel
    parameters: NDArray
    covariance: NDArray
    substitution: NDArray
    dispersion: NDArray
    drift: NDArray
    usual_units: NDArray
    own_level: NDArray
    misfit: NDArray
    shared_level: NDArray
    own_size: NDArray
    own_precision: NDArray
    shared_noise: float = 0.0
    shared: Shared | None = None

    @property
    def shape(self) -> NDArray:
        return self.parameters[:, SHAPE].T

    def on_curve(self, series: NDArray, price: NDArray) -> NDArray:
        """Demand at relative prices (..., len(series)), over that at the median price, before any substitution."""
        return self.curve.factor(self.shape[:, series], price)

    def by_price(self, panel: Panel) -> NDArray:
        """(n,): the log of what its own and its rivals' prices do to each row."""
        own, crowding, _ = _price_terms(panel, self)
        return own + self.substitution[panel.series] * crowding + _exposure(panel)

    def by_controls(self, panel: Panel, without: Collection[int] = ()) -> NDArray:
        """(n,): the log of what the controls do to each row."""
        used = (k for k in range(len(panel.controls)) if k not in without)
        return sum(
            (self.parameters[panel.series, CONTROLS + k] * panel.controls[k] for k in used), np.zeros(len(panel.series))
        )

    def by_time(self, panel: Panel) -> NDArray:
        return self.parameters[panel.series, BASE] + self.own_level + self.shared_level[panel.period]

    def predict(self, panel: Panel) -> NDArray:
        """(n,): the mean units of the panel that was fitted, its hidden rows included."""
        return np.exp(self.by_time(panel) + self.by_price(panel) + self.by_controls(panel))

    def wild_rows(self, panel: Panel) -> NDArray:
        """bool (n,): the outliers, far from what the other rows predict, unless other markets had the same surprise."""
        ratio, far = panel.units / self.predict(panel), np.log(panel.price) ** 2
        # A price unlike all the others bends the curve towards itself, so less of a surprise tells against it.
        others = (panel.total(far)[panel.series] - far) / np.maximum(np.bincount(panel.series)[panel.series] - 1, 1)
        is_lone = (far > 9 * others) & (far > 0.35**2) & (others > 1e-4)
        doubted = np.flatnonzero(
            (self.misfit > _DOUBTED) & (np.abs(np.log(ratio + 1e-9)) > np.where(is_lone, 0.3, 0.7))
        )
        key = (panel.product[panel.series[doubted]].astype(np.int64) << 32) + 2 * panel.period[doubted]
        _, which, counts = np.unique(key + (ratio[doubted] > 1), return_inverse=True, return_counts=True)
        is_wild = np.zeros(len(ratio), bool)
        is_wild[doubted] = (counts[which] < 3) | (panel.clock is None)
        return is_wild & (is_lone | (self.misfit > _WILD))


def fit_demand(curve: DemandModel, panel: Panel) -> Fit:
    """Fits the rows whose units are known."""
    fit, n_controls = _first_guess(curve, panel), len(panel.controls)
    usual = [_USUAL_SIZE, Usual(curve.usual_bend, 0.8, 0.4, 0.3), *[_USUAL_EFFECT] * n_controls]
    prior_mean = fit.parameters.copy()
    prior_variance = np.tile([100.0, *(one.variance for one in usual)], (len(prior_mean), 1))
    highest = highest_sold(panel)
    fit.shared = shared = Shared(panel) if panel.clock else None
    leverage, trust = np.zeros((2, len(panel.series)), np.float32)
    is_held = np.zeros(prior_mean.shape, bool)

    for done in range(_MOST_ROUNDS):
        # Whole steps would swing to and fro where the noise has heavy tails.
        pace = 1.0 if done < _WHOLE_STEPS else 0.6
        # Once the noise is known, levels that explain little are shrunk away, or they would add noise to forecasts.
        toll = TOLL * (done >= 3)
        parts = linearised(panel, fit, 1 / prior_variance + _HELD * is_held, leverage, trust)
        gram = np.concatenate([part.gram for part in parts])
        precision = gram[:, :-2, :-2] + np.eye(len(usual) + 1) / prior_variance[:, None]
        gradient = gram[:, :-2, -1] + (prior_mean - fit.parameters) / prior_variance
        free = np.linalg.inv(precision)
        is_held = _held_by_bounds(fit, gradient, highest)
        held = np.linalg.inv(precision + _HELD * is_held[:, None] * np.eye(len(usual) + 1))
        if shared:
            gradient -= shared.step(fit, parts, held, gradient, pace, toll)

        # What a series says of each parameter by itself, beyond a bound or not, is what it passes on to the others.
        step = _times(held, gradient)
        estimates = fit.parameters + np.where(is_held, _times(free, gradient), step)
        variances = np.where(is_held, np.einsum("sii->si", free), np.einsum("sii->si", held))
        own_precision = np.maximum(1 / variances - 1 / prior_variance, 0.0)
        weighted = own_precision * prior_mean + (estimates - prior_mean) / variances
        for index, one in enumerate(usual, start=SIZE):
            evidence = own_precision[:, index], weighted[:, index]
            if index < CONTROLS and panel.real is not None and panel.worth is not None:
                evidence = pooling.discounted(*evidence, panel.real, panel.worth)
            if index == SIZE:
                fit.own_precision, fit.own_size = evidence
            mean, variance = pooling.priors(*evidence, panel.product, one, panel.kind)
            # The rows count in full in each round, so the prior's mean makes up for what was discounted.
            wanted = (evidence[1] + mean / variance) / (evidence[0] + 1 / variance)
            mean = wanted + variance * (wanted * own_precision[:, index] - weighted[:, index])
            prior_mean[:, index] += pace * (mean - prior_mean[:, index])
            prior_variance[:, index] = variance

        step = take_step(fit, pace * step, highest)
        if shared:
            shared.move_levels(fit, parts, step / pace, pace)
        change = settle_noise(panel, fit, parts, pace, toll)
        # An elasticity that is held at its bound is no more certain for that.
        fit.covariance[:, :-1, :-1] = np.where(is_held[:, SIZE, None, None], free, held)
        distance = np.quantile(np.einsum("si,sij,sj->s", step, precision, step), 0.9)
        # Series that say little each take short steps by that measure, though all may still be moving together.
        distance = max(distance, abs(step[:, SIZE].mean()))
        if done >= _WHOLE_STEPS and distance < 0.02 and change < 0.04 and (not shared or shared.has_settled):
            break
    surer, truly = (
        1 / (values + 1 / prior_variance[:, SIZE]) for values in (own_precision[:, SIZE], fit.own_precision)
    )
    fit.covariance[:, SIZE, SIZE] += truly - surer
    if shared:
        shared.widen(fit, parts)
    return fit


def linearised(panel: Panel, fit: Fit, firmness: NDArray, leverage: NDArray, trust: NDArray) -> list[Linear]:
    """Each block's part of the linear problem at the fit as it stands. `_linearise` explains the arguments."""
    own, crowding, share = _price_terms(panel, fit)
    _settle_usual_units(panel, fit, own + fit.substitution[panel.series] * crowding + _exposure(panel))
    return [_linearise(panel, fit, block, crowding, share, firmness, leverage, trust) for block in panel.blocks]


def size_slopes(panel: Panel, fit: Fit) -> NDArray:
    """(n,): the derivative of each row's log mean by its series' size, as `linearised` takes it."""
    slopes = np.concatenate([_curve(panel, fit, block)[1][0] for block in panel.blocks])
    return slopes * (1 - fit.substitution[panel.series] * _price_terms(panel, fit)[2])


def highest_sold(panel: Panel) -> NDArray:
    """(S,): the highest relative price at which something was sold, or 1."""
    starts = np.flatnonzero(np.diff(panel.series, prepend=-1))
    return np.maximum.reduceat(np.where(panel.units > 0, panel.price, 1.0), starts)


def _times(matrices: NDArray, vectors: NDArray) -> NDArray:
    return np.einsum("sij,sj->si", matrices, vectors)


def _exposure(panel: Panel, rows: slice = slice(None)) -> NDArray | float:
    return 0.0 if panel.exposure is None else panel.exposure[rows]


def _first_guess(curve: DemandModel, panel: Panel) -> Fit:
    n_series, n, units = len(panel.product), len(panel.series), np.nan_to_num(panel.units)
    # Capped, so that a wild row stands out from the start.
    typical = np.exp(panel.total(np.log(np.where(units > 0, units, 1.0))) / np.maximum(panel.total(units > 0), 1))
    total = panel.total(np.minimum(units, 8 * typical[panel.series])) + 0.1 * panel.lump
    usual_units = total / np.maximum(panel.total(~np.isnan(panel.units)), 1)
    parameters = np.zeros((n_series, CONTROLS + len(panel.controls)))
    parameters[:, BASE], parameters[:, SHAPE] = np.log(usual_units), (_USUAL_SIZE.centre, curve.usual_bend)
    width, each = parameters.shape[1] + 1, np.zeros(n_series)
    return Fit(
        curve,
        parameters,
        covariance=np.zeros((n_series, width, width)),
        substitution=each,
        dispersion=each + 0.3,
        drift=each + 0.01,
        usual_units=usual_units,
        own_level=np.zeros(n),
        misfit=np.where(units > 8 * typical[panel.series], np.inf, 0).astype(np.float32),
        shared_level=np.zeros(len(panel.clock.periods) if panel.clock else 1),
        own_size=each,
        own_precision=each,
    )


def _held_by_bounds(fit: Fit, gradient: NDArray, highest: NDArray) -> NDArray:
    """bool (S, D): the parameters that lie on a bound, and that `gradient` pushes beyond it."""
    is_held = np.zeros(gradient.shape, bool)
    for index, (low, high) in ((SIZE, (FLATTEST, STEEPEST)), (BEND, fit.curve.bends(fit.shape[0], highest))):
        values = fit.parameters[:, index]
        is_held[:, index] = np.where(gradient[:, index] < 0, values <= low + 1e-6, values >= high - 1e-6)
    return is_held


def take_step(fit: Fit, step: NDArray, highest: NDArray) -> NDArray:
    """Moves the parameters, not too far and within their bounds. Returns the step that was taken."""
    reach = np.ones_like(step)
    reach[:, BASE], reach[:, SIZE] = 2.0, 1 + fit.parameters[:, SIZE]
    moved = fit.parameters + step / np.maximum(np.abs(step / reach).max(axis=1, keepdims=True), 1.0)
    moved[:, SIZE] = moved[:, SIZE].clip(FLATTEST, STEEPEST)
    moved[:, BEND] = moved[:, BEND].clip(*fit.curve.bends(moved[:, SIZE], highest))
    step, fit.parameters = moved - fit.parameters, moved
    return step


def _curve(panel: Panel, fit: Fit, block: Block) -> tuple[NDArray, NDArray]:
    """The log of the curve at a block's rows, and its derivatives (2, rows).

    Where a price was guessed they are means over what it may have been. At one middle price, every empty period would
    lie between those that sold, and bend the curve.
    """
    shape, price = fit.shape[:, block.series], panel.price[block.rows]
    if panel.spread is None or not (rows := np.flatnonzero(panel.spread[1, block.rows])).size:
        return fit.curve.evaluate(shape, block.spread, price)
    below, above = panel.spread[:, block.rows]
    own, slopes = fit.curve.evaluate(shape, block.spread, price * np.exp(-below))
    series = panel.series[block.rows][rows] - block.series.start
    dearer = fit.curve.evaluate(shape, lambda values: values[..., series], price[rows] * np.exp(above[rows]))
    chance = below[rows] / (below[rows] + above[rows])
    own[rows] += chance * (dearer[0] - own[rows])
    slopes[:, rows] += chance * (dearer[1] - slopes[:, rows])
    return own, slopes


def _price_terms(panel: Panel, fit: Fit) -> tuple[NDArray, NDArray, NDArray]:
    """Each (n,): the log of the curve; minus the log of the shelf's appeal; and the row's share of that appeal."""
    own = np.concatenate([_curve(panel, fit, block)[0] for block in panel.blocks]).clip(-LOG_REACH, LOG_REACH)
    if (rivals := panel.rivals) is None:
        return own, *[np.broadcast_to(0.0, own.shape)] * 2  # type: ignore[return-value]
    usual = fit.usual_units[panel.series]
    wanted = usual * np.exp(own)
    total = np.bincount(rivals, wanted)
    crowding = log_crowding(total / np.bincount(rivals, usual))
    has_rivals = panel.has_rivals[panel.series]
    return own, crowding[rivals] * has_rivals, wanted / total[rivals] * has_rivals


def _settle_usual_units(panel: Panel, fit: Fit, by_price: NDArray) -> None:
    counts = ~np.isnan(panel.units) & (fit.misfit < _WILD)
    sold = panel.total(np.where(counts, panel.units, 0.0))
    exposure = panel.total(counts * np.exp(by_price))
    fit.usual_units = np.maximum(sold, 0.1 * panel.lump) / np.where(exposure > 0, exposure, 1.0)


def _linearise(
    panel: Panel,
    fit: Fit,
    block: Block,
    crowding: NDArray,
    share: NDArray,
    firmness: NDArray,
    leverage: NDArray,
    trust: NDArray,
) -> Linear:
    """`firmness` (S, D) is the priors' precision.

    It also updates the block's rows of `fit.misfit`, and of `leverage` and `trust`, which the next round uses.
    """
    rows, series = block.rows, block.series
    own, slopes = _curve(panel, fit, block)
    substitution, lump, dispersion = (
        block.spread(values[series]) for values in (fit.substitution, panel.lump, fit.dispersion)
    )
    controls, level = panel.controls[:, rows], fit.own_level[rows]
    log_mean = (
        own.clip(-LOG_REACH, LOG_REACH) + substitution * crowding[rows] + level + fit.shared_level[panel.period[rows]]
    )
    log_mean += block.spread(fit.parameters[series, BASE]) + _exposure(panel, rows)
    log_mean += (block.spread(fit.parameters[series, CONTROLS:].T) * controls).sum(axis=0)
    is_known = ~np.isnan(panel.units[rows])
    mean = np.exp(log_mean.clip(-40.0, 60.0)) / lump
    units = np.where(is_known, panel.units[rows] / lump, mean)
    residual, weights = units / mean - 1, is_known * mean / (1 + dispersion * mean)

    # Each row is judged as if it had been left out, or a wild price would hide behind its own pull on the curve.
    left = 1 - np.minimum(leverage[rows] * trust[rows], 0.95)
    deviance = units * np.log(np.maximum(units, 1e-300) / mean)
    deviance -= (units + 1 / dispersion) * np.log1p(dispersion * (units - mean) / (1 + dispersion * mean))
    squared = np.maximum(2 * deviance, 1e-9) / (left * (left + leverage[rows]))
    # Newton's weights, not Fisher's, which overshoot where a row sold several times its mean.
    steeper = np.maximum((1 + dispersion * units) / (1 + dispersion * mean), 0.6)
    surplus = np.minimum(weights * residual**2, 16 + 4 / mean) - left
    if panel.is_censored is not None:
        at = np.flatnonzero(panel.is_censored[rows] & is_known)
        score, information = at_least(units[at], mean[at], dispersion[at])
        squared[at] = np.where(units[at] > mean[at], squared[at], 1e-9)
        surplus[at] = np.minimum(score * residual[at], 16 + 4 / mean[at])
        residual[at], steeper[at] = score / weights[at], information / weights[at]
    fit.misfit[rows], trust[rows] = np.sqrt(squared), np.minimum(_DOUBTED**2 / squared, 1.0) ** 2
    counted = weights * trust[rows]
    noise = block.total(np.stack([counted * left * surplus, counted * weights * left**2, is_known * trust[rows]]))
    counted, residual = counted * steeper, residual / steeper
    columns = np.vstack(
        [np.ones(len(mean)), slopes * (1 - substitution * share[rows]), controls, crowding[rows], residual + level]
    )
    drift, beyond, variance, drifting = None, columns, np.zeros(len(mean)), np.zeros((2, len(block.starts)))
    if panel.clock:
        years = panel.clock.periods[panel.period[rows]] / panel.clock.year
        drift = Drift.of(block, years, fit.drift[series], counted)
        smoothed = drift.smooth(columns)
        beyond, variance = columns - smoothed, drift.variance
    weighted, width = counted * beyond, len(columns)
    gram = np.empty((len(block.starts), width, width))
    for i in range(width):
        gram[:, i, i:] = gram[:, i:, i] = block.total(weighted[i] * columns[i:]).T
    covariance = np.linalg.inv(gram[:, :-2, :-2] + firmness[series, None] * np.eye(width - 2))
    for i in range(width - 2):
        moved = (block.spread(covariance[:, i].T) * beyond[:-2]).sum(axis=0)
        variance = variance + beyond[i] * moved
        if drift:
            drifting[1] -= block.total(smoothed[i] * counted * moved)
    leverage[rows] = weights * variance
    if not drift:
        return Linear(gram, noise, drifting)
    drifting += block.total(np.stack([smoothed[-1] * weighted[-1], counted * drift.variance]))
    return Linear(gram, noise, drifting, drift, columns.astype(np.float32), weighted.astype(np.float32))


def settle_noise(panel: Panel, fit: Fit, parts: list[Linear], pace: float, toll: float) -> float:
    """Updates the dispersions and the drifts. Returns how much the usual series' noise changed, as a share."""
    excess, weight, rows = np.concatenate([part.noise for part in parts], axis=1)
    drift, before, poisson = fit.drift, fit.dispersion, panel.lump / fit.usual_units
    # A series leans on the others as on ten rows of its own.
    found = fit.dispersion + excess / (weight + 1e-12)
    counts = rows / (1 + poisson / (before + 0.1)) ** 2
    found = pooling.leaning(counts * found, counts, 10 * counts / (rows + 1e-9), panel.product).clip(1e-5, 20.0)
    fit.dispersion = before + pace * (found - before)
    if panel.clock and fit.covariance.any():
        size, evidence = np.concatenate([part.drifting for part in parts], axis=1).clip(0.0)
        # MacKay's fixed point creeps, so its step is doubled.
        growth = pooling.leaning(fit.drift * size, evidence, 10.0, panel.product) / fit.drift
        growth *= evidence.sum() / (evidence.sum() + toll + 1e-12)
        fit.drift = (fit.drift * growth.clip(0.3, 2.0) ** 2).clip(1e-7, 4.0)
    change = np.abs(fit.dispersion - before) + np.abs(fit.drift - drift)
    return float(np.quantile(change / (fit.dispersion + poisson + drift), 0.9))
