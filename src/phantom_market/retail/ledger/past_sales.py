"""Keeps in the ledger the sales that a trial is measured by, so that a later export need not reach back so far."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.retail.ledger.earlier_lists import PastList, placed_lists
from phantom_market.retail.sales.names import spelling_key
from phantom_market.retail.sales.table import Sales
from phantom_market.retail.sales.tally import SERIES

_KEPT = ("units", "price", "cost")
# One entry keeps at most this many product-periods, but never fewer periods than a quarter has weeks.
_MOST_CELLS, _FEWEST_PERIODS = 2_000_000, 13
# A product that an export lacks has sold nothing by chance, if it would usually have sold less than this.
_FEW_UNITS = 5.0


def record_of(sales: Sales, series: NDArray, periods: NDArray) -> dict[str, Any] | None:
    """For an entry's `sales`: a table of each of `_KEPT`, with a row for each of the `series`, and null if off sale."""
    assert sales.calendar
    if sales.calendar.labels or not len(periods):  # Such periods have no place in a shorter export.
        return None
    periods = periods[-max(_MOST_CELLS // len(series), _FEWEST_PERIODS) :]
    place = np.full(sales.names.height, -1)
    place[series] = np.arange(len(series))
    period = sales.rows["period"].to_numpy()
    rows = np.flatnonzero(np.isin(period, periods) & (place[sales.series] >= 0))
    found: dict[str, Any] = {"periods": sales.calendar.label(periods)}
    for name in _KEPT:
        table = np.full((len(series), len(periods)), np.nan)
        table[place[sales.series[rows]], np.searchsorted(periods, period[rows])] = sales.column(name, np.nan)[rows]
        found[name] = table.round(6)
    last_rows = np.searchsorted(sales.series, series, "right") - 1
    return found | {"tax": sales.column("tax", 0.0)[last_rows].round(4)}


def with_past_sales(sales: Sales, lists: list[PastList]) -> tuple[Sales, list[PastList]]:
    """Puts the recorded periods before the export's, with any products that it lacks, and places the lists anew."""
    assert sales.calendar
    known = sales.rows.drop_nulls("units")["period"]
    records = [
        _rows_of(one.entry, sales) for one in lists if one.entry.get("sales") and one.entry["period"] == sales.noun
    ]
    if not records or (past := pl.concat(records))["period"].min() >= known.min():  # type: ignore[operator]
        return sales, lists
    # The export may begin within a period, of which the ledger has all.
    first = int(known.to_numpy().min()) + (known.min() in past["period"])
    known, past = known.filter(known >= first), past.filter(pl.col("period") < first)
    names = {"market": list(sales.markets), "product": list(sales.products)}
    for role, spelt in names.items():
        places = {spelling_key(name): place for place, name in enumerate(spelt)}
        for name in past[role].unique(maintain_order=True):
            if places.setdefault(spelling_key(name), len(spelt)) == len(spelt):
                spelt.append(name)
        numbers = {name: places[spelling_key(name)] for name in past[role].unique()}
        past = past.with_columns(pl.col(role).replace_strict(numbers, return_dtype=pl.Int32))
    past = past.unique([*SERIES, "period"], keep="last")
    lacking = (
        past.join(sales.rows, SERIES, "anti")
        .sort("period")
        .group_by(SERIES)
        .agg(pl.all().last(), rate=pl.col("units").mean())
    )
    zeros = (
        lacking.filter(pl.col("rate") * known.n_unique() < _FEW_UNITS).drop("rate", "period").with_columns(units=0.0)
    )
    parts = [
        past,
        zeros.join(known.unique().to_frame(), how="cross"),
        sales.rows.filter(pl.col("period") >= first),
    ]
    rows = pl.concat(parts, how="diagonal_relaxed").sort(*SERIES, "period")
    category = np.pad(sales.category, (0, len(names["product"]) - len(sales.products)))
    whole = dataclasses.replace(sales, rows=rows, markets=names["market"], products=names["product"], category=category)
    return whole, placed_lists([one.entry for one in lists], whole)


def _rows_of(entry: dict[str, Any], sales: Sales) -> pl.DataFrame:
    assert sales.calendar
    record, labels = entry["sales"], entry["sales"]["periods"]
    times = np.array(labels, float) if sales.calendar.unit == "number" else np.array(labels, "M8[D]").astype(int)
    each = {role: np.repeat(entry["rows"][role], len(labels)) for role in SERIES}
    each |= {
        "period": np.tile(sales.calendar.number(times), len(record["tax"])),
        "tax": np.repeat(record["tax"], len(labels)),
    }
    each |= {name: np.array(record[name], float).ravel() for name in _KEPT}
    return pl.DataFrame(each, nan_to_null=True).drop_nulls("units").cast({"tax": pl.Float64})
