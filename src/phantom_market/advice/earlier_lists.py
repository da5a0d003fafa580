"""Matches a ledger's earlier lists to the sales, to tell the prices that we set from those that the shop set."""

from __future__ import annotations

import bisect
import dataclasses
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.advice.ledger import Ledger
from phantom_market.core.console import counted
from phantom_market.core.errors import InputError
from phantom_market.sales.names import natural_key, spelling_key
from phantom_market.sales.table import Sales

# A price this close to a listed one, relatively, is that price.
_SAME = 0.006
# Periods without a sale are taken at the listed prices if this share of the moves that sold was charged.
_FOLLOWED = 0.7
# Another shop's list has less than this share of its products in these sales, or most of its units further off.
_FOREIGN, _OTHER_UNITS = 0.3, 0.25


def same_price(first: NDArray, second: NDArray) -> NDArray:
    return np.abs(first - second) <= _SAME * second


@dataclasses.dataclass(frozen=True)
class PastList:
    """A ledger's entry for the S series of some sales. place: int (S,), each one's row in it, or -1.

    first_period: the first of the sales' periods in which it held. first_whole_period: in all of which it could.
    """

    entry: dict[str, Any]
    place: NDArray
    first_period: int
    first_whole_period: int

    @property
    def design(self) -> dict[str, Any] | None:
        """How its control group was drawn, if it has one."""
        return self.entry.get("control")

    def __getitem__(self, column: str) -> NDArray:
        """(S,), with NaN for a series that it does not have, and throughout for a column that it lacks."""
        if column not in self.entry["rows"]:
            return np.full(len(self.place), np.nan)
        return np.array([*self.entry["rows"][column], None], float)[self.place]


@dataclasses.dataclass(frozen=True)
class EarlierLists:
    """lists: those made from earlier exports, oldest first. again: those made from this very export.

    sold: (S,), recent units, by which a later run can tell that its sales are this shop's.
    """

    lists: list[PastList]
    again: list[PastList]
    sold: NDArray
    notes: list[str]

    def latest(self, column: str, n_series: int) -> NDArray:
        """(S,): from the last list that has a value for each series, or NaN."""
        found = np.full(n_series, np.nan)
        for one in reversed(self.lists):
            if not np.isnan(found).any():
                break
            found = np.where(np.isnan(found), one[column], found)
        return found


def export_end(sales: Sales) -> str:
    """The last day that the sales cover, or their last period's label."""
    if not sales.calendar:
        raise InputError("--ledger needs to know when each row was sold. Name a column of dates with --time.")
    if sales.last_day is not None:
        return str(sales.last_day)
    return sales.calendar.label(sales.rows["period"].to_numpy().max(keepdims=True))[0]


def earlier_lists(ledger: Ledger, sales: Sales) -> EarlierLists:
    end, names = export_end(sales), sales.names
    keys = {spelt: spelling_key(spelt) for spelt in (*sales.markets, *sales.products)}
    series = {(keys[market], keys[product]): index for index, (market, product) in enumerate(names.rows())}

    def placed(entry: dict[str, Any]) -> PastList:
        markets, products = entry["rows"]["market"], entry["rows"]["product"]
        keys.update({spelt: spelling_key(str(spelt)) for spelt in {*markets, *products} - keys.keys()})
        found = [
            series.get((keys[market], keys[product]), -1) for market, product in zip(markets, products, strict=True)
        ]
        place = np.full(names.height + 1, -1)
        place[found] = np.arange(len(found))
        first = _first_period(ledger, entry["after"], sales)
        assert sales.calendar
        starts_within = sales.last_day is not None and sales.calendar.label(np.array([first]))[0] <= entry["after"]
        return PastList(entry, place[:-1], first, first + starts_within)

    lists = [placed(entry) for entry in ledger.lists if entry["after"] != end]
    again = [placed(entry) for entry in ledger.entries if entry["kind"] == "list" and entry["after"] == end]
    for last in (*again[-1:], *lists[-1:]):
        _check_belongs(ledger, last, sales, end)
    notes = [f"Line {number} of the ledger was cut short, and is passed over." for number in ledger.torn[-3:]]
    return EarlierLists(lists, again, _sold_before(sales, _first_period(ledger, end, sales)), notes)


def _sold_before(sales: Sales, first_period: int) -> NDArray:
    """(S,): the units in four periods, or NaN. The very last is left out, as late orders may still change it."""
    period, periods = sales.rows["period"].to_numpy(), range(first_period - 5, first_period - 1)
    is_counted = (period >= periods.start) & (period < periods.stop)
    sold = np.bincount(sales.series, np.where(is_counted, sales.column("units", 0.0), 0.0)).round(6)
    return sold if period.min() < periods.start and period.max() >= periods.stop else sold * np.nan


def _first_period(ledger: Ledger, after: str, sales: Sales) -> int:
    calendar = sales.calendar
    assert calendar
    if calendar.labels:
        return bisect.bisect_right(calendar.labels, natural_key(after), key=natural_key)
    try:
        if sales.last_day is None:
            return int(calendar.number(np.array([float(after)]))[0]) + 1
        if after.count("-") == 2:
            later = calendar.days if sales.is_dated_by_end else 1
            return int(calendar.number(np.array([np.datetime64(after, "D").astype(int) + later]))[0])
    except ValueError:
        pass
    raise InputError(
        f"The ledger {ledger.path} has a list made after {after}, but the sales end with {export_end(sales)}, and so "
        "count time in another way. Export them as before, or start a new --ledger."
    )


def _check_belongs(ledger: Ledger, last: PastList, sales: Sales, end: str) -> None:
    rows, problem = last.entry["rows"], ""
    sold, recorded = _sold_before(sales, last.first_period), last["sold"]
    is_compared = (
        (np.fmax(sold, recorded) >= 5) & np.isfinite(sold + recorded) & (last.entry.get("period") == sales.noun)
    )
    if np.sum(last.place >= 0) < _FOREIGN * min(len(rows["product"]), len(last.place)):
        stranger = rows["product"][int(np.setdiff1d(np.arange(len(rows["product"])), last.place)[0])]
        problem = f"most of its products, such as {stranger!r}, are not in these sales"
    elif (np.abs(sold - recorded) > _OTHER_UNITS * recorded + 1)[is_compared].sum() > 0.5 * is_compared.sum():
        problem = f"the units that it records before {last.entry['after']} are not those in these sales"
    if problem:
        raise InputError(
            f"The ledger {ledger.path} seems to be another shop's: {problem}. Give each shop its own --ledger, and "
            "keep --product and --market the same from run to run."
        )
    if natural_key(end) < natural_key(last.entry["after"]):
        raise InputError(
            f"The sales end with {end}, but the ledger {ledger.path} already has a list made after "
            f"{last.entry['after']}. Export the latest sales, or leave --ledger out to look back."
        )


def with_listed_prices(sales: Sales, earlier: EarlierLists, live: NDArray) -> Sales:
    """Marks the rows at our own prices as `is_listed`. Those without a sale get the listed price.

    `live` (S,) has today's prices where a catalogue states them, and otherwise NaN.
    """
    sales, lists = sales.with_rows(sales.rows), earlier.lists
    sales.tally.notes.extend(earlier.notes)
    if not lists:
        return sales
    period, asked = sales.rows["period"].to_numpy(), sales.rows["asked"].to_numpy()
    which = np.searchsorted([one.first_period for one in lists], period, "right") - 1
    rows = np.flatnonzero(which >= 0)
    at, is_stated = (which[rows], sales.series[rows]), sales.rows["row"].is_not_null().to_numpy()[rows]
    before, listed = (np.stack([one[column] for one in lists]) for column in ("price", "new_price"))
    # The control group's prices are the shop's own.
    listed[np.stack([one["is_control"] == 1 for one in lists])] = np.nan
    is_charged, is_moved = same_price(asked[rows], listed[at]), np.abs(listed - before)[at] > 0
    # A list that starts within a period leaves the first days of it at the price before.
    is_mixed = np.array([one.first_whole_period > one.first_period for one in lists])[at[0]]
    is_mixed &= period[rows] == np.array([one.first_period for one in lists])[at[0]]
    is_charged |= is_mixed & (at[0] > 0) & same_price(asked[rows], listed[at[0] - 1, at[1]])
    can_tell = is_stated & is_moved & ~is_mixed
    followed = float(is_charged[can_tell].mean()) if can_tell.any() else 1.0

    # Where nothing sold, the price that stood afterwards tells whether a listed one was charged.
    afterwards = np.vstack([before[1:], earlier.again[0]["price"] if earlier.again else live])
    is_overruled = np.isfinite(afterwards) & ~same_price(afterwards, listed)
    is_overruled[tuple(index[is_stated & ~is_charged & ~is_mixed] for index in at)] = True
    is_filled = ~is_stated & np.isfinite(listed[at]) & ~is_overruled[at] & (followed >= _FOLLOWED)
    is_listed, filled = np.array(sales.column("is_listed", False)), np.full(len(period), np.nan)
    is_listed[rows] |= is_filled | (is_stated & is_charged)
    filled[rows[is_filled]] = listed[at][is_filled]
    known = pl.Series(filled, nan_to_null=True)
    sales = sales.with_rows(
        sales.rows.with_columns(
            *(pl.coalesce(known, name).alias(name) for name in ("price", "asked")), is_listed=is_listed
        )
    )
    share = f" Of their moves that the sales can show, {followed:.0%} were charged." * bool(can_tell.any())
    sales.tally.notes.append(f"The ledger has {counted(len(lists), 'earlier list')}.{share}")
    return sales


def since_last_list(last: PastList, series: NDArray, price: NDArray, new_price: NDArray) -> dict[str, Any]:
    """Counts of what has changed, for a new list of `series`."""
    before, listed = last["price"][series], last["new_price"][series]
    is_known, way = np.isfinite(listed), np.sign(listed - before)
    is_charged = is_known & ((price == listed) | (same_price(price, listed) & (price != before)))
    turn = np.where(is_charged, way, 0) * np.sign(new_price - price)
    counts = {
        "moves": np.abs(way) > 0,
        "charged": (np.abs(way) > 0) & is_charged,
        "changed_by_the_shop": is_known & ~is_charged & ~same_price(price, before),
        "continued": turn > 0,
        "reversed": turn < 0,
        "added": ~is_known,
    }
    dropped = len(last.entry["rows"]["product"]) - int(is_known.sum())
    return {
        "after": last.entry["after"],
        **{name: int(is_so.sum()) for name, is_so in counts.items()},
        "dropped": dropped,
    }
