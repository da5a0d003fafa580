"""Holds the Bayesian hierarchical model of the long-run response to a price, which `response` iterates.

It sets the priors, computes the exact posterior of the linearised model, and draws from that posterior.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.retail.demand import pooling
from phantom_market.retail.demand.competitor import following
from phantom_market.retail.demand.curves import ELASTIC, FLATTEST, STEEPEST
from phantom_market.retail.demand.expectations import Expected, Verdict, judged
from phantom_market.retail.demand.explanations import Average, Priors, Question, average
from phantom_market.retail.demand.fitted import Fitted
from phantom_market.retail.demand.hierarchy import Evidence, Hierarchy, Level, paired_normals
from phantom_market.retail.demand.influences import influences
from phantom_market.retail.demand.model import BASE, BEND, CONTROLS, SIZE, highest_sold, size_slopes, take_step
from phantom_market.retail.demand.shared import MOST_SUBSTITUTION, Linear

_FEWEST_DRAWS, _MOST_DRAWS, _DRAWN_VALUES = 64, 400, 1_500_000
# The usual standard deviations of the elasticity, as a share of it, of the bend, and of a standardised control's
# effect: among a product's markets, a category's products, and the categories. They count as so many observations.
_SPREADS = np.array([[0.15, 0.15, 0.05], [0.25, 0.2, 0.15], [0.12, 0.1, 0.08]])
_PRIOR_WEIGHT = 2.0
_USUAL_BEND, _USUAL_PULL = (0.25, 0.55), (0.8, 1.0)
_NONE = 1e-4


class Slopes(NamedTuple):
    """All that says how units answer prices, for S series. Draws from the posterior put an axis before that one.

    shape: (2, ..., S), the curve's. substitution: (..., S).
    followed: (..., S), the elasticity that a competitor gives back by following a move.
    """

    shape: NDArray
    substitution: NDArray
    followed: NDArray

    def of(self, series: NDArray) -> Slopes:
        return Slopes(*(values[..., series] for values in self))


class Posterior(NamedTuple):
    """The global values are first the fit's shared ones, and then the verdict's coefficients. Given the latter, the
    former have the mean `rest_mean - rest_by_shared @ coefficients` and the covariance `rest_covariance`."""

    hierarchy: Hierarchy
    loadings: NDArray
    verdict: Verdict
    rest_mean: NDArray
    rest_by_shared: NDArray
    rest_covariance: NDArray

    def global_values(self, coefficients: NDArray) -> NDArray:
        """(G, n), for `coefficients` (its number, n)."""
        return np.vstack([self.rest_mean[:, None] - self.rest_by_shared @ coefficients, coefficients])


class ResponseModel:
    """A series' parameters are `offset + loadings @ coefficients`. The first `n_own` also have a part of its own."""

    def __init__(self, fitted: Fitted, expected: Expected) -> None:
        sales, panel, fit = fitted.sales, fitted.panel, fitted.fit
        self.is_listed = sales.column("is_listed", False)
        added = influences(panel, self.is_listed, sales.is_price_known, sales.column("planned_move", 0.0))
        added["bias"] = np.zeros(len(panel.series))
        self.expected, self.influences, self.following = expected, list(added), following(sales)
        self.panel = dataclasses.replace(panel, controls=np.vstack([panel.controls, *added.values()]))
        self.fit = dataclasses.replace(
            fit,
            parameters=np.pad(fit.parameters, ((0, 0), (0, len(added)))),
            own_level=fit.own_level.copy(),
            misfit=fit.misfit.copy(),
            shared=copy.copy(fit.shared),
        )
        self.n_own, self.highest = fit.parameters.shape[1], highest_sold(panel)
        self.offset = self.fit.parameters * (np.arange(self.fit.parameters.shape[1]) == BASE)
        controls = [f"control_{k}" for k in range(len(panel.controls))]
        self.names = ["scale", "by_margin", "substitution", "bend", *controls, *added]
        self.priors = {"by_margin": (0.9, 0.5), **dict.fromkeys(controls, (0.0, 1.0))}
        self.priors["bend"] = _USUAL_BEND if fit.curve is ELASTIC else (fit.curve.usual_bend, 0.8)
        # From the effect of the standardised column to the elasticity by the competitor's price.
        self.pull_unit = (panel.total(~np.isnan(sales.competitor_prices())) > 0).astype(float)
        self.spreads = _SPREADS[:, [0, 0, 1, *[2] * len(controls)]]
        if sales.has_competitor:
            scale = fitted.control_scales[-1] if panel.controls[-1].any() else 1.0
            self.priors[controls[-1]] = (_USUAL_PULL[0] * scale, _USUAL_PULL[1] * scale)
            self.spreads[:, -1] = 2 * _SPREADS[:, 0] * scale
            self.pull_unit /= scale
        self.parents, self.spread_factors = self._parents(), np.ones(self.spreads.shape)
        self.usual_size = np.maximum(expected.size, 0.8)

    def _parents(self) -> list[NDArray]:
        """Each series' product, each product's category, and the shop."""
        panel = self.panel
        _, first, product = np.unique(panel.product, return_index=True, return_inverse=True)
        kind = np.unique((panel.category if panel.kind is None else panel.kind)[first], return_inverse=True)[1]
        return [product, kind, np.zeros(kind.max() + 1, int)]

    def settle_bias(self) -> None:
        """The last regressor flattens the curve at the shop's own prices, and not at ours.

        It has exactly the form of a smaller elasticity, so that nothing but our own prices can tell the two apart.
        """
        self.panel.controls[-1] = -size_slopes(self.panel, self.fit) * ~self.is_listed

    def pull(self, parameters: NDArray) -> NDArray:
        """(n, S): the elasticity by the competitor's price, from `parameters` (S, D, n)."""
        return (parameters[:, self.n_own - 1].T * self.pull_unit).clip(0)

    def levels(self) -> list[Level]:
        found, size = [], self.usual_size
        for depth, (parent, spreads) in enumerate(zip(self.parents, self.spreads * self.spread_factors, strict=True)):
            # With one market a series is its product, and one category is the shop.
            is_idle = len(parent) == (parent.max() + 1 if depth == 0 else 1) and depth != 1
            spread = np.tile(spreads * (_NONE if is_idle else 1), (len(parent), 1))
            spread[:, SIZE] *= size
            spread[:, BASE] = _NONE if depth else 10.0
            found.append(Level(parent, spread**2))
            size = np.bincount(parent, size) / np.bincount(parent)
        return found

    def firmness(self) -> NDArray:
        """(S, D): about the precision of each series' prior."""
        series, products, _ = self.levels()
        own = 1 / (series.variance + products.variance[series.parent])
        return np.pad(own, ((0, 0), (0, len(self.influences))), constant_values=1e6)

    def loadings(self) -> NDArray:
        """(S, D, coefficients)."""
        n_series, width = self.offset.shape
        found = np.zeros((n_series, width, len(self.names)))
        found[:, BEND:, self.names.index("bend") :] = np.eye(width - BEND)
        # The scale acts alike on all series, as the bias does. Otherwise their differences would seem to tell it.
        found[:, SIZE, 0], found[:, SIZE, 1] = self.expected.typical, self.expected.size - self.expected.typical
        if self.expected.source == "margins":
            # A margin tells of the response that is left once buyers have switched, and a competitor has followed.
            has_rivals = self.panel.has_rivals & bool(self.panel.clock)
            found[:, SIZE, 2] = np.median(self.usual_size) * has_rivals
            if self.pull_unit.any():
                found[:, SIZE, -len(self.influences) - 1] = self.following.share * self.pull_unit
        return found

    def likelihood(self, parts: list[Linear]) -> tuple[Evidence, NDArray, NDArray]:
        """Of the parameters less their offsets, and of the fit's shared values, whose information and score follow."""
        fit, gram = self.fit, np.concatenate([part.gram for part in parts])
        coupling, information, score = np.zeros((*self.offset.shape, 0)), np.zeros((0, 0)), np.zeros(0)
        if fit.shared:
            coupling, information, score = fit.shared.terms(parts)
        evidence = Evidence(gram[:, :-2, :-2], coupling, gram[:, :-2, -1])
        if self.panel.real is not None and self.panel.worth is not None:
            evidence, information, score = _without_guesses(
                evidence, information, score, fit.parameters[:, SIZE], self.panel.real, self.panel.worth
            )
        now, values = fit.parameters - self.offset, fit.shared.values if fit.shared else score
        own_score = evidence.score + (evidence.information @ now[..., None])[..., 0] + evidence.coupling @ values
        score = score + information @ values + np.tensordot(now, evidence.coupling, 2)
        return evidence._replace(score=own_score), information, score

    def solved(self, parts: list[Linear]) -> Posterior:
        (own_information, coupling, own_score), information, score = self.likelihood(parts)
        loadings, n, own = self.loadings(), len(score), slice(self.n_own)
        loaded, crossed = own_information @ loadings, np.tensordot(loadings, coupling, ([0, 1], [0, 1]))
        between = np.tensordot(loadings, loaded, ([0, 1], [0, 1]))
        information = np.block([[information, crossed.T], [crossed, between]])
        score = np.concatenate([score, np.tensordot(own_score, loadings, 2)])
        coupling = np.concatenate([coupling[:, own], loaded[:, own]], axis=2)
        # Each category's substitution is the shop's, plus a deviation.
        categories, common = slice(self.fit.shared.n_levels if self.fit.shared else 0, n), n + 2
        for values in (coupling, score, information, information.T):
            values[..., common] += values[..., categories].sum(axis=-1)
        evidence = Evidence(own_information[:, own, own], coupling, own_score[:, own])

        hierarchy = Hierarchy(evidence, self.levels())
        information, score, prior = information + hierarchy.information, score + hierarchy.score, self._prior_of_rest(n)
        covariance = np.linalg.solve(np.eye(n) + prior @ information[:n, :n], prior)
        by_shared = covariance @ information[:n, n:]
        left = information[n:, n:] - information[n:, :n] @ by_shared, score[n:] - by_shared.T @ score[:n]

        def average_of(questions: Mapping[str, Question], certain: Priors) -> Average:
            priors, highest = self.priors | dict(certain), {"bend": float(self.fit.curve.bends(*np.ones((2, 1)))[1][0])}
            return average(self.names, (left[0] + left[0].T) / 2, left[1], questions, priors, highest)

        verdict = judged(self.expected, average_of)
        if not (self.is_listed & ~np.isnan(self.panel.units)).any():
            verdict = verdict._replace(own_error=np.inf)
        found = Posterior(hierarchy, loadings, verdict, covariance @ score[:n], by_shared, covariance)
        self._settle_spreads(evidence.given(found.global_values(verdict.shared.mean[:, None])[:, 0]))
        return found

    def _prior_of_rest(self, n: int) -> NDArray:
        if not (shared := self.fit.shared):
            return np.zeros((0, 0))
        spread = 0.05 + 0.4 * self.fit.substitution.mean() if n > shared.n_levels + 1 else _NONE
        prior = np.eye(n) * spread**2
        prior[: shared.n_levels, : shared.n_levels] = np.tensordot(shared.sizes, shared.kernels, 1)
        return prior

    def _settle_spreads(self, evidence: Evidence) -> None:
        """Empirical Bayes, for the next round."""
        for _ in range(4):
            squares, determined = np.transpose(Hierarchy(evidence, self.levels()).deviations(), (1, 0, 2))
            found = (self.spread_factors**2 * squares + _PRIOR_WEIGHT) / (determined.clip(0) + _PRIOR_WEIGHT)
            self.spread_factors = np.sqrt(found).clip(0.1, 5.0)

    def values(
        self, posterior: Posterior, global_values: NDArray, rng: np.random.Generator | None = None
    ) -> tuple[NDArray, NDArray]:
        """The series' own parameters (S, n_own, n) and the fit's shared values (G, n), within no bounds."""
        rest, coefficients = np.split(global_values.copy(), [len(posterior.rest_mean)])
        own = posterior.hierarchy.values(global_values, rng) + self.offset[:, : self.n_own, None]
        own += posterior.loadings[:, : self.n_own] @ coefficients
        if shared := self.fit.shared:
            rest[shared.n_levels :] += coefficients[2]
        return own, rest

    def move_to(self, posterior: Posterior, parts: list[Linear], pace: float) -> None:
        fit, coefficients = self.fit, posterior.verdict.shared.mean
        own, rest = (
            values[..., 0] for values in self.values(posterior, posterior.global_values(coefficients[:, None]))
        )
        wanted = np.hstack([own, posterior.loadings[:, self.n_own :] @ coefficients])
        # A bend that is held at its bound leaves the base and the size to make up for it.
        beyond = wanted[:, BEND] - wanted[:, BEND].clip(*fit.curve.bends(own[:, SIZE].clip(FLATTEST), self.highest))
        gram = np.concatenate([part.gram[:, :CONTROLS, :CONTROLS] for part in parts])
        firm = gram[:, :BEND, :BEND] + self.firmness()[:, None, :BEND] * np.eye(BEND)
        wanted[:, :BEND] += np.linalg.solve(firm, gram[:, :BEND, BEND:])[..., 0] * beyond[:, None]
        wanted[:, BEND] -= beyond
        step = take_step(fit, pace * (wanted - fit.parameters), self.highest)
        self.usual_size = np.maximum(posterior.loadings[:, SIZE] @ coefficients, 0.8)
        if shared := fit.shared:
            rest[shared.n_levels :] = rest[shared.n_levels :].clip(0.0, MOST_SUBSTITUTION)
            shared.move_to(fit, rest, pace)
            shared.move_levels(fit, parts, step / pace, pace)

    def draws(self, posterior: Posterior) -> Slopes:
        """Centred on the fit as it stands. They are the same on every run."""
        fit, rng = self.fit, np.random.default_rng(0)
        n = int(np.clip(_DRAWN_VALUES // len(self.offset), _FEWEST_DRAWS, _MOST_DRAWS)) // 2 * 2
        global_values, size = posterior.global_values(posterior.verdict.shared.draws(rng, n)), len(posterior.rest_mean)
        variances, vectors = np.linalg.eigh((posterior.rest_covariance + posterior.rest_covariance.T) / 2)
        global_values[:size] += (vectors * np.sqrt(variances.clip(0))) @ paired_normals(rng, (size, n))
        own, rest = self.values(posterior, global_values, rng)
        own += (fit.parameters[:, : self.n_own] - own.mean(axis=2))[..., None]
        sizes = own[:, SIZE].T.clip(FLATTEST, STEEPEST)
        substitution = rest[fit.shared.column].T.clip(0.0, MOST_SUBSTITUTION) if fit.shared else 0 * sizes
        share = (self.following.share + self.following.error * paired_normals(rng, (n,))).clip(0, 1)
        bends = own[:, BEND].T.clip(*fit.curve.bends(sizes, self.highest))
        return Slopes(np.stack([sizes, bends]), substitution, share[:, None] * self.pull(own))


def _without_guesses(
    evidence: Evidence, information: NDArray, score: NDArray, size: NDArray, real: NDArray, worth: NDArray
) -> tuple[Evidence, NDArray, NDArray]:
    """Takes out of a likelihood what only guessed prices say of the elasticity, as `pooling.discounted` does."""
    own_information, coupling, own_score = evidence
    ratio = own_information[:, SIZE, BASE] / (own_information[:, BASE, BASE] + 1e-12)
    along, across, pull = (values[:, SIZE] - (ratio * values[:, BASE].T).T for values in evidence)
    precision = along[:, SIZE].clip(1e-9)
    kept, weighted = pooling.discounted(precision, pull + precision * size, real, worth)
    lost, excess = (precision - kept) / precision**2, (pull - weighted + kept * size) / precision
    found = Evidence(
        own_information - lost[:, None, None] * along[:, None] * along[..., None],
        coupling - lost[:, None, None] * across[:, None] * along[..., None],
        own_score - excess[:, None] * along,
    )
    return found, information - (lost * across.T) @ across, score - excess @ across
