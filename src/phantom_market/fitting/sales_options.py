"""The options of every command that reads a sales export."""

from __future__ import annotations

from phantom_market.core.rules import ListOf, Rule, choice, text
from phantom_market.fitting.event_options import EVENT_OPTIONS
from phantom_market.options.option import Option

_GROUP = "the sales file (columns with usual names are found unaided)"

_READING: dict[str, tuple[Rule, str]] = {
    "market": (text, "the column that names the market or store"),
    "product": (text, "the column that names the product"),
    "category": (text, "the column that names the groups within which products substitute"),
    "price": (text, "the column of unit prices"),
    "revenue": (text, "the column of each row's takings, in place of a price"),
    "units": (text, "the column of units sold"),
    "time": (text, "the column of dates, or of numbered periods"),
    "order": (text, "the column of order ids, which makes the rows order lines"),
    "period": (choice("day", "week", "month"), "what rows are summed into (default: week for order lines)"),
    "cost": (text, "the column of unit costs, or one number"),
    "margin_percent": (text, "the column of margins as a percentage of the price, or one number"),
    "controls": (ListOf(text, True, True), "columns of numbers that also move demand, such as promotions"),
    "decimal": (choice("point", "comma"), "the decimal mark, where the file leaves it in doubt"),
    "date_order": (EVENT_OPTIONS["date_order"].rule, EVENT_OPTIONS["date_order"].help),
}
READING_OPTIONS = {
    name: Option(rule, meaning, () if name == "controls" else None, _GROUP)
    for name, (rule, meaning) in _READING.items()
}
FITTING_OPTIONS = READING_OPTIONS | {
    "demand": Option(choice("auto", "normal", "elastic"), "the demand curve; auto picks by held-out error", "auto")
}
