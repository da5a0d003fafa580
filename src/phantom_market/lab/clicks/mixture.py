"""Estimates the agents' share of sessions by maximum likelihood in a mixture model.

The shares of people and of agents who are willing to buy are unknown too, so there are four classes, numbered 2 *
is_agent + willing. The input is each distinct pattern of likelihoods under those classes, (patterns, 4), and the number
of sessions that have it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

# Half of chi-squared's 95% point, with one degree of freedom.
_DROP = 1.9207


class Mixture(NamedTuple):
    alpha: float
    willing_people: float
    willing_agents: float

    @property
    def weights(self) -> NDArray:
        a, people, agents = self
        return np.array([(1 - a) * (1 - people), (1 - a) * people, a * (1 - agents), a * agents])


def _best_given(alpha: float, likelihoods: NDArray, counts: NDArray, seen: NDArray) -> tuple[float, Mixture]:
    """The highest log likelihood with `alpha` fixed, over the two willing shares."""
    total = counts.sum()
    # A last pattern with a negative count divides each likelihood by the chance of being seen at all.
    likelihoods, counts = np.vstack([likelihoods, seen]), np.append(counts, -total)
    gains = np.stack(
        [(1 - alpha) * (likelihoods[:, 1] - likelihoods[:, 0]), alpha * (likelihoods[:, 3] - likelihoods[:, 2])]
    )
    base = (1 - alpha) * likelihoods[:, 0] + alpha * likelihoods[:, 2] + 1e-12

    def cost(shares: NDArray) -> tuple[float, NDArray]:
        chances = np.maximum(base + shares @ gains, 1e-12)
        return -counts @ np.log(chances) / total, -gains @ (counts / chances) / total

    options = {"ftol": 1e-14, "gtol": 1e-9}
    found = optimize.minimize(
        cost, np.full(2, 0.5), jac=True, method="L-BFGS-B", bounds=[(1e-6, 1)] * 2, options=options
    )
    return -found.fun * total, Mixture(alpha, *found.x.tolist())


def fit_mixture(likelihoods: NDArray, counts: NDArray, seen: NDArray | None = None) -> tuple[Mixture, list[float]]:
    """The estimate, and a 95% profile-likelihood interval for its `alpha`, which also holds near 0 and 1.

    `seen` (4,) is each class's chance of being in the log, where that is not 1.
    """
    seen = np.ones(4) if seen is None else seen

    def profile(alpha: float) -> float:
        return _best_given(alpha, likelihoods, counts, seen)[0]

    inner = optimize.minimize_scalar(lambda alpha: -profile(alpha), bounds=(0, 1), options={"xatol": 1e-5}).x
    peak, best = max(_best_given(alpha, likelihoods, counts, seen) for alpha in (0.0, float(inner), 1.0))

    def limit(edge: float) -> float:
        if profile(edge) >= peak - _DROP:
            return edge
        return float(optimize.brentq(lambda alpha: profile(alpha) - peak + _DROP, best.alpha, edge, xtol=1e-5))

    return best, [limit(0.0), limit(1.0)]
