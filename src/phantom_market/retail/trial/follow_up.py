"""Checks which listed prices were really charged, and how the last list's forecasts turned out."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.retail.ledger.earlier_lists import PastList, same_price
from phantom_market.retail.sales.table import Sales

_MOST_NAMED = 10


def prices_charged(sales: Sales, lists: list[PastList], design: Any) -> dict[str, Any]:
    """Of the `lists` with this `design`, since those before and after a trial are no part of its result.

    A listed price was charged if the sales show it in at least half of the periods in which its list held. Where a
    list began or ended within a period, that period can speak for it, but not against it.
    """
    period, asked = sales.rows["period"].to_numpy(), sales.column("asked", np.nan)
    stated = np.flatnonzero(sales.is_stated & (period >= lists[0].first_period))
    counts = dict.fromkeys(("listed", "charged", "moves", "moves_charged", "unseen", "control", "control_changed"), 0)
    overruled: list[dict[str, Any]] = []
    for one, following in zip(lists, [*lists[1:], None], strict=True):
        if one.design != design:
            continue
        ends = (following.first_period, following.first_whole_period) if following else (np.inf, np.inf)
        rows = stated[(period[stated] >= one.first_period) & (period[stated] < ends[1])]
        before, listed, series = one["price"], one["new_price"], sales.series[rows]
        is_same = same_price(asked[rows], listed[series])
        is_same &= np.abs(asked[rows] - listed[series]) <= np.abs(asked[rows] - before[series])
        is_telling = is_same | ((period[rows] >= one.first_whole_period) & (period[rows] < ends[0]))
        seen, same = (np.bincount(series, values, len(listed)) for values in (is_telling, is_same))
        is_control, is_seen, is_charged = one["is_control"] == 1, seen > 0, (same > 0) & (2 * same >= seen)
        is_listed = np.isfinite(listed) & ~is_control
        cases = {
            "listed": is_listed & is_seen,
            "charged": is_listed & is_charged,
            "moves": is_listed & is_seen & (listed != before),
            "moves_charged": is_listed & is_charged & (listed != before),
            "unseen": is_listed & ~is_seen,
            "control": is_control & is_seen,
            "control_changed": is_control & is_seen & ~is_charged,
        }
        counts = {name: counts[name] + int(is_so.sum()) for name, is_so in cases.items()}
        if is_seen.any():
            others = rows[is_telling & ~is_same & (is_listed & ~is_charged)[series]]
            last = others[np.diff(sales.series[others], append=-1) != 0]
            found = _named(sales, last, listed=listed[sales.series[last]], charged=asked[last])
            at_stake = np.abs(asked[last] - listed[sales.series[last]]) * sales.column("units", 0.0)[last]
            overruled = found[np.argsort(-at_stake, kind="stable")].to_dicts()
    return counts | {"overruled": overruled}


def forecasts_checked(sales: Sales, lists: list[PastList], period: int) -> dict[str, Any] | None:
    """The units that the list in force expected in `period`, against those sold."""
    one = [one for one in lists if one.first_whole_period <= period][-1]
    units, forecast = sales.column("units", np.nan), one["new_units"][sales.series]
    rows = np.flatnonzero((sales.rows["period"].to_numpy() == period) & np.isfinite(units + forecast))
    if one.entry.get("period") != sales.noun or not rows.size:
        return None
    sold, forecast, listed = units[rows], forecast[rows], one["new_price"][sales.series[rows]]
    charged = np.where(~sales.is_stated, np.nan, sales.column("asked", np.nan))[rows]
    table = _named(sales, rows, forecast=forecast, sold=sold, listed=listed, charged=charged)
    assert sales.calendar
    return {
        "period": sales.calendar.label(np.array([period]))[0],
        "after": one.entry["after"],
        "products": len(rows),
        "forecast": forecast.sum(),
        "sold": sold.sum(),
        "error": np.abs(sold - forecast).sum() / sold.sum() if sold.any() else None,
        # Units of different products do not compare, but the revenue that they stand for does.
        "furthest_off": table[np.argsort(-np.abs(sold - forecast) * listed, kind="stable")[:_MOST_NAMED]].to_dicts(),
    }


def _named(sales: Sales, rows: NDArray, **columns: NDArray) -> pl.DataFrame:
    names = sales.names[sales.series[rows]].to_dict()
    if sales.titles:
        names["name"] = pl.Series(sales.titles, dtype=pl.String).gather(sales.rows["product"].gather(rows))
    return pl.DataFrame(names | columns, nan_to_null=True)
