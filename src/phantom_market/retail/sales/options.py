"""Defines the options of every command that reads a sales export."""

from __future__ import annotations

from typing import Any

from phantom_market.common.options import Option
from phantom_market.common.rules import ListOf, Rule, choice, text

_GROUP = "the sales file (columns with usual names are found unaided)"


def _column_or_number(name: str, raw: Any) -> str:
    is_fraction = hasattr(raw, "__float__") and not isinstance(raw, int)
    return text(name, f"{float(raw):.12f}".rstrip("0").rstrip(".") if is_fraction else raw)


_READING: dict[str, tuple[Rule, str]] = {
    "market": (text, "the column that names the market or store"),
    "product": (text, "the column that names the product"),
    "category": (text, "the column of categories, within which products can take each other's buyers"),
    "price": (text, "the column of unit prices"),
    "revenue": (text, "the column of each row's revenue, in place of a column of prices"),
    "units": (text, "the column of units sold, or 1 if each row is one unit"),
    "time": (text, "the column of dates, or of numbered periods"),
    "order": (text, "the column of order ids, if the file has a row for each item in each order"),
    "period": (choice("day", "week", "month"), "the period that sales are summed over (default: week for order lines)"),
    "cost": (_column_or_number, "the column of unit costs, or one cost for all products"),
    "margin_percent": (
        _column_or_number,
        "the column of margins as a percentage of the price, or one percentage for all products",
    ),
    "tax": (_column_or_number, "the tax that prices include: a column of rates or amounts, or one rate such as 20"),
    "discount": (text, "the column of discounts that have not yet been taken off the price"),
    "regular_price": (text, "the column of regular prices, below which a sale is a promotion"),
    "stock": (text, "the column of the stock that was left after each row's sales"),
    "competitor_price": (text, "the column of a competitor's prices, which may have blanks"),
    "goods": (ListOf(text, True, True), "products to keep, although their names look like postage, fees or gift cards"),
    "not_goods": (
        ListOf(text, True, True),
        "products to leave out, besides the postage, fees and gift cards that are found by name",
    ),
    "controls": (
        ListOf(text, True, True),
        "the columns of control variables: numbers that also move demand, such as a promotion flag",
    ),
    "decimal": (choice("point", "comma"), "the decimal mark, for a file whose numbers are ambiguous"),
    "date_order": (
        choice("dmy", "mdy"),
        "whether a date like 01/02/2026 has the day first (dmy) or the month first (mdy)",
    ),
}
READING_OPTIONS = {
    name: Option(rule, meaning, () if isinstance(rule, ListOf) else None, _GROUP)
    for name, (rule, meaning) in _READING.items()
}
FITTING_OPTIONS = READING_OPTIONS | {
    "demand": Option(
        choice("auto", "normal", "elastic"),
        "the form of the demand curve; auto chooses by the forecast error on held-out rows",
        "auto",
    )
}
