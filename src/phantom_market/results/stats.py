"""Summarises scores, with bootstrap confidence intervals that are seeded and so reproducible.

Scores have the shape (markets,) for one policy, or (seeds, markets) for policies trained with several seeds.
"""

from __future__ import annotations

import math
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from phantom_market.common.errors import InputError

RESAMPLES = 2000
_LARGEST_RESAMPLE = 2048
ONE_SEED_NOTE = "With one seed, the interval is over markets only and leaves out the spread between seeds."
ONE_MARKET_NOTE = "With one market, the interval is over its episodes."


class Summary(TypedDict):
    """`ci95` is for the mean. One score alone has none: NaN, which is null in JSON."""

    mean: float
    iqm: float
    p10: float
    ci95: list[float]


def iqm(scores: ArrayLike) -> float:
    """Returns the interquartile mean, which is the mean of the middle half of the scores.

    It equals `scipy.stats.trim_mean(scores, 0.25, axis=None)`. Nothing else in a run or an evaluation loads
    `scipy.stats`, and importing it was measured at 0.6 s of CPU time, which each of their processes would pay.
    """
    ordered = np.sort(scores, axis=None)
    cut = len(ordered) // 4
    return float(ordered[cut : len(ordered) - cut].mean())


def summarise(scores: ArrayLike, seed: int = 0, shared_markets: bool = True) -> Summary:
    """Returns the scores' mean, interquartile mean and tenth percentile, and a 95% interval for the mean.

    `shared_markets` says that column i is the same market for every seed, as held-out markets are.
    """
    matrix = _as_matrix(scores)
    return {
        "mean": float(matrix.mean()),
        "iqm": iqm(matrix),
        "p10": float(np.percentile(matrix, 10)),
        "ci95": interval(matrix, seed, shared_markets),
    }


def resampled_units(scores: NDArray) -> NDArray:
    """From (..., markets, episodes), what an interval resamples: the markets, or the episodes of a lone one."""
    return scores.mean(axis=-1) if scores.shape[-2] > 1 else scores[..., 0, :]


def paired_difference(first: ArrayLike, second: ArrayLike, seed: int = 0) -> Summary:
    """Returns a summary of `first` minus `second`, paired market by market and seed by seed."""
    a, b = _as_matrix(first), _as_matrix(second)
    if a.shape[1] != b.shape[1] or (len(a) != len(b) and 1 not in (len(a), len(b))):
        raise InputError(f"Scores of shapes {a.shape} and {b.shape} do not pair. Use the same seeds and markets.")
    return summarise(a - b, seed)


def generalisation_gap(train: ArrayLike, heldout: ArrayLike, seed: int = 0) -> dict[str, Any]:
    """Training score less held-out score. Each seed has training markets of its own."""
    own, unseen = _as_matrix(train), _as_matrix(heldout)
    if own.size == unseen.size == 1:
        ends = [math.nan, math.nan]
    elif len(own) == 1:
        rng = np.random.default_rng(seed)
        ends = np.percentile(_resampled_means(own[0], rng) - _resampled_means(unseen[0], rng), [2.5, 97.5]).tolist()
    else:
        ends = interval(own.mean(axis=1, keepdims=True) - unseen, seed)
    return {"mean": float(own.mean() - unseen.mean()), "ci95": ends}


def interval(scores: ArrayLike, seed: int = 0, shared_markets: bool = True) -> list[float]:
    """A 95% bootstrap interval for the mean, over markets and, if there are several, seeds.

    A plain bootstrap over three seeds covers the truth about three times in four. So the seeds'
    part is resampled parametrically, from Student's t, and added to the markets' part.
    """
    matrix, rng = _as_matrix(scores), np.random.default_rng(seed)
    n_seeds, n_markets = matrix.shape
    if matrix.size == 1:
        return [math.nan, math.nan]
    if n_seeds == 1 or shared_markets:
        errors = _resampled_means(matrix.mean(axis=0), rng) - matrix.mean()
    else:
        errors = np.zeros(RESAMPLES)
    if n_seeds > 1:
        variance = matrix.mean(axis=1).var(ddof=1) / n_seeds
        if shared_markets and n_markets > 1:
            # Noise in single cells is in both parts, and must count once.
            residuals = matrix - matrix.mean(axis=0) - matrix.mean(axis=1, keepdims=True) + matrix.mean()
            noise = np.sum(residuals**2) / ((n_seeds - 1) * (n_markets - 1)) / matrix.size
            variance = max(variance - noise, 0.0)
        errors = errors + math.sqrt(variance) * rng.permutation(_student_quantiles(n_seeds - 1))
    return (matrix.mean() + np.percentile(errors, [2.5, 97.5])).tolist()


def _student_quantiles(degrees: int) -> NDArray:
    from scipy.special import stdtrit

    return stdtrit(degrees, (np.arange(RESAMPLES) + 0.5) / RESAMPLES)


def _resampled_means(values: NDArray, rng: np.random.Generator) -> NDArray:
    """(RESAMPLES,) means of resamples, widened for the bootstrap's known narrowness on few values."""
    n = len(values)
    if n == 1:
        return np.full(RESAMPLES, values[0])
    # Smaller resamples, rescaled, keep the cost flat however many markets there are.
    size = min(n, _LARGEST_RESAMPLE)
    errors = values[rng.integers(n, size=(RESAMPLES, size))].mean(axis=1) - values.mean()
    widening = 1 + 1.22 / (n - 1) + 1.5 / (n - 1) ** 2  # About Student's 97.5% point over the normal's.
    return values.mean() + errors * math.sqrt(size / (n - 1)) * widening


def _as_matrix(scores: ArrayLike) -> NDArray:
    matrix = np.atleast_2d(np.asarray(scores, float))
    if matrix.ndim != 2 or not matrix.size or not np.isfinite(matrix).all():
        raise InputError(f"Scores of shape {matrix.shape} must be finite, and (markets,) or (seeds, markets).")
    return matrix


def with_interval(summary: Any, signed: bool = False) -> str:
    """Formats a summary's mean and interval, as in `0.934 (0.930 to 0.938)`."""
    low, high = np.array(summary["ci95"], float)
    mean, *ends = (f"{x:+.3f}" if signed else f"{x:.3f}" for x in (summary["mean"], low, high))
    # An interval of no width means none, except as the difference between two policies that agree.
    return f"{mean} ({' to '.join(ends)})" if low < high or (signed and low == high == 0) else f"{mean} (no interval)"
