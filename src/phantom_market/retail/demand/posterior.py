"""Computes the exact posterior of the linearised model, and draws from it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.demand import MOST_SUBSTITUTION
from phantom_market.retail.demand import levels, pooling
from phantom_market.retail.demand.curves import FLATTEST, STEEPEST
from phantom_market.retail.demand.expectations import Verdict, judged
from phantom_market.retail.demand.explanations import Average, Priors, Question, average
from phantom_market.retail.demand.hierarchy import Evidence, Hierarchy, paired_normals
from phantom_market.retail.demand.linear import Linear
from phantom_market.retail.demand.model import ABS_ELASTICITY, BASE, CURVATURE, Fit
from phantom_market.retail.demand.priors import NO_SPREAD, SUBSTITUTION, Design

_FEWEST_DRAWS, _MOST_DRAWS, _DRAWN_VALUES = 64, 400, 1_500_000
# The usual spreads count as so many observations.
_PRIOR_WEIGHT = 2.0


class Scales(NamedTuple):
    """The sizes of the priors, which empirical Bayes takes from the data.

    usual_size: (S,), the elasticity that the shop's coefficients give. spread_factors: of `Design.spreads`.
    kernel_sizes: the variance of each kernel of the shared level.
    """

    usual_size: NDArray
    spread_factors: NDArray
    kernel_sizes: NDArray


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

    def unfollowed(self) -> Slopes:
        """As if a competitor kept its prices, whatever the shop does."""
        return self._replace(followed=0 * self.followed)


class Posterior(NamedTuple):
    """Given the verdict's coefficients, the shared values have the mean `shared_mean - by_coefficients @ those`.

    base: (S,), from which each series' own is counted. scales: better ones, for the next round.
    """

    hierarchy: Hierarchy
    loadings: NDArray
    base: NDArray
    verdict: Verdict
    shared_mean: NDArray
    by_coefficients: NDArray
    shared_covariance: NDArray
    scales: Scales

    def values(
        self, design: Design, coefficients: NDArray, rng: np.random.Generator | None = None
    ) -> tuple[NDArray, NDArray]:
        """The parameters (S, D, n) and the shared values (G, n) for each column of `coefficients`: means, or draws."""
        shared = self.shared_mean[:, None] - self.by_coefficients @ coefficients
        if rng is not None:
            variances, vectors = np.linalg.eigh((self.shared_covariance + self.shared_covariance.T) / 2)
            shared += (vectors * np.sqrt(variances.clip(0))) @ paired_normals(rng, shared.shape)
        parameters = self.loadings @ coefficients
        parameters[:, : design.n_own] += self.hierarchy.values(np.vstack([shared, coefficients]), rng)
        parameters[:, BASE] += self.base[:, None]
        substitution = slice(design.shared.n_levels if design.shared else 0, None)
        shared[substitution] = (shared[substitution] + coefficients[SUBSTITUTION]).clip(0.0, MOST_SUBSTITUTION)
        return parameters, shared


def solved(design: Design, fit: Fit, shared: NDArray, scales: Scales, parts: list[Linear], penalty: float) -> Posterior:
    """`shared` has the shared values of the `fit`, about which the `parts` were linearised."""
    loadings, n = design.loadings(scales.usual_size), len(shared)
    evidence, information, score = _with_coefficients(design, *_likelihood(design, fit, shared, parts), loadings)
    hierarchy = Hierarchy(evidence, design.levels(scales.usual_size, scales.spread_factors))
    information, score = information + hierarchy.information, score + hierarchy.score

    prior = _prior_of_shared(design, fit, scales.kernel_sizes)
    covariance = np.linalg.solve(np.eye(n) + prior @ information[:n, :n], prior)
    by_coefficients = covariance @ information[:n, n:]
    left = information[n:, n:] - information[n:, :n] @ by_coefficients
    verdict = _verdict(design, (left + left.T) / 2, score[n:] - by_coefficients.T @ score[:n])

    coefficients, shared_mean, sizes = verdict.shared.mean, covariance @ score[:n], scales.kernel_sizes
    if design.shared:
        pull = score[:n] - information[:n, n:] @ coefficients
        sizes = levels.next_sizes(design.shared.kernels, sizes, prior, information[:n, :n], pull, penalty)
    own = evidence.given(np.concatenate([shared_mean - by_coefficients @ coefficients, coefficients]))
    usual_size = np.maximum(loadings[:, ABS_ELASTICITY] @ coefficients, 0.8)
    better = Scales(usual_size, _next_spread_factors(design, scales, own), sizes)
    base = fit.parameters[:, BASE]
    return Posterior(hierarchy, loadings, base, verdict, shared_mean, by_coefficients, covariance, better)


def _likelihood(design: Design, fit: Fit, shared: NDArray, parts: list[Linear]) -> tuple[Evidence, NDArray, NDArray]:
    """Of the parameters, with each base counted from the fit's; and the information and score of the shared values."""
    panel, gram = design.panel, np.concatenate([part.gram for part in parts])
    coupling, information, score = np.zeros((*fit.parameters.shape, 0)), np.zeros((0, 0)), np.zeros(0)
    if design.shared:
        coupling, information, score = design.shared.terms(panel, parts)
    evidence = Evidence(gram[:, :-2, :-2], coupling, gram[:, :-2, -1])
    if panel.real is not None and panel.worth is not None:
        size = fit.parameters[:, ABS_ELASTICITY]
        evidence, information, score = _without_guesses(evidence, information, score, size, panel.real, panel.worth)
    now = fit.parameters * (np.arange(design.width) != BASE)
    own_score = evidence.score + (evidence.information @ now[..., None])[..., 0] + evidence.coupling @ shared
    score = score + information @ shared + np.tensordot(now, evidence.coupling, 2)
    return evidence._replace(score=own_score), information, score


def _with_coefficients(
    design: Design, evidence: Evidence, information: NDArray, score: NDArray, loadings: NDArray
) -> tuple[Evidence, NDArray, NDArray]:
    """The same likelihood, of the series' deviations, and of the shared values followed by the coefficients."""
    own, n = slice(design.n_own), len(score)
    loaded, crossed = evidence.information @ loadings, np.tensordot(loadings, evidence.coupling, ([0, 1], [0, 1]))
    information = np.block([[information, crossed.T], [crossed, np.tensordot(loadings, loaded, ([0, 1], [0, 1]))]])
    score = np.concatenate([score, np.tensordot(evidence.score, loadings, 2)])
    coupling = np.concatenate([evidence.coupling[:, own], loaded[:, own]], axis=2)
    # Each category's substitution is the shop's, plus a deviation.
    categories = slice(design.shared.n_levels if design.shared else 0, n)
    for values in (coupling, score, information, information.T):
        values[..., n + SUBSTITUTION] += values[..., categories].sum(axis=-1)
    return Evidence(evidence.information[:, own, own], coupling, evidence.score[:, own]), information, score


def _prior_of_shared(design: Design, fit: Fit, kernel_sizes: NDArray) -> NDArray:
    if not (shared := design.shared):
        return np.zeros((0, 0))
    spread = 0.05 + 0.4 * fit.substitution.mean() if shared.size > shared.n_levels + 1 else NO_SPREAD
    prior = np.eye(shared.size) * spread**2
    prior[: shared.n_levels, : shared.n_levels] = np.tensordot(kernel_sizes, shared.kernels, 1)
    return prior


def _verdict(design: Design, information: NDArray, score: NDArray) -> Verdict:
    def average_of(questions: Mapping[str, Question], certain: Priors) -> Average:
        highest = {"curvature": float(design.curve.bends(*np.ones((2, 1)))[1][0])}
        return average(design.names, information, score, questions, {**design.priors, **certain}, highest)

    verdict = judged(design.expected, bool(np.ptp(design.panel.category)), average_of)
    has_own_prices = (design.panel.is_listed & ~np.isnan(design.panel.units)).any()
    return verdict if has_own_prices else verdict._replace(own_error=np.inf)


def _next_spread_factors(design: Design, scales: Scales, evidence: Evidence) -> NDArray:
    """By a few steps of MacKay's fixed point."""
    factors = scales.spread_factors
    for _ in range(3):
        deviations = Hierarchy(evidence, design.levels(scales.usual_size, factors)).deviations()
        squares, determined = np.transpose(deviations, (1, 0, 2))
        factors = np.sqrt((factors**2 * squares + _PRIOR_WEIGHT) / (determined.clip(0) + _PRIOR_WEIGHT)).clip(0.1, 5.0)
    return factors


def draws(design: Design, fit: Fit, posterior: Posterior) -> Slopes:
    """Centred on the fit. They are the same on every run."""
    rng, following = np.random.default_rng(0), design.following
    n = int(np.clip(_DRAWN_VALUES // len(fit.parameters), _FEWEST_DRAWS, _MOST_DRAWS)) // 2 * 2
    own, shared = posterior.values(design, posterior.verdict.shared.draws(rng, n), rng)
    own += (fit.parameters - own.mean(axis=2))[..., None]
    sizes = own[:, ABS_ELASTICITY].T.clip(FLATTEST, STEEPEST)
    curvatures = own[:, CURVATURE].T.clip(*fit.curve.bends(sizes, design.panel.highest_sold))
    substitution = shared[design.shared.column].T if design.shared else 0 * sizes
    share = (following.share + following.error * paired_normals(rng, (n,))).clip(0, 1)
    return Slopes(np.stack([sizes, curvatures]), substitution, share[:, None] * design.pull(own))


def _without_guesses(
    evidence: Evidence, information: NDArray, score: NDArray, size: NDArray, real: NDArray, worth: NDArray
) -> tuple[Evidence, NDArray, NDArray]:
    """Takes out of a likelihood what only guessed prices say of the elasticity, as `pooling.discounted` does."""
    own_information, coupling, own_score = evidence
    ratio = own_information[:, ABS_ELASTICITY, BASE] / (own_information[:, BASE, BASE] + 1e-12)
    along, across, pull = (values[:, ABS_ELASTICITY] - (ratio * values[:, BASE].T).T for values in evidence)
    precision = along[:, ABS_ELASTICITY].clip(1e-9)
    kept, weighted = pooling.discounted(precision, pull + precision * size, real, worth)
    lost, excess = (precision - kept) / precision**2, (pull - weighted + kept * size) / precision
    found = Evidence(
        own_information - lost[:, None, None] * along[:, None] * along[..., None],
        coupling - lost[:, None, None] * across[:, None] * along[..., None],
        own_score - excess[:, None] * along,
    )
    return found, information - (lost * across.T) @ across, score - excess @ across
