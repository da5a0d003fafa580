"""The one model of demand, which is negative binomial, and the values that a fit of it has.

    log mean units = base + curve(price) + controls . effects - substitution * log(appeal) + own level + shared level

The controls include the regressors of `influences`, so that the curve is the lasting response to a price.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.demand import log_crowding
from phantom_market.retail.demand.curves import LOG_REACH, DemandModel
from phantom_market.retail.demand.panel import Block, Panel

# A series' parameters. The controls' effects follow. The last is the elasticity's bias at the shop's own prices.
BASE, ABS_ELASTICITY, CURVATURE, CONTROLS, BIAS = 0, 1, 2, 3, -1
SHAPE = slice(ABS_ELASTICITY, CONTROLS)
# At these numbers of standard deviations from what the others predict, a row is downweighted, and is an outlier.
DOUBTED, WILD = 3.0, 6.0


class PriceTerms(NamedTuple):
    """For each of n rows. own: the log of the curve. slopes: (2, n), its derivatives by the shape, after substitution.

    crowding: minus the log of the shelf's appeal. total: the log of all that prices do, but for the bias.
    biased: the regressor of the bias. It has exactly the form of a smaller elasticity, but is 0 at our own prices, so
    that nothing else can tell the two apart.
    """

    own: NDArray
    slopes: NDArray
    crowding: NDArray
    total: NDArray
    biased: NDArray


@dataclasses.dataclass(frozen=True)
class Fit:
    """parameters: (S, D). own_level: (n,). shared_level: (T,).

    substitution, dispersion, drift: (S,). The variance of units is lump * mean + dispersion * mean^2, and drift is that
    of the series' own level. usual_units: (S,), a period's at the median prices, over all levels and controls.
    misfit: (n,), in standard deviations. leverage: (n,), the share of a row's fitted value that is its own doing.
    """

    curve: DemandModel
    parameters: NDArray
    substitution: NDArray
    dispersion: NDArray
    drift: NDArray
    usual_units: NDArray
    own_level: NDArray
    shared_level: NDArray
    misfit: NDArray
    leverage: NDArray

    @property
    def shape(self) -> NDArray:
        return self.parameters[:, SHAPE].T

    def on_curve(self, series: NDArray, price: NDArray) -> NDArray:
        """Demand at relative prices (..., len(series)), over that at the median price, before any substitution."""
        return self.curve.factor(self.shape[:, series], price)

    def price_terms(self, panel: Panel) -> PriceTerms:
        curves = [_curve(panel, self, block) for block in panel.blocks]
        own = np.concatenate([values for values, _ in curves]).clip(-LOG_REACH, LOG_REACH)
        slopes, crowding = np.concatenate([slopes for _, slopes in curves], axis=1), np.broadcast_to(0.0, own.shape)
        substitution = self.substitution[panel.series]
        if (rivals := panel.rivals) is not None:
            usual, has_rivals = panel.appeal(self.usual_units)[panel.series], panel.has_rivals[panel.series]
            wanted = usual * np.exp(own)
            on_shelf = np.bincount(rivals, wanted)
            crowding = log_crowding(on_shelf / np.bincount(rivals, usual))[rivals] * has_rivals
            slopes *= 1 - substitution * wanted / on_shelf[rivals] * has_rivals
        total = own + substitution * crowding + (0.0 if panel.exposure is None else panel.exposure)
        return PriceTerms(own, slopes, crowding, total, -slopes[0] * ~panel.is_listed)

    def by_price(self, panel: Panel) -> NDArray:
        """(n,): the log of what its own and its rivals' prices did to each row."""
        terms = self.price_terms(panel)
        return terms.total + self.parameters[panel.series, BIAS] * terms.biased

    def by_controls(self, panel: Panel, without: Collection[int] = ()) -> NDArray:
        """(n,): the log of what the controls do to each row."""
        used = (k for k in range(len(panel.controls)) if k not in without)
        return sum(
            (self.parameters[panel.series, CONTROLS + k] * panel.controls[k] for k in used), np.zeros(len(panel.series))
        )

    def by_time(self, panel: Panel) -> NDArray:
        return self.parameters[panel.series, BASE] + self.own_level + self.shared_level[panel.period] + panel.season

    def predict(self, panel: Panel) -> NDArray:
        """(n,): the mean units of the panel that was fitted, its hidden rows included."""
        return np.exp(self.by_time(panel) + self.by_price(panel) + self.by_controls(panel))

    def wild_rows(self, panel: Panel) -> NDArray:
        """bool (n,): the outliers, far from what the other rows predict, unless other markets had the same surprise."""
        ratio, far = panel.units / self.predict(panel), np.log(panel.price) ** 2
        # A price unlike all the others bends the curve towards itself, so less of a surprise tells against it.
        others = (panel.total(far)[panel.series] - far) / np.maximum(np.bincount(panel.series)[panel.series] - 1, 1)
        is_lone = (far > 9 * others) & (far > 0.35**2) & (others > 1e-4)
        doubted = np.flatnonzero((self.misfit > DOUBTED) & (np.abs(np.log(ratio + 1e-9)) > np.where(is_lone, 0.3, 0.7)))
        key = (panel.product[panel.series[doubted]].astype(np.int64) << 32) + 2 * panel.period[doubted]
        _, which, counts = np.unique(key + (ratio[doubted] > 1), return_inverse=True, return_counts=True)
        is_wild = np.zeros(len(ratio), bool)
        is_wild[doubted] = (counts[which] < 3) | (panel.clock is None)
        return is_wild & (is_lone | (self.misfit > WILD))


def _curve(panel: Panel, fit: Fit, block: Block) -> tuple[NDArray, NDArray]:
    """The log of the curve at a block's rows, and its derivatives (2, rows).

    Where a price was guessed they are means over what it may have been. At one middle price, every empty period would
    lie between those that sold, and bend the curve.
    """
    shape, price = fit.shape[:, block.series], panel.price[block.rows]
    if panel.spread is None or not (rows := np.flatnonzero(panel.spread[1, block.rows])).size:
        return fit.curve.evaluate(shape, block.spread, price)
    below, above = panel.spread[:, block.rows]
    own, slopes = fit.curve.evaluate(shape, block.spread, price * np.exp(-below))
    series = panel.series[block.rows][rows] - block.series.start
    dearer = fit.curve.evaluate(shape, lambda values: values[..., series], price[rows] * np.exp(above[rows]))
    chance = below[rows] / (below[rows] + above[rows])
    own[rows] += chance * (dearer[0] - own[rows])
    slopes[:, rows] += chance * (dearer[1] - slopes[:, rows])
    return own, slopes
