"""Finds the series whose evidence is weak, and writes the doubts that are printed under a price list."""

from __future__ import annotations

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.console import counted
from phantom_market.retail.plan.history import History

# The largest move of a policy on weak evidence, or where the fit expects no gain.
CAUTIOUS = 0.03
_FEW_PERIODS, _FEW_SALES = 8, 30


def weakness(history: History) -> NDArray:
    """(S,): why a series' own sales say little of its price, or ""."""
    fitted = history.fitted
    panel, flags = fitted.panel, fitted.flags
    is_seen = ~np.isnan(history.units) & fitted.sales.is_price_known
    log_price, n = np.log(panel.price) * is_seen, np.maximum(panel.total(is_seen), 1)
    spread = np.sqrt(np.maximum(panel.total(log_price**2) / n - (panel.total(log_price) / n) ** 2, 0))
    reasons = {
        "new product": fitted["rows"] < _FEW_PERIODS,
        "price never moved": flags["price never moved"],
        "price moved only in promotions": (spread < 1e-3) & history.is_promoted.any(),
        "larger orders pay less": flags["larger orders pay less"],
        "often sold out": flags["often sold out"],
        "few sales": fitted["total"] < _FEW_SALES * panel.lump,
        "sales rose with the price": flags["demand rises with price"]
        & (fitted.result.own_size**2 > fitted.result.own_precision),
        "too little price history": fitted.result.own_precision * np.maximum(fitted.fit.shape[0], 2) ** 2 < 4,
    }
    return np.select(list(reasons.values()), list(reasons), "")


def doubts(
    history: History, series: NDArray, table: pl.DataFrame, marked: dict[str, NDArray], has_catalogue: bool = False
) -> list[str]:
    """Returns the sentences. `marked` maps the words of further doubts to the `series` that have them, as bools."""
    fitted, names = history.fitted, history.fitted.sales.columns.controls
    price, new_price = table["price"].to_numpy(), table["new_price"].to_numpy()
    is_untried = (new_price > fitted["highest"][series] * 1.001) | (new_price < fitted["lowest"][series] * 0.999)
    cases = {
        **marked,
        "a new price beyond any in the file, where the forecast is an extrapolation": is_untried & (new_price != price),
        "lower prices for larger orders, which can inflate the elasticity and any gain from a cut": fitted.flags[
            "larger orders pay less"
        ][series],
        "a last price over 20% below the usual one. If that was a promotion, mark it with --promotions": (
            (price < 0.8 * fitted["median_price"][series])
            & ~fitted.sales.column("is_listed", False)[history.last_regular[series]]
        ),
    }
    counts = {what: int(np.sum(np.asarray(is_so))) for what, is_so in cases.items()}
    found = [f"{n:,} of {len(series):,} {'has' if n == 1 else 'have'} {what}." for what, n in counts.items() if n]
    if gone := fitted.series.height - len(series):
        found.append(
            f"Not listed: {counted(gone, 'product')} of the sales that the catalogue does not have."
            if has_catalogue
            else f"Not listed: {counted(gone, 'product')} with no recent sale in a market, taken as withdrawn there."
        )
    if history.promotions:
        flags = " or ".join(names[k] for k in history.promotions)
        found.append(f"Periods with {flags} are promotions, so their prices are not taken as regular prices.")
    if not fitted.sales.calendar:
        found.append("The file has no times, so its rows are taken as periods from the oldest to the newest.")
    if len(fitted.sales.currencies) > 1:
        found.append(f"The totals add {' and '.join(fitted.sales.currencies)} without converting them.")
    return found
