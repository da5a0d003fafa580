"""Sets the prior on the elasticities, and judges whether a shop's history is consistent with it.

Where margins are known, the prior is that prices are about right, so the absolute elasticity is one over the margin.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.retail.demand.explanations import QUESTIONS, WITHIN_CATEGORIES, Average, Priors, Question
from phantom_market.retail.sales.table import Sales

_USUAL_ELASTICITY = 2.3
_LEAST_MARGIN, _MOST_MARGIN = 0.08, 0.9
# The weight of a product's own margin in a geometric mean with the shop's typical margin.
_OWN_MARGIN = 0.75
# How far the whole shop's elasticity may lie from the expected one, as a share of it, and the chance of each.
_SPREADS = {"margins": (0.08, 0.4, 1.0), "given": (0.1, 0.2, 0.5), "usual": (0.4, 0.6, 1.5)}
_CHANCES = {"close": 0.25, "near": 0.63, "far": 0.12}
# A history is doubted if its absolute elasticity is clearly below `_HARDLY`, or outside these multiples of the prior's.
_HARDLY, _FAR_BELOW, _FAR_ABOVE = 0.5, 0.4, 2.5
# Our own prices have settled a doubt once they alone give the elasticity to within this share.
_SETTLED = 0.35
_SOURCES = {"margins": "the margins imply", "given": "--elasticity says", "usual": "most shops have"}


class Expected(NamedTuple):
    """size: (S,), the absolute elasticity at each series' median price.

    source: "margins" if the prices are taken to be about right, "given" by the user, or else "usual".
    """

    size: NDArray
    source: str

    @property
    def typical(self) -> float:
        return float(np.exp(np.log(self.size).mean()))

    def only(self, series: NDArray) -> Expected:
        return self._replace(size=self.size[series])

    def questions(self, has_categories: bool) -> dict[str, Question]:
        spreads = zip(_CHANCES.items(), _SPREADS[self.source], strict=True)
        found = QUESTIONS | {"scale": {name: (chance, {"scale": (1.0, sd)}) for (name, chance), sd in spreads}}
        return found | {"substitution": WITHIN_CATEGORIES} if has_categories else found


class Doubt(NamedTuple):
    """kind: "flat", "far" or "set by demand". seen, expected: typical absolute elasticities."""

    kind: str
    seen: float
    expected: float
    source: str

    @property
    def why(self) -> str:
        figures = f"an elasticity of about {-self.seen:+.1f}, where {_SOURCES[self.source]} {-self.expected:.1f}"
        return {
            "set by demand": "prices rose when demand did, which hides what a price does",
            "flat": f"it says that price hardly matters, with {figures}",
            "far": f"it gives {figures}",
        }[self.kind]


class Verdict(NamedTuple):
    """shared: the posterior of the shared coefficients. It takes a doubted history's bias as unknown.

    own_error: the relative standard error of the shop's elasticity by our own lists' prices alone.
    """

    shared: Average
    doubt: Doubt | None
    own_error: float

    @property
    def is_doubted(self) -> bool:
        """Whether there is a doubt that our own prices have not yet settled."""
        return bool(self.doubt) and self.own_error > _SETTLED


class Beliefs(NamedTuple):
    """What is known beside the sales, for the prior. elasticity: the user's own. The rest are (S,), or one for all.

    cost: today's, for a series whose sales have none. margin_price: the price at which `--margin_percent` held.
    is_seasonal: its stock has an end date.
    """

    elasticity: float | None = None
    cost: NDArray | float = np.nan
    margin_price: NDArray | float = np.nan
    is_seasonal: NDArray | bool = False


def expected_of(sales: Sales, series: pl.DataFrame, beliefs: Beliefs) -> Expected:
    """By the margins at which the shop itself priced. `series` has each one's `median_price`, and its `gross_up`."""
    median, gross_up = series["median_price"].to_numpy(), series["gross_up"].to_numpy()
    price = sales.usual(sales.column("asked", np.nan))
    price = np.where(np.isnan(price), median, price)
    margin = 1 - gross_up * sales.usual(sales.column("cost", np.nan) / sales.column("price", np.nan))
    if sales.columns.margin is None:
        margin = np.where(np.isnan(margin), 1 - gross_up * beliefs.cost / price, margin)
    else:
        price = np.where(np.isnan(beliefs.margin_price) | np.isfinite(beliefs.cost), price, beliefs.margin_price)
        margin = np.where(np.isnan(beliefs.cost), margin, 1 - gross_up * beliefs.cost / price)
    # Seasonal goods are marked up to allow for leftovers, so their margins say little.
    return _expected_sizes(np.where(beliefs.is_seasonal, np.nan, margin), price / median, beliefs.elasticity)


def _expected_sizes(margin: NDArray, relative_price: NDArray, given: float | None) -> Expected:
    """`margin` (S,) is the one at which each series was priced, or NaN, at `relative_price` times its median price.

    A price is the best one if the absolute elasticity is one over the margin.
    """
    is_known, none = margin > 0, np.zeros(len(margin))
    if given or is_known.mean() < 0.3:
        return Expected(none + abs(given or _USUAL_ELASTICITY), "given" if given else "usual")
    implied = 1 / (margin.clip(_LEAST_MARGIN, _MOST_MARGIN) * relative_price.clip(0.5, 2) ** 0.7)
    typical = np.exp(np.log(implied[is_known]).mean())
    own = np.log(np.where(is_known, implied / typical, 1.0))
    return Expected(typical * np.exp(_OWN_MARGIN * own), "margins")


def judged(
    expected: Expected, has_categories: bool, average_of: Callable[[Mapping[str, Question], Priors], Average]
) -> Verdict:
    """`average_of` gives the posterior for some questions, and for some priors that hold whatever their answers."""
    questions, typical = expected.questions(has_categories), expected.typical
    found = average_of(questions, {})
    unassuming = average_of(questions, {"scale": (1.0, 5.0), "bias": (0.0, 5.0 * typical)})
    seen, error = unassuming.estimate(scale=typical, bias=-1.0)
    is_far = seen + error < _FAR_BELOW * typical or seen - error > _FAR_ABOVE * typical
    kinds = {
        "set by demand": found.chance_of("history", "set by demand") > 0.5,
        "flat": seen + error < min(_HARDLY, typical / 2),
        "far": is_far and expected.source != "usual",
    }
    kind = next((name for name, holds in kinds.items() if holds), None)
    if kind in ("flat", "far"):
        found = average_of(questions, {"bias": (0.0, max(2.0, 2 * abs(seen - typical)))})
    scale, error = unassuming.estimate(scale=1.0)
    doubt = Doubt(kind, seen, typical, expected.source) if kind else None
    return Verdict(found, doubt, error / float(np.clip(scale, 1.0, 2.0)))
