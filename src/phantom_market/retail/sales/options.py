"""The options of every command that reads a sales export."""

from __future__ import annotations

import dataclasses
from typing import Any

from phantom_market.common.options import option, table_of
from phantom_market.common.rules import ListOf, choice, switch, text

_GROUP = "the sales file (columns with usual names are found unaided)"
KNOWN_GROUP = "what else is known"
# In place of a column, this says that no column has the role.
NONE = "none"
_NAMES = ListOf(text, distinct=True, may_be_empty=True)


def _column_or_number(name: str, raw: Any) -> str:
    is_fraction = hasattr(raw, "__float__") and not isinstance(raw, int)
    return text(name, f"{float(raw):.12f}".rstrip("0").rstrip(".") if is_fraction else raw)


@dataclasses.dataclass(frozen=True)
class ReadingOptions:
    market: str | None = option(text, "the column that names the market or store", None, _GROUP)
    product: str | None = option(text, "the column that names the product", None, _GROUP)
    category: str | None = option(
        text, "the column of categories, within which products can take each other's buyers", None, _GROUP
    )
    price: str | None = option(text, "the column of unit prices", None, _GROUP)
    revenue: str | None = option(text, "the column of each row's revenue, in place of a column of prices", None, _GROUP)
    units: str | None = option(text, "the column of units sold, or 1 if each row is one unit", None, _GROUP)
    time: str | None = option(text, "the column of dates, or of numbered periods", None, _GROUP)
    order: str | None = option(
        text, "the column of order ids, if the file has a row for each item in each order", None, _GROUP
    )
    period: str | None = option(
        choice("day", "week", "month"),
        "the period that sales are summed over (default: week for order lines)",
        None,
        _GROUP,
    )
    cost: str | None = option(_column_or_number, "the column of unit costs, or one cost for all products", None, _GROUP)
    margin_percent: str | None = option(
        _column_or_number,
        "the column of margins as a percentage of the price, or one percentage for all products",
        None,
        _GROUP,
    )
    tax: str | None = option(
        _column_or_number,
        "the tax that prices include: a column of rates or amounts, or one rate such as 20",
        None,
        _GROUP,
    )
    discount: str | None = option(
        text, "the column of discounts that have not yet been taken off the price", None, _GROUP
    )
    regular_price: str | None = option(
        text, "the column of regular prices, below which a sale is a promotion", None, _GROUP
    )
    stock: str | None = option(text, "the column of the stock that was left after each row's sales", None, _GROUP)
    competitor_price: str | None = option(
        text, "the column of a competitor's prices, which may have blanks", None, _GROUP
    )
    goods: tuple[str, ...] = option(
        _NAMES, "products to keep, although their names look like postage, fees or gift cards", (), _GROUP
    )
    not_goods: tuple[str, ...] = option(
        _NAMES, "products to leave out, besides the postage, fees and gift cards that are found by name", (), _GROUP
    )
    promotions: tuple[str, ...] = option(
        _NAMES, f"the columns that mark promotions, or {NONE} (default: those that plainly do)", (), _GROUP
    )
    controls: tuple[str, ...] = option(
        _NAMES, "the columns of control variables: numbers that also move demand, such as the weather", (), _GROUP
    )
    whole_periods: bool = option(
        switch, "the first and last totals are of whole periods, however little was sold in them", False, _GROUP
    )
    decimal: str | None = option(
        choice("point", "comma"), "the decimal mark, for a file whose numbers are ambiguous", None, _GROUP
    )
    date_order: str | None = option(
        choice("dmy", "mdy"),
        "whether a date like 01/02/2026 has the day first (dmy) or the month first (mdy)",
        None,
        _GROUP,
    )

    def as_given(self) -> dict[str, Any]:
        """The flags for reading the sales that have a value, as a ledger keeps them."""
        return {name: value for name in table_of(ReadingOptions) if (value := getattr(self, name))}

    def column_for(self, role: str) -> str | None:
        """The column that the user named for a role. Some roles, such as an order's status, have no flag."""
        return getattr(self, role, None)
