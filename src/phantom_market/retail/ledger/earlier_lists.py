"""Matches a ledger's earlier lists to the sales, to tell the prices that we set from those that the shop set."""

from __future__ import annotations

import bisect
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.console import counted
from phantom_market.common.errors import InputError
from phantom_market.retail.ledger.file import Ledger
from phantom_market.retail.sales.names import natural_key, spelling_key
from phantom_market.retail.sales.table import Sales

# A price this close to a listed one, relatively, is that price.
_SAME = 0.006
# Periods without a sale are taken at the listed prices if this share of the moves that sold was charged.
_FOLLOWED = 0.7
# Another shop's list has less than this share of its products in these sales, or most of its units further off.
_FOREIGN, _OTHER_UNITS = 0.3, 0.25
# Lists this share of a period apart are in different ones, which allows for February.
_WHOLE_PERIOD = 0.9
_RETURN_DAYS = 60
# A move that the shop has overruled is not proposed again for so many days.
OVERRULED_DAYS = 42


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

    @property
    def live_price(self) -> NDArray:
        """(S,): what the shop was charging when the list was made."""
        return self["live_price" if "live_price" in self.entry["rows"] else "price"]

    def __getitem__(self, column: str) -> NDArray:
        """(S,), with NaN for a series that it does not have, and throughout for a column that it lacks."""
        if column not in self.entry["rows"]:
            return np.full(len(self.place), np.nan)
        return np.array([*self.entry["rows"][column], None], float)[self.place]


@dataclasses.dataclass(frozen=True)
class EarlierLists:
    """lists: those made from earlier exports, oldest first. again: those made from this very export.

    this_period: every list made less than a period before this export's end, even those that others have replaced.
    last_period: the last list before those. totals: `totals_before` for this export.
    """

    lists: list[PastList]
    again: list[PastList]
    this_period: list[PastList]
    last_period: PastList | None
    totals: dict[str, NDArray]
    notes: list[str]

    def before_this_period(self, live: NDArray) -> NDArray:
        """(S,): the `live` prices without the moves that we made in this period. Any other is the shop's own."""
        price = live
        for one in self.this_period:
            before, listed = one["price"], one["new_price"]
            is_ours = same_price(live, listed) & (np.abs(live - listed) < np.abs(live - before))
            price = np.where(is_ours, before, price)
        return price

    def before_our_moves(self, price: NDArray, series: NDArray) -> NDArray:
        """The prices of some `series` as the shop last set them itself."""
        for one in reversed(self.lists):
            price = np.where(same_price(price, one["new_price"][series]), one["price"][series], price)
        return price

    def overruled(self, sales: Sales, live: NDArray, is_live_known: NDArray) -> NDArray:
        """bool (S,): the moves that the shop lately refused, in a list of which it charged most.

        `live` has today's prices, which only a catalogue (`is_live_known`) or a sale since a list can confirm.
        """
        found, period = np.zeros(len(live), bool), sales.rows["period"].to_numpy()
        assert sales.calendar
        since = period.max() + 1 - sales.calendar.periods_in(OVERRULED_DAYS)
        for one, later in zip(self.lists, [*self.lists[1:], None], strict=False):
            if one.first_period < since or any(one.entry is own.entry for own in self.this_period):
                continue
            is_timely = (period >= one.first_whole_period) & (period < (later.first_period if later else np.inf))
            is_seen = is_live_known | (np.bincount(sales.series, is_timely & sales.is_stated) > 0)
            is_seen &= (np.abs(one["new_price"] - one["price"]) > _SAME * one["price"]) & (one["is_control"] != 1)
            is_charged = same_price(later.live_price if later else live, one["new_price"])
            if 2 * np.sum(is_seen & is_charged) > is_seen.sum():
                found |= is_seen & ~is_charged
        return found

    @property
    def last(self) -> PastList | None:
        """The latest list, even if it was made from this very export."""
        return next(reversed([*self.lists, *self.again]), None)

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
        raise InputError("A ledger needs to know when each row was sold. Name a column of dates with --time.")
    if sales.last_day is not None:
        return str(sales.last_day)
    return sales.calendar.label(sales.rows["period"].to_numpy().max(keepdims=True))[0]


def _placer(sales: Sales) -> Callable[[dict[str, Any]], PastList]:
    keys = {spelt: spelling_key(spelt) for spelt in (*sales.markets, *sales.products)}
    series = {(keys[market], keys[product]): index for index, (market, product) in enumerate(sales.names.rows())}

    def placed(entry: dict[str, Any]) -> PastList:
        markets, products = entry["rows"]["market"], entry["rows"]["product"]
        keys.update({spelt: spelling_key(str(spelt)) for spelt in {*markets, *products} - keys.keys()})
        found = [
            series.get((keys[market], keys[product]), -1) for market, product in zip(markets, products, strict=True)
        ]
        place = np.full(sales.names.height + 1, -1)
        place[found] = np.arange(len(found))
        first = _first_period(entry["after"], sales)
        assert sales.calendar
        starts_within = sales.last_day is not None and sales.calendar.label(np.array([first]))[0] <= entry["after"]
        return PastList(entry, place[:-1], first, first + starts_within)

    return placed


def past_list(entry: dict[str, Any], sales: Sales) -> PastList:
    return _placer(sales)(entry)


def placed_lists(entries: list[dict[str, Any]], sales: Sales) -> list[PastList]:
    return list(map(_placer(sales), entries))


def earlier_lists(ledger: Ledger, sales: Sales, may_be_renamed: bool = False) -> EarlierLists:
    """With `may_be_renamed`, the ledger is not refused for having other products than the sales."""
    end, placed = export_end(sales), _placer(sales)
    entries = [entry for entry in ledger.entries if entry["kind"] == "list"]
    lists = [placed(entry) for entry in ledger.lists if entry["after"] != end]
    again = [placed(entry) for entry in entries if entry["after"] == end]
    if entries:
        _check_belongs(ledger, placed(entries[-1]), sales, end, may_be_renamed)
    ends = _ends_in_this_period([*(one.entry["after"] for one in lists), end], sales)
    this_period = [*(placed(entry) for entry in entries if entry["after"] in ends - {end}), *again]
    last_period = next((one for one in reversed(lists) if one.entry["after"] not in ends), None)
    notes = [f"Line {line.number} of the ledger was cut short, and is passed over." for line in ledger.torn[-3:]]
    return EarlierLists(lists, again, this_period, last_period, totals_before(sales, _first_period(end, sales)), notes)


def _ends_in_this_period(ends: list[str], sales: Sales) -> set[str]:
    """Of the exports' `ends`, oldest first. A list opens a period, which lasts until a whole one has passed."""
    assert sales.calendar
    found = ends[:1]
    for end in ends[1:]:
        is_new = _first_period(end, sales) != _first_period(found[0], sales)
        if sales.last_day is not None:
            is_new &= (np.datetime64(end) - np.datetime64(found[0])).astype(int) >= _WHOLE_PERIOD * sales.calendar.days
        found = [end] if is_new else [*found, end]
    return set(found)


def totals_before(sales: Sales, first_period: int) -> dict[str, NDArray]:
    """(S,): the units `sold` and the `takings` in four periods, or NaN, by which a later run can recognise the shop.

    The units are recent, so that a short export has them. The takings are too old for returns to change them.
    """
    assert sales.calendar
    period, units = sales.rows["period"].to_numpy(), sales.column("units", 0.0)

    def total(values: NDArray, stop: int) -> NDArray:
        found = np.bincount(sales.series, np.where((period >= stop - 4) & (period < stop), values, 0.0)).round(6)
        return found if period.min() < stop - 4 and period.max() >= stop else found * np.nan

    settled = first_period - sales.calendar.periods_in(_RETURN_DAYS)
    # The very last period is left out, as late orders may still change it.
    return {"sold": total(units, first_period - 1), "takings": total(units * sales.column("price", 0.0), settled)}


def _first_period(after: str, sales: Sales) -> int:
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
        f"The ledger has a list made after {after}, but the sales end with {export_end(sales)}, and so "
        "count time in another way. Export them as before, or start a new --ledger."
    )


def lacks_most_products(last: PastList) -> bool:
    return bool(np.sum(last.place >= 0) < _FOREIGN * min(len(last.entry["rows"]["product"]), len(last.place)))


def _check_belongs(ledger: Ledger, last: PastList, sales: Sales, end: str, may_be_renamed: bool) -> None:
    rows, problem = last.entry["rows"], ""
    sold, recorded = totals_before(sales, last.first_period)["sold"], last["sold"]
    is_compared = (
        (np.fmax(sold, recorded) >= 5) & np.isfinite(sold + recorded) & (last.entry.get("period") == sales.noun)
    )
    if lacks_most_products(last) and not may_be_renamed:
        stranger = rows["product"][int(np.setdiff1d(np.arange(len(rows["product"])), last.place)[0])]
        problem = f"most of its products, such as {stranger!r}, are not in these sales"
    elif (np.abs(sold - recorded) > _OTHER_UNITS * recorded + 1)[is_compared].sum() > 0.5 * is_compared.sum():
        problem = f"the units that it records before {last.entry['after']} are not those in these sales"
    if problem:
        raise InputError(
            f"The ledger {ledger.path} seems to be another shop's: {problem}. Give each shop its own --ledger, and "
            "keep --product and --market the same from run to run. If the products were renamed, add --end_control."
        )
    if natural_key(end) < natural_key(last.entry["after"]):
        raise InputError(
            f"The sales end with {end}, but the ledger {ledger.path} already has a list made after "
            f"{last.entry['after']}. Export the latest sales, or add --dry_run to look back."
        )


def with_listed_prices(sales: Sales, earlier: EarlierLists, live: NDArray) -> Sales:
    """Marks the rows at our own prices as `is_listed`. Those without a sale get the listed price.

    `live` (S,) has today's prices where a catalogue states them, and otherwise NaN.
    """
    sales, lists = sales.noting(*earlier.notes), earlier.lists
    if not lists:
        return sales
    period, asked = sales.rows["period"].to_numpy(), sales.rows["asked"].to_numpy()
    which = np.searchsorted([one.first_period for one in lists], period, "right") - 1
    rows = np.flatnonzero(which >= 0)
    at, is_stated = (which[rows], sales.series[rows]), sales.is_stated[rows]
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
    afterwards = np.vstack(
        [*(one.live_price for one in lists[1:]), earlier.again[0].live_price if earlier.again else live]
    )
    is_overruled = np.isfinite(afterwards) & ~same_price(afterwards, listed)
    is_overruled[tuple(index[is_stated & ~is_charged & ~is_mixed] for index in at)] = True
    is_filled = ~is_stated & np.isfinite(listed[at]) & ~is_overruled[at] & (followed >= _FOLLOWED)
    is_listed, filled = np.array(sales.column("is_listed", False)), np.full(len(period), np.nan)
    is_listed[rows] |= is_filled | (is_stated & is_charged)
    filled[rows[is_filled]] = listed[at][is_filled]
    planned = np.zeros(len(period))
    planned[rows] = np.where(is_listed[rows], _planned_moves(lists, before)[at], 0.0)
    if sales.events is None and sales.is_campaign.any():
        sales = _without_own_flash_sales(sales, is_listed)
    known = pl.Series(filled, nan_to_null=True)
    sales = sales.with_rows(
        sales.rows.with_columns(
            price=pl.coalesce(known * pl.Series(sales.column("kept", 1.0)), "price"),
            asked=pl.coalesce(known, "asked"),
            is_listed=is_listed,
            planned_move=planned,
        )
    )
    share = f" Of their moves that the sales can show, {followed:.0%} were charged." if can_tell.any() else ""
    return sales.noting(f"The ledger has {counted(len(lists), 'earlier list')}.{share}")


def _without_own_flash_sales(sales: Sales, is_listed: NDArray) -> Sales:
    """Deep cuts that our own list made are no campaign."""
    is_cut = sales.is_campaign & sales.is_promoted & sales.is_stated
    rows = sales.rows.with_columns(is_cut=is_cut, is_ours=is_cut & is_listed)
    is_ours = (2 * pl.col("is_ours").sum() > pl.col("is_cut").sum()) & (pl.col("is_cut").mean() > 0.3)
    if not (own := rows.select(is_ours.over("market", "period")).to_series()).any():
        return sales
    changed = sales.with_rows(sales.rows.with_columns(pl.col("is_campaign") & ~own))
    return changed.noting("Some of those flash sales were the lists' own cuts, and so do count as evidence.")


def _planned_moves(lists: list[PastList], before: NDArray) -> NDArray:
    """(lists, S): the log of each list's price without its test, over the price when the series was first listed."""
    first = before[np.isfinite(before).argmax(axis=0), np.arange(before.shape[1])]
    return np.nan_to_num(np.log(np.stack([one["base_price"] for one in lists]) / first))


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
