"""Decides which column of a sales export has which role, such as the price or the units.

It goes first by the flags, then by the known layout of the shop system's export, and then by common column names.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import polars as pl

from phantom_market.common.errors import InputError
from phantom_market.common.numbers import CURRENCY, MISSING
from phantom_market.common.tables import Table, plain_name
from phantom_market.retail.sales import identities, shapes
from phantom_market.retail.sales.exports import EXPORTS, Export, export_of
from phantom_market.retail.sales.options import ReadingOptions
from phantom_market.retail.sales.usual_names import ID_NAMES, USUAL_NAMES, VAGUE_REVENUE

_DATE = r"(?i)^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[a-z]{3,9})[-/. ]\d{2,4}|[a-z]{3,9} \d\d?, \d{4})($|[ T,])"
_LATER_EVENT = r"(?i)ship|deliver|fulfil|updat|modif|cancel|refund|birth|expir|launch|export|sign"


def expected_names(options: ReadingOptions) -> list[str]:
    """Every name that a header may be known by."""
    given = [column for role in USUAL_NAMES if (column := options.column_for(role))]
    described = [name for export in EXPORTS for role in ("product", "price") for name in export.names(role)]
    usual = [name for names in (*USUAL_NAMES.values(), *ID_NAMES.values(), VAGUE_REVENUE) for name in names]
    return [*given, *options.controls, *described, *usual]


def choose_columns(table: Table, options: ReadingOptions, notes: list[str]) -> dict[str, Any]:
    """The column for each role that the table fills. `options` override the usual names."""
    export, (columns, controls) = export_of(table), _given(table, options)
    shapes.refuse_described(table, export, options)

    def take(role: str, *names: str) -> None:
        # A control may also be the time, as a week's number is for a trend.
        taken = (*columns.values(), *controls * (role != "time"))
        if role not in columns and (found := [name for name in table.candidates(*names) if name not in taken]):
            columns[role] = found[0]

    for role in ("units", "time", "order", "category", "status", "currency"):
        take(role, *export.names(role), *USUAL_NAMES[role])
    take("time", *_columns_of_dates(table) if "time" not in columns else ())
    # Without a time, a column named "order" may only number the rows.
    take("order", *["order"] * ("time" in columns))
    for role in ("product", "market"):
        if role not in columns and (found := identities.choose(table, role, columns, controls, options, notes)):
            columns[role] = found
    for role, names in (
        ("price", USUAL_NAMES["price"]),
        ("revenue", (*export.names("revenue"), *USUAL_NAMES["revenue"])),
        ("price", (*export.names("price"), "item_price", *["item_cost"] * ("order" in columns))),
        ("revenue", VAGUE_REVENUE),
    ):
        if not columns.keys() & {"price", "revenue"}:
            take(role, *names)
    for role in _further_roles(export, columns, options):
        names = (*export.names(role), *USUAL_NAMES.get(role, ()))
        take(role, *(name for name in names if role in export.columns or _has_numbers(table, name)))

    shapes.check_columns(table, columns, notes)
    if "market" not in columns:
        notes.append("No column names a market, so all rows are one. --market can name a column.")
    return {role: columns[role] for role in (*USUAL_NAMES, *export.columns) if role in columns} | {"controls": controls}


def _given(table: Table, options: ReadingOptions) -> tuple[dict[str, Any], list[str]]:
    """The columns that the flags name, and the controls."""
    if options.price and options.revenue:
        raise InputError("--price and --revenue both give the price, so only one may be given. Drop one.")
    roles = [role for role in USUAL_NAMES if role not in ("cost", "margin_percent")]
    columns = {role: table.need(f"--{role}", options.column_for(role)) for role in roles if options.column_for(role)}
    controls = [table.need("--controls", name) for name in options.controls]
    if len(set(used := [*(name for role, name in columns.items() if role != "category"), *controls])) < len(used):
        raise InputError(f"The columns chosen are {', '.join(used)}, but each may have only one role. Name others.")
    return columns, controls


def _further_roles(export: Export, columns: Mapping[str, Any], options: ReadingOptions) -> list[str]:
    """An export's discounts come off its own column of prices. Another column may have had them taken off already."""
    own = [plain_name(name) for role in ("price", "revenue") for name in export.names(role)]
    has_discounts = plain_name(columns.get("price") or columns.get("revenue") or "") in own
    of_orders = ["line", *["order_discount", "subtotal"] * (has_discounts and not options.discount)]
    is_net = "net" in plain_name(columns.get("units", ""))
    return [
        "regular_price",
        "stock",
        "competitor_price",
        *["refunded"] * (not is_net),
        *["discount"] * has_discounts,
        *of_orders * ("order" in columns),
    ]


def _has_numbers(table: Table, name: str) -> bool:
    """A column that nobody asked for is not worth a refusal, so one of words is passed over."""
    if (column := table.find(name)) is None:
        return False
    cells = table.frame[column].drop_nulls().unique().cast(pl.String)
    cells = cells.filter(~cells.str.to_lowercase().is_in(MISSING)).str.replace_all(CURRENCY, "")
    return bool(len(cells)) and bool(cells.str.contains(r"(?i)^(\W*\d[\d.,\s]*\W*|true|false|yes|no|y|n)$").all())


def _columns_of_dates(table: Table) -> list[str]:
    """Those that hold dates which vary, and are not named for a later event than the sale."""
    return [
        cells.name
        for cells in table.frame
        if cells.dtype in (pl.String, pl.Date, pl.Datetime)
        and not re.search(_LATER_EVENT, cells.name)
        and cells.head(200).cast(pl.String).str.contains(_DATE).mean() == 1
        and cells.n_unique() > 2
    ]
