"""Chooses the columns of a sales export, and names the unused ones that seem to matter."""

from __future__ import annotations

import re

import numpy as np
import polars as pl

from phantom_market.common.errors import InputError
from phantom_market.common.tables import Table, plain_name
from phantom_market.retail.sales import identities, promotions, shapes, tax
from phantom_market.retail.sales.exports import EXPORTS, Export
from phantom_market.retail.sales.options import NONE, ReadingOptions
from phantom_market.retail.sales.roles import (
    Chooser,
    Columns,
    Hint,
    contenders,
    prices_in,
    quoted,
    says_something,
    unused_columns,
    varies,
)
from phantom_market.retail.sales.usual_names import ID_NAMES, USUAL_NAMES, VAGUE_REVENUE

_DATE = r"(?i)^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[a-z]{3,9})[-/. ]\d{2,4}|[a-z]{3,9} \d\d?, \d{4})($|[ T,])"
_LATER_EVENT = r"(?i)ship|deliver|fulfil|updat|modif|cancel|refund|birth|expir|launch|export|sign"
_COST_ROLES = ("cost", "margin_percent")
_OPTIONAL = ("category", "market", "order", "stock", "regular_price", "competitor_price", "discount")
# So many rows are enough to tell two columns of prices apart.
_SAMPLE_ROWS = 20_000
_HINTS = {
    "competitor_price": Hint(
        r"compet|rival|^comp(price|\d)|^(amazon|ebay|walmart|market)price",
        "If it is a competitor's price that yours follow, the elasticities are wrong without it",
        says_something,
    ),
    "discount": Hint(
        r"^(?!.*(before|after)).*disc(ount|$)|rabatt|markdown|couponamount|^(percent|pct|amount)?off$",
        "If that is still to come off the price",
        says_something,
    ),
    "stock": Hint(r"stock(?!code)|inventory|onhand|available", "If it is the stock that was left", says_something),
    "regular_price": Hint(
        r"(list|regular|full|normal)price|^(rrp|msrp)$", "If prices below it are promotions", says_something
    ),
    "cost": Hint(
        r"^(?!shipping|delivery|postage).*cost|^cogs$|purchaseprice", "If it is what the goods cost you", says_something
    ),
    "market": Hint(r"store|branch|outlet|channel|filiale|^country$", "If each value has prices of its own", varies),
    "promotions": Hint(
        promotions.PLAIN_NAME, "If promotions lifted sales, the fit gives the credit to the price", says_something
    ),
}
_PRODUCT_CODE = r"sku|upc|gtin|barcode|^ean|(product|item|article|artikel)(code|id|n[or])"


def expected_names(options: ReadingOptions) -> list[str]:
    """Every name that a header may be known by."""
    given = [column for role in USUAL_NAMES if (column := options.column_for(role))]
    described = [name for export in EXPORTS for role in ("product", "price") for name in export.names(role)]
    usual = [name for names in (*USUAL_NAMES.values(), *ID_NAMES.values(), VAGUE_REVENUE) for name in names]
    return [*given, *options.controls, *described, *usual]


def choose_columns(table: Table, export: Export, options: ReadingOptions, notes: list[str]) -> Columns:
    """The column for each role that the table fills. Those of tax and promotions are found later, by their values."""
    shapes.refuse_described(table, export, options)
    chooser = _with_flags(table, export, options)
    for role in ("units", "order", "category", "status", "currency"):
        chooser.take(role)
    _take_time(chooser)
    for role in ("product", "market"):
        if role not in chooser.chosen and (found := identities.choose(table, role, chooser.columns, options, notes)):
            chooser.chosen[role] = found
    _take_money(chooser, options, notes)
    for role in _further_roles(export, chooser.columns, options):
        chooser.take(role, fits=None if role in export.columns else chooser.has_numbers)
    if "time" in chooser.chosen:
        chooser.take("extras")

    shapes.check_columns(table, chooser.columns, notes)
    if "market" not in chooser.columns:
        notes.append("No column names a market, so all rows are one. --market can name a column.")
    return _with_costs(table, chooser.columns, options)


def _with_flags(table: Table, export: Export, options: ReadingOptions) -> Chooser:
    if options.price and options.revenue:
        raise InputError("--price and --revenue both give the price, so only one may be given. Drop one.")
    roles = [role for role in USUAL_NAMES if role not in _COST_ROLES and options.column_for(role)]
    # A role may be turned off, unless a column is really called so.
    off = [role for role in roles if role in _OPTIONAL and options.column_for(role) == NONE and not table.has(NONE)]
    given = {role: table.need(f"--{role}", options.column_for(role)) for role in roles if role not in off}
    controls = tuple(table.need("--controls", name) for name in options.controls)
    if len(set(used := [*(name for role, name in given.items() if role != "category"), *controls])) < len(used):
        raise InputError(f"The columns chosen are {', '.join(used)}, but each may have only one role. Name others.")
    return Chooser(table, USUAL_NAMES, export.columns, {**given, **dict.fromkeys(off)}, controls)


def _take_time(chooser: Chooser) -> None:
    # A control may also be the time, as a week's number is for a trend.
    controls, chooser.controls = chooser.controls, ()
    chooser.take("time")
    if "time" not in chooser.chosen:
        chooser.take("time", _columns_of_dates(chooser.table))
    chooser.controls = controls
    # Without a time, a column named "order" may only number the rows.
    if "time" in chooser.chosen:
        chooser.take("order", ["order"])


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


def _take_money(chooser: Chooser, options: ReadingOptions, notes: list[str]) -> None:
    """A price for one unit goes before a row's total, unless its name could mean either."""
    if options.price or options.revenue:
        return
    if len(prices := chooser.free(USUAL_NAMES["price"])) > 1:
        chooser.chosen["price"] = _price_among(chooser, prices, options, notes)
    unclear = ["item_price", "item_cost"] if "order" in chooser.columns else ["item_price"]
    for role, names in (
        ("price", USUAL_NAMES["price"]),
        ("revenue", chooser.names("revenue")),
        ("price", [*chooser.own_names("price"), *unclear]),
        ("revenue", VAGUE_REVENUE),
    ):
        if not chooser.chosen.keys() & {"price", "revenue"}:
            chooser.take(role, names)


def _price_among(chooser: Chooser, columns: list[str], options: ReadingOptions, notes: list[str]) -> str:
    """The rows' totals decide. So does the name, between a price with and without tax, or in two measures."""
    whole = chooser.table
    table = whole.take(pl.int_range(0, whole.frame.height, 1 + whole.frame.height // _SAMPLE_ROWS, eager=True))
    columns = sorted(columns, key=lambda column: not tax.says_included(column))
    prices = {column: prices_in(table, column, options.decimal) for column in columns}
    prices = {column: values for column, values in prices.items() if np.isfinite(values).any()}
    if len(prices) < 2 or tax.says_included(columns[0]):
        return next(iter(prices), columns[0])
    totals, units = chooser.free([*USUAL_NAMES["revenue"], *VAGUE_REVENUE, "total"]), chooser.chosen.get("units")
    paid = np.full(table.frame.height, np.nan)
    if totals and units:
        paid = prices_in(table, totals[0], options.decimal) / prices_in(table, units, options.decimal)
    first, *others = contenders(prices, paid)
    product = table.frame[name] if (name := chooser.chosen.get("product")) else 0
    for other in others:
        ratios = pl.DataFrame({"ratio": np.log(prices[other] / prices[first])}, nan_to_null=True)
        by_product = ratios.with_columns(product=product).select(pl.col("ratio").std().over("product").mean())
        if (by_product.item() or 0) > 0.01:
            raise InputError(
                f"{table.path} has the columns {first} and {other}, which differ, and either could be the price that "
                f"was paid. Name that one, as in --price {quoted(other)}."
            )
    if first != columns[0]:
        notes.append(f"The price is {first}, and not {columns[0]}, since that agrees with column {totals[0]}.")
    return first


def _further_roles(export: Export, columns: Columns, options: ReadingOptions) -> list[str]:
    """An export's discounts come off its own column of prices. Another column may have had them taken off already."""
    own = [plain_name(name) for role in ("price", "revenue") for name in export.names(role)]
    has_discounts = plain_name(columns.get("price") or columns.get("revenue") or "") in own
    roles = ["regular_price", "stock", "competitor_price"]
    if "net" not in plain_name(columns.get("units") or ""):
        roles.append("refunded")
    if has_discounts:
        roles.append("discount")
    if "order" in columns:
        roles += ["line", "order_refund"]
    if "order" in columns and has_discounts and not options.discount:
        roles += ["order_discount", "subtotal"]
    return roles


def _with_costs(table: Table, columns: Columns, options: ReadingOptions) -> Columns:
    """Costs come from a column or from one number, of costs or of margins."""
    if options.cost and options.margin_percent:
        raise InputError("--cost and --margin_percent both give the costs, so only one may be given. Drop one.")
    roles = [role for role in _COST_ROLES if options.column_for(role)]
    roles += [role for role in _COST_ROLES if table.find(*USUAL_NAMES[role])]
    if not roles:
        return columns
    role, given = roles[0], options.column_for(roles[0])
    if not given or table.find(given) or not (number := re.fullmatch(r"(\d*\.?\d+)(%?)", given)):
        return columns.having(role, table.need(f"--{role}", given, USUAL_NAMES[role]))
    value, has_sign = float(number[1]), bool(number[2])
    if (role == "margin_percent" and value >= 100) or (role == "cost" and (not value or has_sign)):
        raise InputError(f"--{role} is {given}, but it must leave a cost above 0. Give another number, or a column.")
    if role == "margin_percent" and 0 < value < 1 and not has_sign:
        raise InputError(
            f"--margin_percent is {given}, which is ambiguous: it takes a percentage, not a share. "
            f"Write {100 * value:g} for {100 * value:g}%, or {given}% if the margin is really so thin."
        )
    return columns.having(role, value)


def questions(table: Table, columns: Columns, options: ReadingOptions, said: list[str]) -> list[str]:
    """A sentence for each unused column that seems to matter, unless one of those `said` has named it already."""
    free = [name for name in table.frame.columns if name not in columns.used]
    free = [name for name in free if not any(f" {name} " in note for note in said)]

    def flag(role: str, names: list[str]) -> str:
        return f"--{role} {quoted(','.join(names) if role == 'promotions' else names[0])}"

    def splits(table: Table, name: str) -> bool:
        """Whether a column has several values for one product, without being an id of each line."""
        if "product" not in columns:
            return True
        pairs = table.frame.select(name, columns["product"]).drop_nulls().unique()
        return pairs[columns["product"]].n_unique() < pairs.height < 0.9 * table.frame.height

    taxes, found = [name for name in tax.tax_columns(table) if name in free], []
    if "tax" not in columns and not options.tax:
        found = unused_columns(table, taxes, {"tax": Hint("", "If the prices include this tax", says_something)}, flag)
        if tax.says_included(columns.money) and not found:
            found = [f"Column {columns.money} includes tax, which is counted as profit. Give its rate with --tax."]
    is_settled = {
        # Net takings have had their discounts taken off.
        "discount": "order_discount" in columns or plain_name(columns.money).startswith("net"),
        "cost": "margin_percent" in columns,
        "promotions": bool(options.promotions),
    }
    hints = {role: hint for role, hint in _HINTS.items() if role not in columns and not is_settled.get(role)}
    hints["product"] = Hint(_PRODUCT_CODE, "If it is the product", splits)
    return found + unused_columns(table, [name for name in free if name not in taxes], hints, flag)
