"""Finds the seasons that a history shows, for the whole shop and for each category, so that they can be forecast.

Each week's log demand is the sum of Gaussian processes: some that repeat every year, and some that drift or pass.
Their variances are estimated from the data, so a shop without seasons gets none. Categories share those variances,
as far as their own weeks do not say otherwise.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from phantom_market.retail.demand.levels import MEMORY
from phantom_market.retail.demand.model import BASE, Fit
from phantom_market.retail.demand.panel import Panel

_WEEKS_IN_YEAR = 365.25 / 7
# The widths, in weeks, of what repeats: a holiday, a peak and a season.
_WIDTHS = np.array([0.8, 2.5, 9.0])
_YEARS_USED, _MOST_CATEGORIES = 3, 40
# A category's variances lean on all the others' as on so many independent values of its own.
_LEANING = 2.0
# A kernel that explains fewer than about so many values fades away.
_PENALTY = 0.5
_ROUNDS = 8
# A week this far, in logs, below those around it was no season: the shop was down, or closed.
_OUTAGE = 0.8


class Seasons(NamedTuple):
    """years: (B,), the times of the weeks that were seen. group: int (S,), each series' row of `weights`.

    weights: (groups + 1, widths, B), for each category's deviation from the shop, and lastly for the shop.
    """

    years: NDArray
    group: NDArray
    weights: NDArray

    def of_categories(self, years: NDArray) -> NDArray:
        """(groups, len(years)): how far, in logs, each lies above the shop at those times."""
        return np.einsum("kab,gkb->ga", _repeating(years, self.years), self.weights[:-1], optimize=True)

    def of_shop(self, years: NDArray) -> NDArray:
        return np.einsum("kab,kb->a", _repeating(years, self.years), self.weights[-1])


def seasons_in(panel: Panel, fit: Fit) -> Seasons | None:
    """None unless the weeks with known sales reach over nearly a year. `fit` says what the prices did."""
    is_known = ~np.isnan(panel.units) & (True if panel.is_censored is None else ~panel.is_censored)
    if not panel.clock or panel.clock.year < 4 or not is_known.any():
        return None
    periods = panel.clock.periods[panel.period]
    last, length = periods[is_known].max(), max(round(panel.clock.year / _WEEKS_IN_YEAR), 1)
    is_known &= last - periods < _YEARS_USED * panel.clock.year
    if np.ptp(periods[is_known]) + 2 * length < panel.clock.year:
        return None
    weeks, week = np.unique((last - periods[is_known]) // length, return_inverse=True)
    years, group = (last - weeks * length - (length - 1) / 2) / panel.clock.year, _groups(panel, fit)

    series = panel.series[is_known]
    usual = np.exp(fit.parameters[panel.series, BASE] + fit.by_price(panel) + fit.by_controls(panel))[is_known]
    # Each row counts by its precision, so that one large product is not taken for its whole category.
    weight = 1 / (panel.lump[series] + (fit.dispersion + fit.drift)[series] * usual)
    cell, shape = group[series] * len(weeks) + week, (group.max() + 1, len(weeks))
    sold, expected = (
        np.bincount(cell, weight * values, shape[0] * shape[1]).reshape(shape)
        for values in (panel.units[is_known], usual)
    )
    shop = np.log((sold.sum(axis=0) + 0.5) / (expected.sum(axis=0) + 0.5))
    sold, expected = (values * ~_is_outage(years, shop) for values in (sold, expected))
    of_shop = _repeating_weights(years, shop[None], expected.sum(axis=0)[None])
    if len(sold) == 1:
        return Seasons(years, group, np.concatenate([0 * of_shop, of_shop]))
    deviations = np.log((sold + 0.5) / (expected * np.exp(shop) + 0.5))
    return Seasons(years, group, np.concatenate([_repeating_weights(years, deviations, expected), of_shop]))


def _is_outage(years: NDArray, level: NDArray) -> NDArray:
    """bool (B,): the weeks with far less trade than those around them, unless that happened in another year too."""
    is_low = level < ndimage.median_filter(level, 9, mode="mirror") - _OUTAGE
    apart = np.abs(years[:, None] - years)
    is_again = (apart > 0.5) & (np.abs(apart - apart.round()) < 1.5 / _WEEKS_IN_YEAR) & is_low
    return is_low & ~is_again.any(axis=1)


def _groups(panel: Panel, fit: Fit) -> NDArray:
    """int (S,): the largest categories each have a season of their own, and the rest share one."""
    kinds, kind = np.unique(panel.kind, return_inverse=True)
    rank = np.argsort(np.argsort(-np.bincount(kind, fit.usual_units / panel.lump, len(kinds)), kind="stable"))
    return np.minimum(rank, _MOST_CATEGORIES)[kind]


def _repeating(first: NDArray, second: NDArray) -> NDArray:
    """(widths, len(first), len(second)): the kernels that repeat every year."""
    weeks_apart = np.sin(np.pi * (first[:, None] - second)) * _WEEKS_IN_YEAR / np.pi
    return np.exp(-0.5 * (weeks_apart / _WIDTHS[:, None, None]) ** 2)


def _repeating_weights(years: NDArray, levels: NDArray, precision: NDArray) -> NDArray:
    """(groups, widths, B): the weights of the repeating kernels in the posterior mean of `levels` (groups, B)."""
    apart = np.abs(years[:, None] - years)
    passing = np.stack([apart == 0, np.exp(-apart / MEMORY), np.exp(-apart / 2)])
    kernels = np.concatenate([_repeating(years, years), passing])
    noise = np.eye(len(years)) / np.maximum(precision, 1e-3)[:, None] + 1.0  # The 1 is the variance of the mean.
    sizes = np.full((len(levels), len(kernels)), 0.01)
    for _ in range(_ROUNDS):
        inverse = np.linalg.inv(np.tensordot(sizes, kernels, 1) + noise)
        pull, used = (inverse @ levels[..., None])[..., 0], sizes
        # MacKay's fixed point.
        found = sizes**2 * np.einsum("kga,ga->gk", pull @ kernels, pull)
        determined = sizes * np.tensordot(inverse, kernels, ([1, 2], [1, 2]))
        common = found.sum(axis=0) / (determined.sum(axis=0) + _PENALTY)
        lean = _LEANING if len(levels) > 1 else 0.0
        sizes = (found + lean * common) / (determined + (lean or _PENALTY)) + 1e-9
    return used[:, : len(_WIDTHS), None] * pull[:, None]
