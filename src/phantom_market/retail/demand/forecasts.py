"""Forecasts held-out rows with the demand fit and with a log-log regression, and measures their errors.

The regression is the baseline that an analyst would run. The errors also choose the curve for `--demand auto`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from phantom_market.common.errors import RunFailed
from phantom_market.retail.demand import pooling
from phantom_market.retail.demand.competitor import USUAL_FOLLOWING
from phantom_market.retail.demand.curves import CURVES, ELASTIC, WILLINGNESS
from phantom_market.retail.demand.expectations import Expected
from phantom_market.retail.demand.fitting import ROUGH, fit_model
from phantom_market.retail.demand.model import Fit
from phantom_market.retail.demand.panel import Panel
from phantom_market.retail.demand.priors import design_of

# One row in this many is held out to measure the error, from at most so many rows.
_FOLDS, _MOST_CHECKED_ROWS = 5, 100_000
_FEW_ROWS, _FEW_COUNTS, _FEW_SALES, _MOST_GUESSED = 200, 20, 8, 0.1
_ANY_ELASTICITY, _ANY_EFFECT = pooling.Usual(-1.8, 1.5, 1.0, 0.5), pooling.Usual(0.0, 1.0, 0.25, 0.1)


def medians(fit: Fit, panel: Panel, rows: NDArray) -> NDArray:
    """The median units of some rows, which is the forecast with the least absolute error."""
    series = panel.series[rows]
    lump, dispersion = panel.lump[series], fit.dispersion[series]
    mean = fit.predict(panel)[rows] / lump
    median, few = mean / np.sqrt(1 + dispersion), mean < _FEW_COUNTS
    # A slow seller's median is a whole number, and often 0.
    size, chance = 1 / dispersion[few], 1 / (1 + dispersion[few] * mean[few])
    counts, rising = np.floor(np.maximum(median[few] - 3, 0)) * (dispersion[few] < 0.5), np.arange(few.sum())
    while (rising := rising[special.betainc(size[rising], counts[rising] + 1, chance[rising]) < 0.5]).size:
        counts[rising] += 1
    median[few] = counts
    return median * lump


def log_log(panel: Panel, rows: NDArray) -> NDArray:
    """Each series' regression of log units on log price and the controls; of log(1 + units) if it has zeros.

    Its slopes are drawn towards those of the other series by their standard errors, as in a mixed model. So one whose
    price hardly moved takes theirs. Demand does not rise with the price, nor pass three times the most ever sold.
    """
    is_known = ~np.isnan(panel.units)
    shift = (panel.total(panel.units == 0) > 0)[panel.series] * panel.lump[panel.series]
    values = np.vstack([np.log(panel.price), panel.controls, np.log(np.where(is_known, panel.units + shift, 1.0))])
    n = panel.total(is_known)
    means = np.stack([panel.total(row * is_known) for row in values]) / np.maximum(n, 1)
    centred = values - means[:, panel.series]
    gram = np.array([[panel.total(a * b * is_known) for b in centred] for a in centred]).transpose(2, 0, 1)
    slopes = _pooled_slopes(gram, n, panel.product)
    slopes[:, 0] = np.minimum(slopes[:, 0], 0.0)
    series, most = panel.series[rows], np.zeros(len(n))
    np.fmax.at(most, panel.series, panel.units)
    fitted = means[-1, series] + np.einsum("ri,ir->r", slopes[series], centred[:-1, rows])
    return (np.exp(np.minimum(fitted, 60.0)) - shift[rows]).clip(0.0, 3 * most[series])


def _pooled_slopes(gram: NDArray, n: NDArray, product: NDArray) -> NDArray:
    """(S, k), from each series' sums of products (S, k + 1, k + 1) of k regressors and the response, over `n` rows."""
    squares, crossed, identity = gram[:, :-1, :-1], gram[:, :-1, -1], np.eye(gram.shape[1] - 1)
    inverse = np.linalg.inv(squares + 1e-9 * identity)
    own = np.einsum("sij,sj->si", inverse, crossed)
    left, free = np.maximum(gram[:, -1, -1] - np.sum(own * crossed, axis=1), 0.0), np.maximum(n - len(identity) - 1, 0)
    noise = (left + 2 * (left.sum() + 1e-6) / (free.sum() + 1e-3)) / (free + 2)
    precision = 1 / (np.einsum("sii->si", inverse) * noise[:, None])
    priors = [
        pooling.priors(weight, weight * slope, product, usual)
        for weight, slope, usual in zip(
            precision.T, own.T, [_ANY_ELASTICITY, *[_ANY_EFFECT] * len(identity)], strict=False
        )
    ]
    mean, variance = np.transpose(priors, (1, 2, 0))
    firmness = noise[:, None] / variance
    return np.linalg.solve(squares + firmness[:, None] * identity, (crossed + firmness * mean)[..., None])[..., 0]


def error_of(predicted: NDArray, units: NDArray) -> float:
    """The absolute error, as a share of the units."""
    return float(np.abs(predicted - units).sum() / units.sum())


def heldout_errors(panel: Panel, expected: Expected, asked: str) -> tuple[str, dict[str, Any] | None]:
    """The curve that `--demand` stands for, and the errors on a fifth of the rows when fitted to the rest."""
    chosen = ELASTIC.name if asked == "auto" else asked
    # A series with a few sales has a median of 0, and nothing to be fitted to once they are held out.
    is_rare = (panel.total(panel.units > 0) < _FEW_SALES) & (panel.total(panel.units == 0) > _FEW_SALES)
    if is_rare.all():
        return chosen, None
    if is_rare.any():
        panel, expected = panel.only(~is_rare), expected.only(~is_rare)
    if (n := len(panel.series)) > _MOST_CHECKED_ROWS:  # A sample of whole shelves is enough to measure an error.
        groups = panel.shelf if panel.shelf.max() > 20 else np.arange(len(panel.shelf))
        draws = np.random.default_rng(0).random(groups.max() + 1)[groups]
        is_drawn = draws <= max(_MOST_CHECKED_ROWS / n, draws.min())
        panel, expected = panel.only(is_drawn), expected.only(is_drawn)
    # Prices that were guessed on one curve cannot judge between two.
    if panel.spread is not None and np.mean(panel.spread[1] > 0) > _MOST_GUESSED:
        asked = chosen
    names, folds = list(CURVES) if asked == "auto" else [asked], _scrambled(panel) % _FOLDS
    found = _held_out(panel, expected, folds == 0, names)
    if len(units := found["units"]) < 2 or not units.sum():
        return chosen, None
    if asked == "auto":
        if _normals_lead(found) > 0 and len(units) < _FEW_ROWS:  # Too few rows to tell, so each gets its turn.
            parts = [found, *(_held_out(panel, expected, folds == fold, names) for fold in range(1, _FOLDS))]
            found = {name: np.concatenate([part[name] for part in parts]) for name in found}
        # The normal curve must win by more than chance, since its fields are the harder to read.
        chosen = WILLINGNESS.name if _normals_lead(found) > 2 else chosen
    errors = {name: error_of(values, found["units"]) for name, values in found.items()}
    refuse_absurd(errors[chosen], errors["flat"], int(np.count_nonzero(found["units"])))
    curves = {name: errors[name] for name in names}
    return chosen, {
        "rows": len(found["units"]),
        "model": errors[chosen],
        "log_log": errors["log_log"],
        "curves": curves,
    }


def _held_out(panel: Panel, expected: Expected, rows: NDArray, curves: list[str]) -> dict[str, NDArray]:
    """The `units` of some rows, and their forecasts by each curve, by `log_log` and by a `flat` mean, without them."""
    is_known = ~np.isnan(panel.units)
    kept = panel.total(is_known & ~rows)
    rows = rows & is_known & (kept >= 2)[panel.series]
    rows = rows if panel.is_censored is None else rows & ~panel.is_censored
    units, panel = panel.units[rows], panel.hiding(rows)
    flat = (panel.total(np.nan_to_num(panel.units)) / np.maximum(kept, 1))[panel.series[rows]]
    found, state = {}, None
    for name in curves:
        state = fit_model(design_of(CURVES[name], panel, expected, USUAL_FOLLOWING, {}), ROUGH, state).state
        found[name] = medians(state.fit, panel, rows)
    return found | {"units": units, "flat": flat, "log_log": log_log(panel, rows)}


def _normals_lead(found: dict[str, NDArray]) -> float:
    """Returns by how many standard errors the normal curve's absolute error is below the elastic curve's."""
    gains = np.abs(found[ELASTIC.name] - found["units"]) - np.abs(found[WILLINGNESS.name] - found["units"])
    return float(gains.mean() * np.sqrt(len(gains) - 1) / (gains.std() + 1e-12))


def refuse_absurd(error: float, flat_error: float, sales: int) -> None:
    """Forecasting no sales at all has an error of 1, and `flat_error` is that of each series' mean."""
    if not np.isfinite(error) or (sales >= 5 and error > 1.5 and (error > 1.5 * flat_error or error > 4)):
        raise RunFailed(
            f"The fit failed: its error on held-out rows is {error:.0%} of their units, where forecasting no sales "
            "gives 100%. Nothing was written. Check that --units, --price and --product name the right columns, and "
            "that each product's rows are in one unit."
        )


def _scrambled(panel: Panel) -> NDArray:
    """A random number for each row, which the order of a file's rows does not change."""
    place = panel.period if panel.clock else np.nan_to_num(panel.price * (1 + panel.units)).view(np.uint64)
    bits = place.astype(np.uint64) + (panel.series.astype(np.uint64) << np.uint64(32))
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return bits >> np.uint64(33)
