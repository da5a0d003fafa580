"""Checks each forecast of units against what the series really sold at similar prices.

A forecast that is far from those sales is replaced by their mean.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from phantom_market.retail.plan.history import History

# Log prices within `_ALIKE` of each other are similar. Only the `_LATEST` periods at similar prices count.
_ALIKE, _LATEST = 0.1, 13
# The `_LAST` periods are enough to show a lasting change, unless each has fewer than `_FEW` sales.
_LAST, _FEW = 3, 10
# A forecast is far off if it differs by this factor from the mean of those periods, and lies outside their range.
_FAR = 2.0
# From the nearest prices that were tried, demand is not believed to change faster than at this elasticity.
_STEEPEST = 3.0


def held_to_sales(history: History, series: NDArray, prices: NDArray, units: NDArray) -> NDArray:
    """Returns the forecast `units` at `prices`, each (len(series),), with the mean sold in place of any far off."""
    fitted, panel = history.fitted, history.fitted.panel
    place = np.full(len(panel.product), -1)
    place[series] = np.arange(len(series))
    sold = panel.units if fitted.sold is None else fitted.sold
    rows = np.flatnonzero(
        (place[panel.series] >= 0) & ~np.isnan(sold) & ~history.is_promoted & ~fitted.sales.is_sold_out
    )
    own, sold = place[panel.series[rows]], sold[rows]
    dearer = np.log(fitted.sales.rows["price"].to_numpy()[rows] / prices[own])
    is_guessed = ~fitted.sales.is_stated[rows]
    nearest = -_largest(own, np.where(is_guessed, -np.inf, -np.abs(dearer)), len(series))
    is_alike = np.abs(dearer) <= np.maximum(_ALIKE, nearest + 0.02)[own]

    most, least = (sold * np.exp(_STEEPEST * clip(dearer, 0)) for clip in (np.maximum, np.minimum))
    lump, n = panel.lump[series], len(series)

    def latest(among: NDArray, periods: int) -> NDArray:
        so_far = np.cumsum(among)
        return among & (_largest(own, so_far, n)[own] - so_far < periods)

    def mean(values: NDArray, among: NDArray, more: NDArray | float = 0.0) -> NDArray:
        return (np.bincount(own, values * among, n) + more) / np.bincount(own, among, n).clip(1)

    def held(units: NDArray, above: NDArray, below: NDArray, can_tell: NDArray) -> NDArray:
        """The rows `above` bound a forecast from above, and those `below` from below. A few sales may be chance."""
        is_high = (units > _FAR * mean(most, above, lump)) & (units > _largest(own, most * above, n))
        is_low = (_FAR * units < mean(least, below, -5 * lump)) & (units < -_largest(own[below], -least[below], n))
        corrected = mean(most, above, 0.1 * lump), mean(least, below)
        return np.select([can_tell & is_high, can_tell & is_low], corrected, units)

    # A period without a sale may have had any price, so it counts only where that makes a forecast more believable.
    above, below = latest(is_alike & ~is_guessed, _LATEST), latest(is_alike | is_guessed, _LATEST)
    # The fit is slow to believe a sudden rise or fall, so the very last periods have the last word.
    last = latest(np.ones(len(own), bool), _LAST) & ~is_guessed
    units = held(units, above, below, np.isfinite(nearest))
    sells_enough = np.maximum(units, mean(least, last)) > _FEW * lump
    return held(units, last, last, sells_enough & (np.bincount(own, last, n) == _LAST))


def _largest(group: NDArray, values: NDArray, n_groups: int) -> NDArray:
    found = np.full(n_groups, -np.inf)
    np.maximum.at(found, group, values.astype(float))
    return found
