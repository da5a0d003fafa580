"""Fits the model, by penalised iteratively reweighted least squares.

Each round linearises the model, solves that exactly for the series and for all that they share, and takes a step.
Price, season and substitution are thus separated even where they move together, and the intervals allow for all three.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.retail.demand import pooling
from phantom_market.retail.demand.curves import FLATTEST, STEEPEST
from phantom_market.retail.demand.linear import Linear, linearised, next_dispersion, next_drift
from phantom_market.retail.demand.model import ABS_ELASTICITY, BASE, BIAS, CONTROLS, CURVATURE, SHAPE, WILD, Fit
from phantom_market.retail.demand.panel import Panel
from phantom_market.retail.demand.posterior import Posterior, Scales, solved
from phantom_market.retail.demand.priors import Design

# Whole steps would swing to and fro where the noise has heavy tails, so later ones go only part of the way.
_WHOLE_STEPS, _LATER_PACE, _MOST_ROUNDS = 4, 0.6, 30
# From this round on the noise is about known, and levels that explain little are shrunk away by this penalty.
_NOISE_KNOWN, _PENALTY = 3, 0.7


class Tolerance(NamedTuple):
    """A fit has converged once a whole step changes the elasticities, and the noise, by less than these shares."""

    elasticity: float
    noise: float


ROUGH, FINE = Tolerance(0.04, 0.1), Tolerance(0.015, 0.06)


class State(NamedTuple):
    """Where a fit stands. shared: its shared values. rounds: how many led here, counting those of earlier designs."""

    fit: Fit
    shared: NDArray
    scales: Scales
    rounds: int = 0


class Result(NamedTuple):
    """own_precision: (S,), of the elasticity by the series' rows alone. own_size: that elasticity times it."""

    state: State
    posterior: Posterior
    own_precision: NDArray
    own_size: NDArray
    has_converged: bool


def fit_model(design: Design, tolerance: Tolerance, start: State | None = None) -> Result:
    """Fits the rows whose units are known. It may `start` from a fit of the same series with another design."""
    state = _carried_over(design, start) if start else _first_guess(design)
    for done in range(_MOST_ROUNDS):
        pace, before = 1.0 if done < _WHOLE_STEPS else _LATER_PACE, state.fit
        state, posterior, parts = _round(design, state, pace)
        has_converged = (
            done > 0 and state.rounds > _WHOLE_STEPS and _is_still(design, before, state.fit, tolerance, pace)
        )
        if has_converged:
            break
    return Result(state, posterior, *_own_evidence(design, before, parts), has_converged)


def _first_guess(design: Design) -> State:
    panel, shared = design.panel, design.shared
    n_series, units = len(panel.product), np.nan_to_num(panel.units)
    # Capped, so that a wild row stands out from the start.
    typical = np.exp(panel.total(np.log(np.where(units > 0, units, 1.0))) / np.maximum(panel.total(units > 0), 1))
    total = panel.total(np.minimum(units, 8 * typical[panel.series])) + 0.1 * panel.lump
    usual_units = total / np.maximum(panel.total(~np.isnan(panel.units)), 1)
    parameters = np.zeros((n_series, design.width))
    parameters[:, BASE], parameters[:, SHAPE] = np.log(usual_units), (1.8, design.curve.usual_bend)
    fit = Fit(
        design.curve,
        parameters,
        substitution=np.zeros(n_series),
        dispersion=np.full(n_series, 0.3),
        drift=np.full(n_series, 0.01),
        usual_units=usual_units,
        own_level=np.zeros(len(units)),
        shared_level=np.zeros(len(panel.clock.periods) if panel.clock else 1),
        misfit=np.where(units > 8 * typical[panel.series], np.inf, 0).astype(np.float32),
        leverage=np.zeros(len(units), np.float32),
    )
    kernel_sizes = np.full(len(shared.kernels) if shared else 0, 0.01)
    scales = Scales(np.maximum(design.expected.size, 0.8), np.ones(design.spreads.shape), kernel_sizes)
    return State(fit, np.zeros(shared.size if shared else 0), scales)


def _carried_over(design: Design, state: State) -> State:
    """With no effect yet of the influences, and the usual curvature if the curve is another."""
    parameters = np.zeros((len(state.fit.parameters), design.width))
    parameters[:, : design.n_own] = state.fit.parameters[:, : design.n_own]
    if design.curve is not state.fit.curve:
        parameters[:, CURVATURE] = design.curve.usual_bend
    fit = dataclasses.replace(state.fit, curve=design.curve, parameters=parameters)
    shared = state.shared
    if design.shared and design.shared.size != len(shared):  # Its shelves are others.
        shared = np.pad(shared[: design.shared.n_levels], (0, design.shared.size - design.shared.n_levels))
        fit = dataclasses.replace(fit, substitution=0 * fit.substitution)
    return state._replace(fit=fit, shared=shared)


def _round(design: Design, state: State, pace: float) -> tuple[State, Posterior, list[Linear]]:
    panel, fit, penalty = design.panel, state.fit, _PENALTY if state.rounds >= _NOISE_KNOWN else 0.0
    terms = fit.price_terms(panel)
    series, products, _ = design.levels(state.scales.usual_size, state.scales.spread_factors)
    prior_precision = 1 / (series.variance + products.variance[series.parent])
    parts = linearised(panel, fit, terms, prior_precision)
    posterior = solved(design, fit, state.shared, state.scales, parts, penalty)

    wanted, shared = (values[..., 0] for values in posterior.values(design, posterior.verdict.shared.mean[:, None]))
    parameters = _stepped(
        design, fit, pace * (_bent_within_bounds(design, wanted, parts, prior_precision) - fit.parameters)
    )
    # A period far from its forecast makes the linear problem ask for far too long a step.
    shared_step = (shared - state.shared).clip(-2.0, 2.0)
    shared = state.shared + pace * shared_step
    moved = dataclasses.replace(
        fit,
        parameters=parameters,
        dispersion=fit.dispersion + pace * (next_dispersion(panel, fit, parts) - fit.dispersion),
        usual_units=_usual_units(panel, fit, terms.total),
        misfit=np.concatenate([part.misfit for part in parts]),
        leverage=np.concatenate([part.leverage for part in parts]),
    )
    if design.shared:
        own_level = design.shared.own_levels(panel, parts, (parameters - fit.parameters) / pace, shared_step)
        moved = dataclasses.replace(
            moved,
            substitution=shared[design.shared.column],
            drift=next_drift(panel, fit, parts, penalty, pace) if state.rounds else fit.drift,
            own_level=fit.own_level + pace * (own_level - fit.own_level).clip(-1.5, 1.5),
            shared_level=design.shared.by_period(shared),
        )
    return State(moved, shared, posterior.scales, state.rounds + 1), posterior, parts


def _bent_within_bounds(design: Design, wanted: NDArray, parts: list[Linear], prior_precision: NDArray) -> NDArray:
    """A curvature that is held at its bound leaves the base and the elasticity to make up for it."""
    bounds = design.curve.bends(wanted[:, ABS_ELASTICITY].clip(FLATTEST), design.panel.highest_sold)
    beyond = wanted[:, CURVATURE] - wanted[:, CURVATURE].clip(*bounds)
    gram = np.concatenate([part.gram[:, :CONTROLS, :CONTROLS] for part in parts])
    precision = gram[:, :CURVATURE, :CURVATURE] + prior_precision[:, None, :CURVATURE] * np.eye(CURVATURE)
    made_up = np.linalg.solve(precision, gram[:, :CURVATURE, CURVATURE:])[..., 0] * beyond[:, None]
    return wanted + np.pad(np.column_stack([made_up, -beyond]), ((0, 0), (0, design.width - CONTROLS)))


def _stepped(design: Design, fit: Fit, step: NDArray) -> NDArray:
    """The parameters after a step that is not too long, and within their bounds."""
    reach = np.ones_like(step)
    reach[:, BASE], reach[:, ABS_ELASTICITY] = 2.0, 1 + fit.parameters[:, ABS_ELASTICITY]
    moved = fit.parameters + step / np.maximum(np.abs(step / reach).max(axis=1, keepdims=True), 1.0)
    moved[:, ABS_ELASTICITY] = size = moved[:, ABS_ELASTICITY].clip(FLATTEST, STEEPEST)
    moved[:, CURVATURE] = moved[:, CURVATURE].clip(*design.curve.bends(size, design.panel.highest_sold))
    return moved


def _usual_units(panel: Panel, fit: Fit, by_price: NDArray) -> NDArray:
    counts = ~np.isnan(panel.units) & (fit.misfit < WILD)
    sold, exposure = panel.total(np.where(counts, panel.units, 0.0)), panel.total(counts * np.exp(by_price))
    return np.maximum(sold, 0.1 * panel.lump) / np.where(exposure > 0, exposure, 1.0)


def _is_still(design: Design, before: Fit, after: Fit, tolerance: Tolerance, pace: float) -> bool:
    size = before.parameters[:, ABS_ELASTICITY]
    moved = np.mean(np.abs(after.parameters[:, ABS_ELASTICITY] - size) / (size + 1))
    moved += np.abs(after.substitution - before.substitution).mean()
    noise = after.dispersion + before.drift + design.panel.lump / after.usual_units
    changed = (np.abs(after.dispersion - before.dispersion) + np.abs(after.drift - before.drift)) / noise
    return bool(moved < tolerance.elasticity * pace and np.quantile(changed, 0.9) < tolerance.noise)


def _own_evidence(design: Design, fit: Fit, parts: list[Linear]) -> tuple[NDArray, NDArray]:
    """What each series' rows alone say of its elasticity, whatever its other parameters are, within reason."""
    own, panel = slice(design.n_own), design.panel
    gram, others = np.concatenate([part.gram for part in parts]), np.arange(design.n_own) != ABS_ELASTICITY
    information, score = gram[:, own, own], gram[:, own, -1]
    rest = information[:, others][..., others] + np.diag(np.r_[0.01, np.ones(design.n_own - 2)])
    along = np.linalg.solve(rest, information[:, others, ABS_ELASTICITY, None])[..., 0]
    precision = information[:, ABS_ELASTICITY, ABS_ELASTICITY] - np.sum(
        along * information[:, ABS_ELASTICITY, others], 1
    )
    seen = fit.parameters[:, ABS_ELASTICITY] - fit.parameters[:, BIAS]
    weighted = precision.clip(0) * seen + score[:, ABS_ELASTICITY] - np.sum(along * score[:, others], axis=1)
    if panel.real is None or panel.worth is None:
        return precision.clip(0), weighted
    return pooling.discounted(precision.clip(0), weighted, panel.real, panel.worth)
