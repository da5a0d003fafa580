"""The options of every command that reads a sales export."""

from __future__ import annotations

from typing import Any

from phantom_market.core.rules import ListOf, Rule, choice, text
from phantom_market.options.option import Option

_GROUP = "the sales file (columns with usual names are found unaided)"


def _column_or_number(name: str, raw: Any) -> str:
    is_fraction = hasattr(raw, "__float__") and not isinstance(raw, int)
    return text(name, f"{float(raw):.12f}".rstrip("0").rstrip(".") if is_fraction else raw)


_READING: dict[str, tuple[Rule, str]] = {
    "market": (text, "the column that names the market or store"),
    "product": (text, "the column that names the product"),
    "category": (text, "the column that names the groups within which products substitute"),
    "price": (text, "the column of unit prices"),
    "revenue": (text, "the column of each row's takings, in place of a price"),
    "units": (text, "the column of units sold, or 1 if each row is one unit"),
    "time": (text, "the column of dates, or of numbered periods"),
    "order": (text, "the column of order ids, which makes the rows order lines"),
    "period": (choice("day", "week", "month"), "what rows are summed into (default: week for order lines)"),
    "cost": (_column_or_number, "the column of unit costs, or one number"),
    "margin_percent": (_column_or_number, "the column of margins as a percentage of the price, or one number"),
    "tax": (_column_or_number, "the tax that prices include: a column of rates or amounts, or one rate such as 20"),
    "discount": (text, "the column of discounts that are still to come off the price"),
    "regular_price": (text, "the column of regular prices, below which a sale is a promotion"),
    "stock": (text, "the column of the stock that was left after each row's sales"),
    "competitor_price": (text, "the column of a competitor's prices, which may have blanks"),
    "goods": (ListOf(text, True, True), "products to keep, though they are named like postage, fees or gift cards"),
    "not_goods": (ListOf(text, True, True), "further products to leave out as not goods"),
    "controls": (ListOf(text, True, True), "columns of numbers that also move demand, such as promotions"),
    "decimal": (choice("point", "comma"), "the decimal mark, where the file leaves it in doubt"),
    "date_order": (choice("dmy", "mdy"), "how to read a date like 01/02/2026"),
}
READING_OPTIONS = {
    name: Option(rule, meaning, () if isinstance(rule, ListOf) else None, _GROUP)
    for name, (rule, meaning) in _READING.items()
}
FITTING_OPTIONS = READING_OPTIONS | {
    "demand": Option(choice("auto", "normal", "elastic"), "the demand curve; auto picks by held-out error", "auto")
}
