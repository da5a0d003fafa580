"""A sales export as clean rows, with a count of every row that was not used."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.core.errors import InputError
from phantom_market.core.writes import StrPath
from phantom_market.files.numbers import read_numbers
from phantom_market.files.tables import Table, read_table

USUAL_NAMES = {
    "market": (
        "market",
        "store",
        "shop",
        "market_id",
        "store_id",
        "shop_id",
        "store_name",
        "region",
        "location",
        "branch",
    ),
    "product": (
        "product",
        "sku",
        "item",
        "brand",
        "product_id",
        "item_id",
        "product_name",
        "article",
        "upc",
        "stock_code",
    ),
    "price": ("price", "unit_price", "price_per_unit", "price_per_oz", "selling_price", "sale_price", "avg_price"),
    "units": ("units", "quantity", "qty", "units_sold", "quantity_sold", "sold", "unit_sales", "volume", "ounces"),
    "cost": ("cost", "unit_cost", "cost_per_unit", "cost_price"),
    "margin_percent": ("margin_percent", "margin_pct", "gross_margin_percent"),
}


@dataclasses.dataclass(frozen=True)
class Sales:
    """rows: market and product (indices into the names), price, units, cost (may be null) and control_<k>.

    columns: the file's column for each role. not_used: for each reason, the count and the first row.
    """

    rows: pl.DataFrame
    markets: list[str]
    products: list[str]
    columns: dict[str, Any]
    not_used: dict[str, dict[str, int]]
    notes: list[str]


def natural_key(name: str) -> tuple[Any, ...]:
    """Sorts numbers as numbers: 2 before 10, and item2 before item10."""
    if re.fullmatch(r"-?\d+(\.\d+)?", name):
        return 0, float(name), name
    return 1, [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,30})", name.casefold()))], name


def read_sales(path: StrPath, options: Mapping[str, Any]) -> Sales:
    """`options` name the columns, as the flags of `phantom fit sales` do."""
    controls, notes = options["controls"], []
    given = [options[role] for role in USUAL_NAMES if options[role]]
    table = read_table(
        path, "sales file", [*given, *controls, *(name for names in USUAL_NAMES.values() for name in names)]
    )
    columns: dict[str, Any] = {
        role: table.need(f"--{role}", options[role], USUAL_NAMES[role])
        for role in ("market", "product", "price", "units")
        if role != "market" or options[role] or table.find(*USUAL_NAMES[role])
    }
    controls = [table.need("--controls", name) for name in controls]
    if len(set(used := [*columns.values(), *controls])) < len(used):
        raise InputError(f"The columns chosen are {', '.join(used)}, but each may have only one role. Name others.")
    if "market" not in columns:
        notes.append(
            f"No column names a market, so all rows are one. --market takes one of: {', '.join(table.frame.columns)}."
        )

    price, units = (read_numbers(table, columns[role], options["decimal"]) for role in ("price", "units"))
    cost = _costs(table, options, price, columns, notes)
    control_values = [read_numbers(table, name, options["decimal"]) for name in controls]
    names = {role: _names(table, columns.get(role)) for role in ("market", "product")}

    is_blank = np.logical_or.reduce(
        [*map(np.isnan, (price, units, *control_values)), *(n.is_null().to_numpy() for n in names.values())]
    )
    reasons = {"blank cells": is_blank, "returns (negative units)": units < 0, "zero or negative prices": price <= 0}
    is_used, not_used = np.ones(len(price), bool), {}
    for reason, applies in reasons.items():
        if (found := np.flatnonzero(applies & is_used)).size:
            not_used[reason] = {"rows": len(found), "first_row": table.lines[int(found[0])]}
        is_used &= ~applies
    if not (units[is_used] > 0).any():
        counts = "".join(f" {found['rows']:,} rows have {reason}." for reason, found in not_used.items())
        raise InputError(f"{path} has no row with a sale at a positive price.{counts} Check --price and --units.")
    if columns.keys() & {"cost", "margin_percent"} and (lacking := int((~(cost > 0) & is_used).sum())):
        notes.append(f"{lacking:,} rows have no positive cost. They count for demand, but not for the cost.")

    ordered = {
        role: sorted(values.filter(is_used).unique().to_list(), key=natural_key) for role, values in names.items()
    }
    rows = pl.DataFrame(
        {
            **{
                role: values.filter(is_used).cast(pl.Enum(ordered[role])).to_physical().cast(pl.Int32)
                for role, values in names.items()
            },
            "price": price[is_used],
            "units": units[is_used],
            "cost": pl.Series(np.where(cost > 0, cost, np.nan)[is_used], nan_to_null=True),
            **{f"control_{k}": values[is_used] for k, values in enumerate(control_values)},
        }
    )
    return Sales(rows, ordered["market"], ordered["product"], columns | {"controls": controls}, not_used, notes)


def _names(table: Table, column: str | None) -> pl.Series:
    if column is None:
        return pl.repeat("all", table.frame.height, eager=True)
    # One name however its accents are stored, and 12 for the 12.0 that a spreadsheet makes of it.
    return table.frame[column].cast(pl.String).str.normalize("NFC").str.replace(r"^(\d+)[.,]0$", "$1")


def _costs(
    table: Table, options: Mapping[str, Any], price: NDArray, columns: dict[str, Any], notes: list[str]
) -> NDArray:
    """Each row's unit cost, or NaN. Records in `columns` where it came from."""
    if options["cost"] and options["margin_percent"]:
        raise InputError("--cost and --margin_percent both give the costs, so only one may be given. Drop one.")
    roles = ("cost", "margin_percent")
    role = next((role for role in roles if options[role]), None) or next(
        (r for r in roles if table.find(*USUAL_NAMES[r])), None
    )
    if role is None:
        notes.append("No costs were given, so each unit_cost is its lowest price. Use --cost or --margin_percent.")
        return np.full(len(price), np.nan)
    given = options[role]
    if given and not table.find(given) and re.fullmatch(r"\d+(\.\d+)?", given):
        if (role == "margin_percent" and float(given) >= 100) or (role == "cost" and not float(given)):
            raise InputError(
                f"--{role} is {given}, but it must leave a cost above 0. Give another number, or a column."
            )
        columns[role], values = float(given), np.full(len(price), float(given))
    else:
        columns[role] = table.need(f"--{role}", given, USUAL_NAMES[role])
        values = read_numbers(table, columns[role], options["decimal"], percent=1.0)
        if role == "margin_percent" and 0 < np.nanmax(values, initial=0.0) <= 1:
            raise InputError(
                f"{table.path}, column {columns[role]}: no margin is above 1, which is ambiguous: --margin_percent "
                "takes 29 for 29%, not 0.29. Multiply the column by 100, or use --cost."
            )
    return values if role == "cost" else price * (1 - values / 100)
