"""Lays out the Bayesian hierarchical model: what pools with what, and what is believed before the sales are seen."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from phantom_market.retail.demand.competitor import Following
from phantom_market.retail.demand.curves import ELASTIC, DemandModel
from phantom_market.retail.demand.expectations import Expected
from phantom_market.retail.demand.explanations import Priors
from phantom_market.retail.demand.hierarchy import Level
from phantom_market.retail.demand.model import ABS_ELASTICITY, BASE, CONTROLS, CURVATURE
from phantom_market.retail.demand.panel import Panel
from phantom_market.retail.demand.shared import Shared

# The usual standard deviations of the elasticity, as a share of it, of the curvature, and of a standardised control's
# effect: among a product's markets, a category's products, and the categories.
_SPREADS = np.array([[0.15, 0.15, 0.05], [0.25, 0.2, 0.15], [0.12, 0.1, 0.08]])
_USUAL_CURVATURE, _USUAL_PULL = (0.25, 0.55), (0.8, 1.0)
# The normal curve's curvature has a range that is so many times as wide.
_NORMAL_CURVATURES = 3.0
NO_SPREAD = 1e-4
# The places of the first coefficients that the whole shop shares. Those of the series' other parameters follow.
SCALE, BY_MARGIN, SUBSTITUTION, FIRST_PLAIN = 0, 1, 2, 3


@dataclasses.dataclass(frozen=True)
class Design:
    """All that a fit holds fixed. A series' parameters are `loadings @ coefficients`, and the first `n_own` deviate.

    panel: its controls end with the `influences`. names: of the coefficients. priors: of those that no question sets.
    parents: each series' product, each product's category, and the shop. spreads: (3, n_own), at those levels.
    pull_unit: (S,), from the effect of the last control to the elasticity by the competitor's price, or 0.
    """

    curve: DemandModel
    panel: Panel
    shared: Shared | None
    expected: Expected
    following: Following
    names: list[str]
    priors: Priors
    parents: list[NDArray]
    spreads: NDArray
    pull_unit: NDArray

    @property
    def n_own(self) -> int:
        return self.spreads.shape[1]

    @property
    def width(self) -> int:
        return CONTROLS + len(self.panel.controls) + 1

    def pull(self, parameters: NDArray) -> NDArray:
        """(n, S): the elasticity by the competitor's price, from `parameters` (S, D, n)."""
        return (parameters[:, self.n_own - 1].T * self.pull_unit).clip(0)

    def levels(self, usual_size: NDArray, spread_factors: NDArray) -> list[Level]:
        found, size = [], usual_size
        for depth, (parent, spreads) in enumerate(zip(self.parents, self.spreads * spread_factors, strict=True)):
            # With one market a series is its product, and one category is the shop.
            is_idle = len(parent) == (parent.max() + 1 if depth == 0 else 1) and depth != 1
            spread = np.tile(spreads * (NO_SPREAD if is_idle else 1), (len(parent), 1))
            spread[:, ABS_ELASTICITY] *= size
            spread[:, BASE] = NO_SPREAD if depth else 10.0
            found.append(Level(parent, spread**2))
            size = np.bincount(parent, size) / np.bincount(parent)
        return found

    def loadings(self, usual_size: NDArray) -> NDArray:
        """(S, D, coefficients)."""
        found = np.zeros((len(usual_size), self.width, len(self.names)))
        found[:, CURVATURE:, FIRST_PLAIN:] = np.eye(self.width - CURVATURE)
        size = found[:, ABS_ELASTICITY]
        # The scale acts alike on all series, as the bias does. Otherwise their differences would seem to tell it.
        size[:, SCALE], size[:, BY_MARGIN] = self.expected.typical, self.expected.size - self.expected.typical
        if self.expected.source == "margins":
            # A margin tells of the response that is left once buyers have switched, and a competitor has followed.
            size[:, SUBSTITUTION] = np.median(usual_size) * (self.panel.has_rivals & bool(self.panel.clock))
            if self.pull_unit.any():
                size[:, FIRST_PLAIN + self.n_own - CONTROLS] = self.following.share * self.pull_unit
        return found


def design_of(
    curve: DemandModel, panel: Panel, expected: Expected, following: Following, influences: Mapping[str, NDArray]
) -> Design:
    controls = [f"control_{k}" for k in range(len(panel.controls))]
    priors = {"by_margin": (0.9, 0.5), **dict.fromkeys(controls, (0.0, 1.0))}
    priors["curvature"] = _USUAL_CURVATURE if curve is ELASTIC else (curve.usual_bend, 0.8)
    spreads = _SPREADS[:, [0, 0, 1, *[2] * len(controls)]]
    if curve is not ELASTIC:
        spreads[:, CURVATURE] *= _NORMAL_CURVATURES
    if (scale := panel.competitor_scale) is not None:
        priors[controls[-1]] = (_USUAL_PULL[0] * scale.max(), _USUAL_PULL[1] * scale.max())
        spreads[:, -1] = 2 * _SPREADS[:, 0] * scale.max()
    _, first, family = np.unique(panel.family, return_index=True, return_inverse=True)
    kind = np.unique(panel.kind[first], return_inverse=True)[1]
    return Design(
        curve=curve,
        panel=dataclasses.replace(panel, controls=np.vstack([panel.controls, *influences.values()])),
        shared=Shared.of(panel) if panel.clock else None,
        expected=expected,
        following=following,
        names=["scale", "by_margin", "substitution", "curvature", *controls, *influences, "bias"],
        priors=priors,
        parents=[family, kind, np.zeros(kind.max() + 1, int)],
        spreads=spreads,
        pull_unit=np.zeros(len(family)) if scale is None else (scale > 0) / scale.max(),
    )
