"""What a shop must look at or decide before it uses a price list, with the products named."""

from __future__ import annotations

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.console import counted, some_of
from phantom_market.retail.plan.reasons import NEEDS_FOLLOWING
from phantom_market.retail.plan.start import Moves, Start
from phantom_market.retail.plan.structure import ENDED
from phantom_market.retail.sales.screening import STRAY
from phantom_market.retail.sales.table import Sales

_BROKEN = {
    "cost": "Below cost",
    "min_margin": "Under the lowest margin",
    "floor": "Under the floor",
    "ceiling": "Over the ceiling",
}


def attention(start: Start, moves: Moves, table: pl.DataFrame, may_be_renamed: NDArray | bool) -> list[str]:
    sales, now = start.history.fitted.sales, start.now
    is_moved, is_conflict = moves.price != now.price, np.strings.startswith(moves.rule, "conflict")
    cases: dict[str, NDArray | bool] = {}
    for rule in np.unique(moves.broken[moves.broken != ""]).tolist():
        what = _BROKEN.get(rule, f"Outside the rule {rule}")
        cases[f"{what}, and moved as far as the other rules allow"] = (moves.broken == rule) & is_moved
        cases[f"{what}, but kept"] = (moves.broken == rule) & ~is_moved
    cases |= {
        "Kept, since their rules cannot all hold": is_conflict & (moves.broken == ""),
        "Kept, since the latest cost is far from the earlier ones. Check it": ~np.isnan(now.doubted_cost),
        "Kept, since the catalogue's price is far from those in the sales. Check it": now.is_far,
        "Kept, since the end date has passed. Give a new one, or clear it": start.why_held == ENDED,
        "Kept with the control group, since they may be its products under new names": may_be_renamed,
        "These rises pay only if the competitor follows, which can lead you both to a monopoly's prices. To price as "
        "if it would not, add --competitor_follows false": table["reason"].str.ends_with(NEEDS_FOLLOWING).to_numpy(),
    }
    found = [
        f"{what}: {_named(table, is_so, len(sales.markets) > 1)}." for what, is_so in cases.items() if np.any(is_so)
    ]
    if start.known.earlier:
        found += start.known.earlier.notes
    if STRAY in sales.tally.not_used:
        found.append(sales.tally.not_used_line(STRAY))
    return [*found, *sales.tally.questions, *_staleness(sales)]


def _named(table: pl.DataFrame, is_meant: NDArray | bool, has_markets: bool) -> str:
    """Those with most revenue come first."""
    rows = table.filter(is_meant).sort("revenue", descending=True, nulls_last=True, maintain_order=True)
    name = pl.format("{} in {}", "product", "market") if has_markets else pl.col("product")
    return some_of(rows.select(name).to_series().to_list())


def _staleness(sales: Sales) -> list[str]:
    if not sales.calendar or sales.last_day is None:
        return []
    days = int((np.datetime64("today") - sales.last_day).astype(int))
    if days <= 2 * sales.calendar.days:
        return []
    return [f"The export is old: it ends on {sales.last_day}, {counted(days, 'day')} before today. Export it again."]
