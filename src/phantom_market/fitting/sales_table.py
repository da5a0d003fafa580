"""A sales export as one clean row for each series and period, with an account of every row that was not used."""

from __future__ import annotations

import dataclasses
import functools
import re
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
from phantom_market.fitting.unsold import chain_prices, unsold_prices
from phantom_market.market.fields import MAX_PRODUCTS

__all__ = ["USUAL_NAMES", "Sales", "natural_key", "read_sales"]

_UNDONE = r"(?i)^(wc-)?(cancell?ed|voided|refunded|failed|expired|trash|checkout-draft)$|(^|- )return(ed|ing)"
_NO_NAME = "(none)"
_LARGEST_USUAL_LINE = 5


@dataclasses.dataclass(frozen=True)
class Sales:
    """rows: sorted by series and then by period.

        market, product: indices into the names. period: without a `calendar`, the row's place in its series.
        price: the mean paid. asked: the usual one before discounts. units: null where they are no evidence.
        cost: may be null. control_<k>. row: the file's, or null for a period that it has no row for.
        With a calendar, has_sold: whether the file has a sale. by_size: true where the series' larger lines pay less.

    category: (products,), indices into `categories`, within which products substitute if `is_grouped`.
    columns: the file's column for each role. what: how the rows were understood.
    shares: the controls that were 0 or 1 in order lines, and so are each period's share of the units.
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
    shares: list[int]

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
        """Their units become null. The other periods without a row are zeros, and get their price."""
        counts = screening.counts_of(self.series, self.rows)
        is_out = screening.stock_outs(self.series, self.rows, counts, bool(self.calendar))
        sales, is_stated, each = self.hiding(is_out), self.rows["row"].is_not_null().to_numpy(), f"product-{self.noun}"
        sales.tally.without(self.rows, "no sales, taken as out of stock", pl.Series(is_out & is_stated))
        if zeros := int((~is_stated & ~is_out).sum()):
            price, is_priced = chain_prices(self.rows)
            counts = np.where(is_out, np.nan, counts)
            price = unsold_prices(self.series, self.rows["period"].to_numpy(), price, counts, is_priced)
            sales = sales.with_rows(sales.rows.with_columns(price=price))
            sales.tally.notes.append(
                f"Took {counted(zeros, each)} without a row as zero sales, each at its likeliest price by those paid "
                f"{'in other markets, or ' * bool((is_priced & ~is_stated).any())}before and after."
            )
        if gaps := int((~is_stated & is_out).sum()):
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
    rows = screening.with_unit_costs(rows.drop("category", strict=False), columns.get("cost"), tally)
    rows = screening.without_wild_money(rows, tally)
    flags = (k for k in range(len(columns["controls"])) if rows[f"control_{k}"].is_in([0.0, 1.0]).all())
    shares = list(flags) if are_lines else []
    if times:
        unusable = stated.clear() if are_lines else stated.join(rows, on="row", how="anti").drop_nulls()
        del stated
        rows, calendar, what = _in_periods(rows, unusable, times, columns["time"], options, are_lines, tally)
    else:
        rows, calendar, what = (
            _as_they_come(rows, options, tally),
            None,
            "Each is taken as a period's total, as none has a time",
        )
    _check_some_sale(path, rows, tally)
    if columns.keys() & {"cost", "margin_percent"} and (lacking := rows.drop_nulls("row")["cost"].null_count()):
        tally.notes.append(f"No usable cost in {counted(lacking, 'row')}, which count for demand all the same.")

    for role in SERIES:  # Some names were only in rows that have gone.
        kept = rows[role].unique().sort().to_numpy()
        rows = rows.with_columns(pl.Series(role, np.searchsorted(kept, rows[role].to_numpy()), pl.Int32))
        names[role], category = [names[role][i] for i in kept], category[kept] if role == "product" else category
    is_grouped = "category" in columns and bool(options["category"] or len(names["product"]) > MAX_PRODUCTS)
    if not is_grouped:
        columns.pop("category", None)
    what = f"Read {counted(n_rows, 'row')}. {what}."
    lists = names["market"], names["product"], names.get("category", [])
    return Sales(rows, *lists, category, is_grouped, calendar, currencies, columns, what, tally, shares)


def _whole_orders(table: Table, columns: dict[str, Any], tally: Tally) -> Table:
    """Fills in what an export states only on an order's first line, and leaves out orders that were undone."""
    frame, reasons = table.frame, {}
    if "order" in columns:
        cancelled, order = table.find("cancelled_at"), pl.col(columns["order"])
        stated = filter(None, (cancelled, *map(columns.get, ("market", "time", "status", "currency"))))
        for name in (name for name in stated if frame[name].has_nulls()):
            of_order = pl.when(order.is_not_null()).then(pl.col(name).drop_nulls().first().over(order))
            frame = frame.with_columns(pl.col(name).fill_null(of_order))
        signs = [
            pl.col(name).cast(pl.String).str.contains(_UNDONE) for name in table.candidates(*USUAL_NAMES["status"])
        ]
        if signs := signs + ([pl.col(cancelled).is_not_null()] if cancelled else []):
            units, is_undone = pl.col(columns["units"]).cast(pl.String), pl.any_horizontal(signs).fill_null(False)
            is_gone, is_refund = is_undone & ~units.str.starts_with("-"), units.str.starts_with("-")
            # A refund's own row goes with its sale. Where that stays, the two are netted later.
            alike = is_undone & is_gone.any().over(columns["product"], units.str.strip_prefix("-"))
            reasons["a cancelled or refunded order"] = is_gone | (is_refund & (is_gone.any().over(order) | alike))
    else:
        columns.pop("status", None)
    if "time" in columns and frame[columns["time"]].dtype == pl.String:
        reasons["totals in place of a time"] = pl.col(columns["time"]).str.contains(f"^({TOTAL})$")
    table, kept = dataclasses.replace(table, frame=frame), pl.DataFrame({"row": table.lines}).with_row_index()
    for reason, applies in reasons.items():
        kept = tally.without(kept, reason, frame.select(applies).to_series().gather(kept["index"]))
    return table if kept.height == frame.height else table.take(kept["index"])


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
    for k, column in enumerate(columns["controls"]):
        numbers[f"control_{k}"] = values = read_numbers(table, column, options["decimal"])
        is_blank = np.isnan(values)
        if is_blank.any() and (values != 0).all() and (is_blank.mean() > 0.3 or np.ptp(values[~is_blank]) == 0):
            tally.notes.append(f"Column {column} has blanks and no 0, so its blanks are taken as 0.")
            values[is_blank] = 0.0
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
        problem = re.split(r"\. (Write|Give)", str(error))[0]
    else:
        if times.are_dates or not (problem := _why_no_period(rows.with_columns(time=times.values), times)):
            return times
        if is_needed or not (rows["units"] > _LARGEST_USUAL_LINE).any():
            raise InputError(
                f"{table.path}, column {column} cannot be the time: {problem}. Name a column of dates with --time."
            )
    tally.notes.append(f"Column {columns.pop('time')} is not used as the time: {problem}. --time can name one.")
    return None


def _why_no_period(rows: pl.DataFrame, times: Times) -> str | None:
    """Whether numbers fail to count periods, as weeks do over a new year without the year."""
    if times.values.n_unique() > periods.MOST_PERIODS:
        return f"it has over {periods.MOST_PERIODS:,} values"
    if times.labels or (times.values > 53).any():
        return None
    steps = rows.select(pl.col("time").diff().over(SERIES)).to_series().drop_nulls().to_numpy()
    steps = steps[steps != 0] * (1 if (steps > 0).sum() >= (steps < 0).sum() else -1)
    wraps = np.sum(steps < -0.8 * np.ptp(times.values.drop_nulls().to_numpy()))
    if len(steps) > 5 and (steps > 0).mean() > 0.8 and wraps > 0.3 * rows.select(SERIES).n_unique():
        return "its numbers start again, as they do in a new year, and no column is named year"
    return None


def _has_repeats(rows: pl.DataFrame) -> bool:
    return rows.select(pl.struct(*SERIES, "time").n_unique()).item() < rows.height


def _are_totals(rows: pl.DataFrame) -> bool:
    """Whether the rows can hardly be order lines, which are small or share their times."""
    return bool(rows.select(pl.col("units").median() > _LARGEST_USUAL_LINE).item()) and not _has_repeats(rows)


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


def _as_they_come(rows: pl.DataFrame, options: Mapping[str, Any], tally: Tally) -> pl.DataFrame:
    if rows.height >= 50 and rows.select((pl.col("units").min() == 1) & (pl.col("units").median() <= 2)).item():
        tally.notes.append(
            "Most rows sold 1 or 2 and none 0, as order lines do. If that is what they are, this fit is wrong: export "
            "their dates, and name them with --time."
        )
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
    rows = rows.with_columns(period=calendar.number(rows["time"].to_numpy())).drop("order", strict=False)
    if (n_periods := rows["period"].n_unique()) > periods.MOST_PERIODS:
        raise InputError(
            f"Column {column} makes {n_periods:,} periods, but the limit is {periods.MOST_PERIODS:,}. "
            "Choose a longer --period, or fit the later part of the file."
        )
    by_size = order_lines.size_discounts(rows if are_lines else rows.clear(), tally).with_columns(by_size=True)
    rows = order_lines.summed(rows) if is_summed else rows.drop("time")
    unusable = unusable.select(*SERIES, period=calendar.number(unusable["time"].to_numpy()))
    rows = order_lines.with_zeros(rows if are_lines else rows.drop("lines", strict=False), unusable, calendar, tally)
    rows = rows.join(by_size, on=SERIES, how="left", maintain_order="left").with_columns(has_sold=pl.col("units") > 0)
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
    # Real order lines of many sizes would also repeat a time with another size.
    is_varied = rows["units"].filter(is_copy).n_unique() > 3 and not _has_repeats(rows.filter(~is_copy))
    if not is_copy.any() or not (is_varied or _are_totals(rows.filter(~is_copy))):
        return rows, True
    return tally.without(rows, "the same cells as an earlier row", is_copy), False
