"""Does Bayesian model averaging over the possible explanations of a shop's history.

Each explanation is a normal prior on a few coefficients that the whole shop shares. Most say that an effect is absent,
as in a spike-and-slab prior, so a clean history loses little precision and the data can still overrule them.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from phantom_market.retail.demand.hierarchy import paired_normals

# An answer has a prior chance, and a mean and a standard deviation for some coefficients.
Priors = Mapping[str, tuple[float, float]]
Question = Mapping[str, tuple[float, Priors]]

_NO_ORDER = {"next_price": (0.0, 0.08), "last_price": (0.0, 0.08), "earlier_prices": (0.0, 0.03)}
_SOME_ORDER = {"next_price": (0.6, 0.5), "last_price": (0.4, 0.5), "earlier_prices": (0.4, 0.7)}
# Much data shows some effect of the order of prices, which need not be a sign of bias.
_OTHER_ORDER = {"next_price": (-0.2, 0.2), "last_price": (0.0, 0.5), "earlier_prices": (0.0, 0.5)}
_NO_BIAS = {"bias": (0.0, 0.08), "last_reason": (0.0, 0.08)}
_NO_MEMORY = {"short_memory": (0.0, 0.05), "long_memory": (0.0, 0.05)}
QUESTIONS: dict[str, Question] = {
    "history": {
        "sound": (0.87, _NO_BIAS | _NO_ORDER),
        "irregular": (0.03, _NO_BIAS | _OTHER_ORDER),
        "biased": (0.08, {"bias": (0.0, 1.5), "last_reason": (0.0, 1.0), **_NO_ORDER}),
        "set by demand": (0.02, {"bias": (1.5, 1.8), "last_reason": (1.0, 1.5), **_SOME_ORDER}),
    },
    "memory": {
        "none": (0.7, _NO_MEMORY),
        "short": (0.2, _NO_MEMORY | {"short_memory": (1.0, 1.2)}),
        "long": (0.1, {"short_memory": (0.3, 0.6), "long_memory": (1.0, 1.0)}),
    },
    "short cuts": {"plain": (0.7, {"short_cut": (0.0, 0.01)}), "advertised": (0.3, {"short_cut": (0.25, 0.3)})},
    "rival": {"none": (0.8, {"in_step": (0.0, 0.05)}), "in step": (0.2, {"in_step": (1.2, 1.0)})},
    "substitution": {"none": (0.75, {"substitution": (0.0, 0.02)}), "some": (0.25, {"substitution": (0.3, 0.2)})},
}
# The products of one category more often stand in for each other than those of a whole shop do.
WITHIN_CATEGORIES = {"none": (0.35, {"substitution": (0.0, 0.02)}), "some": (0.65, {"substitution": (0.3, 0.2)})}
# Where a prior expects one of these effects, it cannot be negative.
_POSITIVE = ("next_price", "short_memory", "long_memory", "short_cut", "in_step", "substitution")


class Average(NamedTuple):
    """A mixture of H normal posteriors over the coefficients `names`. answers: each one's, by question."""

    names: Sequence[str]
    answers: list[dict[str, str]]
    chances: NDArray
    means: NDArray
    covariances: NDArray

    @property
    def mean(self) -> NDArray:
        return self.chances @ self.means

    def chance_of(self, question: str, answer: str) -> float:
        return float(self.chances @ [answers[question] == answer for answers in self.answers])

    def estimate(self, **weights: float) -> tuple[float, float]:
        """The mean and the standard deviation of a weighted sum of the coefficients. An absent one is 0."""
        along = np.array([weights.get(name, 0.0) for name in self.names])
        means, mean = self.means @ along, self.mean @ along
        return float(mean), float(np.sqrt(self.chances @ (self.covariances @ along @ along + (means - mean) ** 2)))

    def draws(self, rng: np.random.Generator, n: int) -> NDArray:
        """(coefficients, n), with each posterior in its proportion."""
        which = np.searchsorted(self.chances.cumsum(), (np.arange(n // 2) + 0.5) / (n // 2)).repeat(2)
        noise = paired_normals(rng, (len(self.names), n)).T[..., None]
        return (self.means[which] + (np.linalg.cholesky(self.covariances)[which] @ noise)[..., 0]).T


def average(
    names: Sequence[str],
    information: NDArray,
    score: NDArray,
    questions: Mapping[str, Question],
    certain: Priors,
    highest: Mapping[str, float] = {},
) -> Average:
    """Over every combination of answers, given the log likelihood `score @ x - x @ information @ x / 2`.

    `certain` has the priors that hold whatever the answers are, and `highest` has upper limits.
    """
    questions = {name: one for name, one in questions.items() if any(set(own) & set(names) for _, own in one.values())}
    answers = [dict(zip(questions, picked, strict=True)) for picked in itertools.product(*questions.values())]
    chosen = [[questions[question][answer] for question, answer in one.items()] for one in answers]
    priors = [{name: prior for _, own in one for name, prior in own.items()} | dict(certain) for one in chosen]
    centre, spread = np.array([[prior[name] for name in names] for prior in priors]).transpose(2, 0, 1)
    values, vectors = np.linalg.eigh(information)
    information = (vectors * values.clip(0)) @ vectors.T
    # In units of the prior's spread, which keeps the matrices well conditioned.
    precision = information * spread[:, None] * spread[..., None] + np.eye(len(names))
    shrunk, pull = np.linalg.inv(precision), spread * (score - centre @ information)
    step = (shrunk @ pull[..., None])[..., 0]
    log_chance = np.log([[chance for chance, _ in one] for one in chosen]).sum(axis=1)
    log_chance += np.sum(centre * (score - 0.5 * centre @ information) + 0.5 * pull * step, axis=1)
    log_chance -= 0.5 * np.linalg.slogdet(precision)[1]
    means, covariances = centre + spread * step, shrunk * spread[:, None] * spread[..., None]
    for at, name in enumerate(names):
        if name in highest or name in _POSITIVE:
            side, limit = (-1, highest[name]) if name in highest else (1, np.where(centre[:, at] > 0, 0.0, -1e3))
            means, covariances, log_share = _truncated(means, covariances, at, side, limit)
            log_chance += log_share - special.log_ndtr(side * (centre[:, at] - limit) / spread[:, at])
    return Average(names, answers, special.softmax(log_chance), means, covariances)


def _truncated(
    means: NDArray, covariances: NDArray, at: int, side: int, limit: NDArray | float
) -> tuple[NDArray, NDArray, NDArray]:
    """The normals' moments, given that one coefficient lies on this `side` of `limit`; and the log of that chance."""
    error = np.sqrt(covariances[:, at, at])
    z, along = side * (means[:, at] - limit) / error, covariances[:, at] / error[:, None]
    log_share = special.log_ndtr(z)
    hazard = np.exp(-0.5 * z**2 - log_share) / np.sqrt(2 * np.pi)
    shrinking = (hazard * (hazard + z)).clip(0, 0.999)[:, None, None]
    return (
        means + side * hazard[:, None] * along,
        covariances - shrinking * along[:, None] * along[..., None],
        log_share,
    )
