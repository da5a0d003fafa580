"""Gives the likelihood terms for censored demand under the negative binomial model.

A period that sold out shows only that demand was at least as high as its sales.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import special


def at_least(units: NDArray, mean: NDArray, dispersion: NDArray) -> tuple[NDArray, NDArray]:
    """The score and the information for the log of `mean`, from a negative binomial count of `units` or more."""
    size, odds = 1 / dispersion, dispersion * mean
    log_exactly = units * np.log(odds) - (units + size) * np.log1p(odds) - special.betaln(units, size)
    tail, if_exact = special.betainc(units, size, odds / (1 + odds)), (units - mean) / (1 + odds)
    # So far out that the tail underflows, a lower bound says as much as an exact count.
    is_far = tail < 1e-30
    score = np.where(is_far, if_exact, np.exp(log_exactly) / np.maximum(tail, 1e-30))
    exact_information = mean * (1 + dispersion * units) / (1 + odds) ** 2
    return score, np.where(is_far, exact_information, score * (score - if_exact)).clip(1e-9, exact_information + 1e-9)
