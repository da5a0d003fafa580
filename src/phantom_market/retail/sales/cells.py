"""The reader's first stage, which parses a table's text into each row's series, time, units and money."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from phantom_market.common.console import counted
from phantom_market.common.errors import InputError
from phantom_market.common.numbers import read_numbers
from phantom_market.common.tables import TOTAL, Table, read_table
from phantom_market.common.writes import StrPath
from phantom_market.retail.sales import copies, identities, money, orders, periods, tax
from phantom_market.retail.sales.columns import choose_columns, expected_names, questions
from phantom_market.retail.sales.exports import Export, export_of
from phantom_market.retail.sales.names import MOST_PRODUCTS, NO_NAME, check_products, numbered
from phantom_market.retail.sales.options import ReadingOptions
from phantom_market.retail.sales.periods import Times, TimeScale
from phantom_market.retail.sales.promotions import read_controls
from phantom_market.retail.sales.roles import Columns
from phantom_market.retail.sales.tally import SERIES, Tally
from phantom_market.retail.sales.variants import with_priced_options

_LARGEST_USUAL_LINE = 5


class Names(NamedTuple):
    """What the rows' indices stand for. titles, parents: each product's, or None."""

    markets: list[str]
    products: list[str]
    categories: list[str]
    titles: list[str | None]
    parents: list[str | None]


@dataclasses.dataclass(frozen=True)
class Source:
    """What is known of an export beside its rows, which later stages hand on.

    what: a sentence that says what was read. scale: how it counts time, if it does.
    promotions: the places of the controls that mark promotions. tax_on_top: the rates of tax that it adds to prices.
    """

    path: Path
    what: str
    columns: Columns
    names: Names
    scale: TimeScale | None
    currencies: list[str]
    promotions: tuple[int, ...]
    tax_on_top: tuple[float, ...]


class Cells(NamedTuple):
    """A row for each of the file's, but for its footers. Nothing has been screened, and any cell may be null.

    row: its number in the file. market, product, category: indices into the names. units: negative for a return.
    price: as paid. asked: before discounts. cost or margin. control_<k>. time, and turn, which orders a day's rows.
    The other roles have columns of their own names, and ids are hashed. tax is a rate, and stated_tax may be anything.
    """

    rows: pl.DataFrame
    source: Source
    tally: Tally


def read_cells(path: StrPath, options: ReadingOptions, needs_dates: bool) -> Cells:
    table = _with_plain_columns(read_table(path, "sales file", expected_names(options), every_sheet=True), options)
    tally, export = Tally(list(table.notes)), export_of(table)
    what = f"Read {counted(table.frame.height, 'row')}" + (f" of {export.name}" if export.name else "")
    columns = choose_columns(table, export, options, tally.notes)
    table = _without_footers(orders.filled_in(table, columns), export, columns, tally)

    found_tax = tax.find_tax(table, export, columns, options)
    columns = columns.having("tax", found_tax.source) if found_tax.source else columns
    amounts = _read_amounts(table, columns, found_tax, options, tally)
    indices, names = _read_names(table, amounts["asked"], columns, options, tally)
    rows = indices.hstack(amounts)

    if times := _read_when(table, rows, columns, options, tally, needs_dates):
        turn = _turns(table, columns, times)
        rows = rows.with_columns(time=times.values, **{} if turn is None else {"turn": turn})
    else:
        columns = columns.without("time").without("extras")

    controls = read_controls(table, rows, columns, options, has_dates=bool(times and times.scale.are_dates))
    columns = dataclasses.replace(columns, controls=tuple(controls.values))
    rows = rows.with_columns(
        pl.Series(f"control_{k}", values, nan_to_null=True) for k, values in enumerate(controls.values.values())
    )
    tally.notes += controls.notes
    tally.questions += questions(table, columns, options, tally.notes)
    source = Source(
        path=table.path,
        what=what,
        columns=columns,
        names=names,
        scale=times.scale if times else None,
        currencies=money.check_currencies(table, columns, rows["market"]),
        promotions=controls.promotions,
        tax_on_top=found_tax.on_top,
    )
    return Cells(rows, source, tally)


def _with_plain_columns(table: Table, options: ReadingOptions) -> Table:
    """Without the lists and the like that a Parquet or JSON file may hold. `--units 1` adds a column of ones."""
    frame = table.frame.select(
        cells for cells in table.frame if not (cells.dtype.is_nested() or cells.dtype in (pl.Duration, pl.Binary))
    )
    if options.units == "1" and "1" not in frame.columns:
        frame = frame.with_columns(pl.lit(1).alias("1"))
    return dataclasses.replace(table, frame=frame)


def _without_footers(table: Table, export: Export, columns: Columns, tally: Tally) -> Table:
    """Leaves out the rows that say something about the export, and would fail to be read as sales."""
    reasons = {}
    if "time" in columns and table.frame[columns["time"]].dtype == pl.String:
        reasons["totals in place of a time"] = pl.col(columns["time"]).str.contains(f"^({TOTAL})$")
    if export.footer:
        reasons["the export's footer"] = pl.any_horizontal(pl.nth(0, 1).cast(pl.String).str.contains(export.footer))
    kept = pl.DataFrame({"row": table.lines}).with_row_index()
    for reason, applies in reasons.items():
        kept = tally.without(kept, reason, table.frame.select(applies).to_series().gather(kept["index"]))
    return table if kept.height == table.frame.height else table.take(kept["index"])


def _read_names(
    table: Table, asked: pl.Series, columns: Columns, options: ReadingOptions, tally: Tally
) -> tuple[pl.DataFrame, Names]:
    """Every row's number in the file and the indices of its market, product and category; and those names."""
    names = {"market": ["all"], "product": ["all"], "category": []}
    cells = {"row": table.lines} | {role: pl.zeros(table.frame.height, pl.Int32, eager=True) for role in SERIES}
    named, family = [columns[role] for role in SERIES if role in columns], None
    if named and table.frame.height > MOST_PRODUCTS:
        check_products(table.path, table.frame.select(*dict.fromkeys(named)).n_unique(), "products")
    for role in (role for role in names if role in columns):
        is_given = bool(options.column_for(role)) or role == "category"
        found = identities.names_in(table, role, columns[role], is_given, tally.notes)
        if role == "product" and not is_given:
            whole, found = found, with_priced_options(table, found, asked, columns, options, tally.notes)
            family = None if found is whole else pl.select(pl.when(found != whole).then(whole)).to_series()
        # Online orders have no till, and so no location.
        if role == "market" and "order" in columns and found.has_nulls():
            tally.notes.append(f"Rows with a blank {columns[role]} are the market {NO_NAME}.")
            found = found.fill_null(NO_NAME)
        if role == "category":
            cells[role], names[role] = numbered(found.fill_null(NO_NAME), role, [])
        else:
            cells[role], names[role] = numbered(found, role, tally.notes)
    product, n_products = cells["product"], len(names["product"])
    return pl.DataFrame(cells), Names(
        markets=names["market"],
        products=names["product"],
        categories=names["category"],
        titles=identities.titles_of(table, columns.get("product"), product, n_products),
        parents=identities.parents_of(table, family, product, n_products),
    )


def _read_amounts(
    table: Table, columns: Columns, found_tax: tax.FoundTax, options: ReadingOptions, tally: Tally
) -> pl.DataFrame:
    """Every row's units and money, and what the file says of its order."""
    units = read_numbers(table, columns["units"], options.decimal)
    if (is_return := orders.marked_returns(table, tally)) is not None:
        units = np.where(is_return, -np.abs(units), units)
    numbers = money.read_money(table, columns, options, units, found_tax.beside_revenue) | found_tax.values
    if "refunded" in columns:
        refunded = np.nan_to_num(np.abs(read_numbers(table, columns["refunded"], options.decimal)))
        numbers["units"] = numbers["units"] - np.minimum(refunded, numbers["units"].clip(0))
        tally.notes.append(f"Netted column {columns['refunded']} against the units.")
    for role in ("order_discount", "order_refund", "subtotal", "regular_price", "stock", "competitor_price"):
        if role in columns:
            numbers[role] = read_numbers(table, columns[role], options.decimal)
    rows = pl.DataFrame({name: pl.Series(values, nan_to_null=True) for name, values in numbers.items()})
    for role in (role for role in ("order", "line", "extras") if role in columns):
        ids = pl.when(pl.col(columns[role]).is_not_null()).then(pl.col(columns[role]).hash())
        rows = rows.with_columns(table.frame.select(ids.alias(role)))
    if (undone := orders.undone(table, columns)) is not None:
        rows = rows.with_columns(undone=undone)
    return (
        money.with_named_discount(rows, table, columns["discount"], options, tally)
        if options.discount and "discount" in columns
        else rows
    )


def _read_when(
    table: Table, rows: pl.DataFrame, columns: Columns, options: ReadingOptions, tally: Tally, needs_dates: bool
) -> Times | None:
    """Reads the times. An unreadable column is ignored with a note, if no flag named it and the sums do not need it."""
    if not (column := columns.get("time")):
        return None
    is_needed = bool(options.time or options.period) or "order" in columns
    problem: str | None
    try:
        times = periods.read_days(table, column, options.date_order)
    except InputError as error:
        is_date = table.frame[column].cast(pl.String).str.contains(r"\d[-/.]\d").any()
        are_totals = copies.are_large(rows) and not copies.has_repeats(rows.with_columns(time=table.frame[column]))
        if is_needed or (is_date and (needs_dates or not are_totals)):
            raise
        problem = re.split(r"\. (Write|Give)", str(error))[0]
    else:
        if times.scale.are_dates or not (problem := _why_no_period(rows.with_columns(time=times.values), times)):
            return times
        if is_needed or not (rows["units"] > _LARGEST_USUAL_LINE).any():
            raise InputError(
                f"{table.path}, column {column} cannot be the time: {problem}. Name a column of dates with --time."
            )
    tally.notes.append(f"Column {column} is not used as the time: {problem}. --time can name one.")
    return None


def _turns(table: Table, columns: Columns, times: Times) -> pl.Series | None:
    """What puts the rows of one day in order: the time of day, or else the order's number if those rise with time."""
    for name in dict.fromkeys((columns["time"], *table.candidates("time", "order_time", "transaction_time"))):
        if (clock := periods.read_clock(table.frame[name])) is not None:
            return clock
    if "order" not in columns:
        return None
    ids = table.frame[columns["order"]].cast(pl.String)
    if (numbers := ids.cast(pl.Int64, strict=False)).null_count() > ids.null_count():
        numbers = ids.str.extract(r"(\d{1,18})\D*$").cast(pl.Int64)
    days = pl.DataFrame({"time": times.values, "number": numbers}).drop_nulls().group_by("time").median().sort("time")
    return numbers if days.select((pl.col("number").diff() > 0).mean().fill_null(0) > 0.9).item() else None


def _why_no_period(rows: pl.DataFrame, times: Times) -> str | None:
    """Whether numbers fail to count periods, as weeks do over a new year without the year."""
    if times.values.n_unique() > periods.MOST_PERIODS:
        return f"it has over {periods.MOST_PERIODS:,} values"
    if times.scale.labels or (times.values > 53).any():
        return None
    steps = rows.select(pl.col("time").diff().over(SERIES)).to_series().drop_nulls().to_numpy()
    steps = steps[steps != 0] * (1 if (steps > 0).sum() >= (steps < 0).sum() else -1)
    wraps = np.sum(steps < -0.8 * np.ptp(times.values.drop_nulls().to_numpy()))
    if len(steps) > 5 and (steps > 0).mean() > 0.8 and wraps > 0.3 * rows.select(SERIES).n_unique():
        return "its numbers start again, as they do in a new year, and no column is named year"
    return None
