"""A sales export as one clean row for each series and period, with an account of every row that was not used."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.core.console import counted
from phantom_market.core.errors import InputError
from phantom_market.core.writes import StrPath
from phantom_market.files.numbers import read_numbers
from phantom_market.files.tables import TOTAL, Table, read_table
from phantom_market.fitting import order_lines, periods, screening
from phantom_market.fitting.money import check_currencies, read_money
from phantom_market.fitting.names import natural_key, numbered
from phantom_market.fitting.order_lines import SERIES
from phantom_market.fitting.periods import Calendar, Times
from phantom_market.fitting.sales_columns import USUAL_NAMES, choose_columns, names_in
from phantom_market.fitting.tally import Tally, understood
from phantom_market.market.fields import MAX_PRODUCTS

__all__ = ["USUAL_NAMES", "Sales", "natural_key", "read_sales"]

_UNDONE = r"(?i)^(wc-)?(cancell?ed|voided|refunded|failed|expired|trash|checkout-draft)$|returned"
_NO_NAME = "(none)"
_LARGEST_USUAL_LINE = 5


@dataclasses.dataclass(frozen=True)
class Sales:
    """rows: sorted by series and then by period.

        market, product: indices into the names. period: without a `calendar`, the row's place in its series.
        price: the mean paid. asked: the usual one before discounts. units: null where they are no evidence.
        cost: may be null. control_<k>. row: the file's, or null for a period that it has no row for.

    category: (products,), indices into `categories`, within which products substitute if `is_grouped`.
    columns: the file's column for each role. what: how the rows were understood.
    """

    rows: pl.DataFrame
    markets: list[str]
    products: list[str]
    categories: list[str]
    category: NDArray
    is_grouped: bool
    calendar: Calendar | None
    currencies: list[str]
    columns: dict[str, Any]
    what: str
    tally: Tally

    @functools.cached_property
    def series(self) -> NDArray:
        """int (n,): each row's, counted from 0."""
        return self.rows.select(pl.struct(SERIES).rle_id()).to_series().to_numpy().astype(np.int32)

    @property
    def has_costs(self) -> bool:
        return bool(self.rows["cost"].count())

    @property
    def noun(self) -> str:
        return self.calendar.noun if self.calendar else "period"

    def with_rows(self, rows: pl.DataFrame) -> Sales:
        return dataclasses.replace(self, rows=rows, tally=self.tally.copy())

    def hiding(self, rows: NDArray | pl.Series) -> Sales:
        """The units of those rows become null."""
        return self.with_rows(self.rows.with_columns(units=pl.when(~pl.Series(rows)).then("units")))

    def without_stock_outs(self) -> Sales:
        """Their units become null. It also says what became of the periods without a row."""
        is_out = pl.Series(screening.stock_outs(self.series, self.rows, bool(self.calendar)))
        sales = self.hiding(is_out)
        sales.tally.without(
            self.rows.drop_nulls("row"),
            "no sales, taken as out of stock",
            is_out.filter(self.rows["row"].is_not_null()),
        )
        is_filled, each = self.rows["row"].is_null(), f"product-{self.noun}"
        if zeros := int((is_filled & ~is_out).sum()):
            sales.tally.notes.append(
                f"Took {counted(zeros, each)} without a row as zero sales, at the higher price of before and after."
            )
        if gaps := int((is_filled & is_out).sum()):
            sales.tally.notes.append(f"Left out {counted(gaps, each)} without a row as out of stock: sales were due.")
        return sales

    def understood(self) -> list[str]:
        return understood(self.what, self.columns, self.tally)


def read_sales(path: StrPath, options: Mapping[str, Any]) -> Sales:
    """`options` are `READING_OPTIONS`. Stock-outs are still in the result."""
    given, tally = [options[role] for role in USUAL_NAMES if options.get(role)], Tally()
    expected = [*given, *options["controls"], *(name for names in USUAL_NAMES.values() for name in names)]
    table = read_table(path, "sales file", expected)
    columns = choose_columns(table, options, tally.notes)
    table, n_rows = _whole_orders(table, columns, tally), table.frame.height
    rows, names = _named_rows(table, columns, options, tally)
    times = _times(table, rows, columns, options, tally)
    currencies = check_currencies(table, columns, rows["market"])
    rows = rows.with_columns(time=times.values) if times else rows
    del table

    rows = screening.without_subtotals(rows, {role: names[role] for role in SERIES}, tally)
    if times:  # With takings in place of a price, a period without a sale has none. It counts as one without a row.
        rows = rows.filter(~((pl.col("units") == 0) & (pl.col("price").fill_null(0) == 0)).fill_null(False))
    stated = rows.select(*SERIES, "row", *["time"] * bool(times))
    rows = tally.without(
        rows, "blank cells", pl.any_horizontal(pl.exclude("cost", "asked", "category", "order").is_null())
    )
    if times and times.are_dates and rows.height:
        rows = screening.without_stray_times(rows, tally)
    are_lines = "order" in columns
    if times and not are_lines and _has_repeats(rows):
        rows, are_lines = _without_copies(rows, tally)
    if not are_lines:
        rows = tally.without(rows, "returns (negative units)", pl.col("units") < 0)
    rows = tally.without(rows, "zero or negative prices", pl.col("price") <= 0)
    _check_some_sale(path, rows, tally)
    category = _category_of(rows, len(names["product"]))
    rows = screening.without_wild_prices(rows.drop("category", strict=False), tally)
    if times:
        unusable = stated.clear() if are_lines else stated.join(rows, on="row", how="anti").drop_nulls()
        del stated
        rows, calendar, what = _in_periods(rows, unusable, times, columns["time"], options, are_lines, tally)
    else:
        rows, calendar, what = (
            _as_they_come(rows, options),
            None,
            "Each is taken as a period's total, as none has a time",
        )
    _check_some_sale(path, rows, tally)
    if columns.keys() & {"cost", "margin_percent"} and (lacking := rows.drop_nulls("row")["cost"].null_count()):
        tally.notes.append(f"{lacking:,} rows have no positive cost. They count for demand, but not for the cost.")

    for role in SERIES:  # Some names were only in rows that have gone.
        kept = rows[role].unique().sort().to_numpy()
        rows = rows.with_columns(pl.Series(role, np.searchsorted(kept, rows[role].to_numpy()), pl.Int32))
        names[role], category = [names[role][i] for i in kept], category[kept] if role == "product" else category
    is_grouped = "category" in columns and bool(options["category"] or len(names["product"]) > MAX_PRODUCTS)
    if not is_grouped:
        columns.pop("category", None)
    what = f"Read {counted(n_rows, 'row')}. {what}."
    lists = names["market"], names["product"], names.get("category", [])
    return Sales(rows, *lists, category, is_grouped, calendar, currencies, columns, what, tally)


def _whole_orders(table: Table, columns: dict[str, Any], tally: Tally) -> Table:
    """Fills in what an export states only on an order's first line, and leaves out orders that were undone."""
    frame, undone = table.frame, []
    if "order" in columns:
        cancelled, order = table.find("cancelled_at"), pl.col(columns["order"])
        stated = filter(None, (cancelled, *map(columns.get, ("market", "time", "status", "currency"))))
        for name in (name for name in stated if frame[name].has_nulls()):
            of_order = pl.when(order.is_not_null()).then(pl.col(name).drop_nulls().first().over(order))
            frame = frame.with_columns(pl.col(name).fill_null(of_order))
        undone += [pl.col(cancelled).is_not_null()] if cancelled else []
        undone += [
            pl.col(name).cast(pl.String).str.contains(_UNDONE) for name in table.candidates(*USUAL_NAMES["status"])
        ]
    else:
        columns.pop("status", None)
    table, is_kept = dataclasses.replace(table, frame=frame), pl.DataFrame({"row": table.lines}).with_row_index()
    reasons = {"a cancelled or refunded order": pl.any_horizontal(undone)} if undone else {}
    if undone:  # A refund's own row is netted against its sale instead.
        reasons["a cancelled or refunded order"] &= ~pl.col(columns["units"]).cast(pl.String).str.starts_with("-")
    if "time" in columns and frame[columns["time"]].dtype == pl.String:
        reasons["totals in place of a time"] = pl.col(columns["time"]).str.contains(f"^({TOTAL})$")
    for reason, applies in reasons.items():
        is_kept = tally.without(is_kept, reason, frame.select(applies).to_series().gather(is_kept["index"]))
    return table if is_kept.height == frame.height else table.take(is_kept["index"])


def _named_rows(
    table: Table, columns: dict[str, Any], options: Mapping[str, Any], tally: Tally
) -> tuple[pl.DataFrame, dict[str, list[str]]]:
    """Every row's numbers and the indices of its names, and those names."""
    names, cells = (
        {"market": ["all"]},
        {"row": table.lines, "market": pl.zeros(table.frame.height, pl.Int32, eager=True)},
    )
    for role in (role for role in ("market", "product", "category") if role in columns):
        found = names_in(table, role, columns[role], bool(options[role]) or role == "category", tally.notes)
        # Online orders have no till, and so no location.
        if (role == "category" or (role == "market" and "order" in columns)) and found.has_nulls():
            tally.notes += [f"Rows with a blank {columns[role]} are the market {_NO_NAME}."] * (role == "market")
            found = found.fill_null(_NO_NAME)
        cells[role], names[role] = numbered(found, role, tally.notes if role != "category" else [])
    units = read_numbers(table, columns["units"], options["decimal"])
    numbers = read_money(table, columns, options, units)
    if "order" in columns and (refunded := table.find("item_refunded_qty")):
        numbers["units"] = np.maximum(units - np.nan_to_num(np.abs(read_numbers(table, refunded))), 0.0)
        tally.notes.append(f"Netted column {refunded} against the units.")
    numbers |= {f"control_{k}": read_numbers(table, c, options["decimal"]) for k, c in enumerate(columns["controls"])}
    cells |= {name: pl.Series(values, nan_to_null=True) for name, values in numbers.items()}
    if "order" in columns and (numbers["units"] < 0).any():
        cells["order"] = table.frame[columns["order"]].hash()
    return pl.DataFrame(cells), names


def _times(
    table: Table, rows: pl.DataFrame, columns: dict[str, Any], options: Mapping[str, Any], tally: Tally
) -> Times | None:
    """A column that was not asked for, and that the sums do not need, may fail to be a time."""
    if not (column := columns.get("time")):
        return None
    is_needed = bool(options["time"] or options["period"]) or "order" in columns
    problem: str | None
    try:
        times = periods.read_days(table, column, options["date_order"])
    except InputError as error:
        is_date = table.frame[column].cast(pl.String).str.contains(r"\d[-/.]\d").any()
        if is_needed or (is_date and not _are_totals(rows.with_columns(time=table.frame[column]))):
            raise
        problem = str(error).partition(". Write")[0]
    else:
        if is_needed or times.are_dates or not (problem := _why_no_period(rows.with_columns(time=times.values), times)):
            return times
    tally.notes.append(f"Column {columns.pop('time')} is not used as the time: {problem}. --time can name one.")
    return None


def _why_no_period(rows: pl.DataFrame, times: Times) -> str | None:
    """Whether numbers fail to count periods, as weeks do over several years without the year."""
    if times.values.n_unique() > periods.MOST_PERIODS:
        return f"it has over {periods.MOST_PERIODS:,} values"
    if times.labels or (times.values > 53).any() or not _has_large_rows(rows):
        return None
    repeats = rows.group_by(*SERIES, "time").len()["len"].to_numpy()
    is_cycle = (repeats > 1).mean() > 0.2 and repeats.max() - np.quantile(repeats, 0.1) <= 1
    return "its numbers come round again, as they do from year to year" if is_cycle else None


def _has_large_rows(rows: pl.DataFrame) -> bool:
    return bool(rows.select(pl.col("units").median() > _LARGEST_USUAL_LINE).item())


def _has_repeats(rows: pl.DataFrame) -> bool:
    return rows.select(pl.struct(*SERIES, "time").n_unique()).item() < rows.height


def _are_totals(rows: pl.DataFrame) -> bool:
    """Whether the rows can hardly be order lines, which are small or share their times."""
    return _has_large_rows(rows) and not _has_repeats(rows)


def _check_some_sale(path: StrPath, rows: pl.DataFrame, tally: Tally) -> None:
    if not (rows["units"] > 0).any():
        counts = "".join(f" {found['rows']:,} rows have {reason}." for reason, found in tally.not_used.items())
        raise InputError(f"{path} has no row with a sale at a positive price.{counts} Check --price and --units.")


def _category_of(rows: pl.DataFrame, n_products: int) -> NDArray:
    """(products,): the category that most of each product's rows give."""
    category = np.zeros(n_products, np.int32)
    if "category" in rows.columns:
        pairs = rows.group_by("product", "category").len().sort("len", "category").unique("product", keep="last")
        category[pairs["product"].to_numpy()] = pairs["category"].to_numpy()
    return category


def _as_they_come(rows: pl.DataFrame, options: Mapping[str, Any]) -> pl.DataFrame:
    if options["period"]:
        raise InputError(f"--period is {options['period']}, but no column holds times. Name one with --time.")
    return rows.sort(SERIES, maintain_order=True).with_columns(
        period=pl.int_range(pl.len(), dtype=pl.Int32).over(SERIES)
    )


def _in_periods(
    rows: pl.DataFrame,
    unusable: pl.DataFrame,
    times: Times,
    column: str,
    options: Mapping[str, Any],
    are_lines: bool,
    tally: Tally,
) -> tuple[pl.DataFrame, Calendar, str]:
    own = periods.own_calendar(times, rows["time"].unique().sort().to_numpy(), column)
    calendar = periods.chosen_calendar(own, options, column, are_lines)
    is_summed = are_lines or calendar != own
    rows = order_lines.net_returns(rows, tally)
    partial = periods.partial_periods(calendar, own, rows["time"].to_numpy(), rows["units"].to_numpy().clip(0))
    rows = rows.with_columns(period=calendar.number(rows["time"].to_numpy())).drop("time", "order", strict=False)
    if (n_periods := rows["period"].n_unique()) > periods.MOST_PERIODS:
        raise InputError(
            f"Column {column} makes {n_periods:,} periods, but the limit is {periods.MOST_PERIODS:,}. "
            "Choose a longer --period, or fit the later part of the file."
        )
    if is_summed:
        rows = order_lines.summed(rows)
    unusable = unusable.select(*SERIES, period=calendar.number(unusable["time"].to_numpy()))
    rows = order_lines.with_zeros(rows if are_lines else rows.drop("lines", strict=False), unusable, calendar, tally)
    span = calendar.span(rows["period"].to_numpy())
    if partial and n_periods > len(partial):
        rows = rows.with_columns(units=pl.when(~pl.col("period").is_in(partial)).then("units"))
        starts = " and of ".join(calendar.label(np.array(partial)))
        tally.notes.append(f"Left out the {calendar.noun} of {starts}, of which the file has only a part.")
    if is_summed:
        return (
            rows,
            calendar,
            f"{'They are order lines, s' if are_lines else 'S'}ummed into {span}, at the mean price paid",
        )
    return rows, calendar, f"They are totals for {span}"


def _without_copies(rows: pl.DataFrame, tally: Tally) -> tuple[pl.DataFrame, bool]:
    """Totals from exports that overlap repeat whole rows. Returns the rows, and whether they are still order lines."""
    is_copy = ~rows.select(pl.struct(pl.exclude("row")).is_first_distinct()).to_series()
    if not is_copy.any() or not _are_totals(rows.filter(~is_copy)):
        return rows, True
    return tally.without(rows, "the same cells as an earlier row", is_copy), False
