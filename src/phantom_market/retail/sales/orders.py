"""Applies to each order line what an export states for the whole order.

That is the order's market and time, its discount, and whether it was cancelled or refunded.
"""

from __future__ import annotations

import dataclasses

import polars as pl
from numpy.typing import NDArray

from phantom_market.common.console import counted
from phantom_market.common.tables import Table
from phantom_market.retail.sales.roles import Columns
from phantom_market.retail.sales.tally import Tally
from phantom_market.retail.sales.usual_names import USUAL_NAMES

_UNDONE = r"(?i)^(wc-)?(cancell?ed|voided|refunded|failed|expired|trash|checkout-draft)$|(^|- )return(ed|ing)"
_RECEIPT_KINDS = ("receipt_type", "document_type", "line_type", "invoice_type")
_WITH_SALES_TAX = 1.12
_LINE_VALUE = pl.col("price") * pl.col("units").clip(0)


def filled_in(table: Table, columns: Columns) -> Table:
    """Gives every line what an export states only on one line of each order."""
    if "order" not in columns:
        return table
    frame, order = table.frame, pl.col(columns["order"])
    for name in filter(None, map(columns.get, ("market", "time", "currency"))):
        if frame[name].has_nulls():
            of_order = pl.when(order.is_not_null()).then(pl.col(name).max().over(order))
            frame = frame.with_columns(pl.col(name).fill_null(of_order))
    return dataclasses.replace(table, frame=frame)


def undone(table: Table, columns: Columns) -> pl.Series | None:
    """bool: the lines of orders that were cancelled, refunded or never paid, if the export says."""
    signs = [pl.col(name).cast(pl.String).str.contains(_UNDONE) for name in table.candidates(*USUAL_NAMES["status"])]
    flags = table.candidates("refunded", "is_refunded", "void", "voided", "is_void", "cancelled", "canceled")
    signs += [pl.col(name).cast(pl.String).str.contains("(?i)^(true|yes|y)$") for name in flags]
    if cancelled := table.find("cancelled_at"):
        signs.append(pl.when(pl.col(cancelled).is_not_null()).then(True))
    if "order" in columns:
        order = pl.col(columns["order"])
        signs = [sign.fill_null(sign.any().over(order) & order.is_not_null()) for sign in signs]
    return table.frame.select(pl.any_horizontal(signs).fill_null(False)).to_series() if signs else None


def marked_returns(table: Table, tally: Tally) -> NDArray | None:
    """bool: the rows that a column of kinds, or their sheet's name, calls returns, whatever the sign of their units."""
    for name in table.candidates(
        "type", "transaction_type", "event_type", "order_type", "sale_type", *_RECEIPT_KINDS, "sheet"
    ):
        is_return = table.frame[name].cast(pl.String).str.contains(r"(?i)^(refund|return)s?$").fill_null(False)
        if is_return.any():
            tally.notes.append(f"Column {name} marks {counted(int(is_return.sum()), 'row')} as returns.")
            return is_return.to_numpy()
    return None


def without_undone(rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
    """Drops cancelled and refunded orders with their refund rows. A refund whose sale stays is netted later."""
    if "undone" not in rows.columns:
        return rows
    is_refund = pl.col("units") < 0
    is_gone = pl.col("undone") & ~is_refund
    alike = pl.col("undone") & is_gone.any().over("product", pl.col("units").abs())
    alike |= is_gone.any().over("order") if "order" in rows.columns else False
    applies = is_gone | (is_refund & alike)
    return tally.without(rows, "a cancelled or refunded order", applies).drop("undone")


def is_for_whole_orders(rows: pl.DataFrame, column: str) -> bool:
    """Whether orders of several unlike lines have one amount, on one line alone or repeated on each."""
    if "order" not in rows.columns:
        return False
    amount = pl.col(column)
    orders = rows.group_by("order").agg(
        total=amount.abs().sum(),
        is_mixed=_LINE_VALUE.n_unique() > 1,
        is_one=(amount.count() == 1) | ((amount.n_unique() == 1) & (amount.null_count() == 0)),
    )
    telling = orders.filter(pl.col("total") > 0, "is_mixed")["is_one"]
    return len(telling) > 0 and telling.sum() > 0.9 * len(telling)


def share_of_order(column: str) -> pl.Expr:
    """An amount that is stated for a whole order, as a share of what its lines come to."""
    return pl.col(column).abs().max().over("order") / _LINE_VALUE.sum().over("order")


def on_goods_alone(rows: pl.DataFrame) -> pl.DataFrame:
    """Leaves in `order_discount` what is still to come off the lines: not their own discounts, or free shipping."""
    if "order_discount" not in rows.columns:
        return rows
    taken = ((pl.col("asked") - pl.col("price")) * pl.col("units").clip(0)).sum().over("order")
    left = pl.col("order_discount").abs().max().over("order") - taken
    if "subtotal" in rows.columns:
        shown = _LINE_VALUE.sum().over("order") - pl.col("subtotal").max().over("order")
        left = pl.when(shown > -0.005).then(left.clip(upper_bound=shown)).otherwise(left)
    return rows.with_columns(order_discount=left.round(6).clip(0)).drop("subtotal", strict=False)


def with_discounts(rows: pl.DataFrame, columns: Columns, tally: Tally) -> pl.DataFrame:
    """Takes each order's discount off its lines, in proportion to their value. `kept` is the share that is left."""
    if "order_discount" not in rows.columns:
        return rows
    kept = rows.select(1 - share_of_order("order_discount").fill_nan(0).fill_null(0).clip(0, 1)).to_series()
    if orders := rows["order"].filter(kept < 1).n_unique():
        tally.notes.append(
            f"Spread column {columns.get('order_discount') or columns['discount']} over the lines of "
            f"{counted(orders, 'order')}, in proportion to their value."
        )
    return rows.with_columns((pl.col("price") * kept).round(10), kept=kept).drop("order_discount")


def with_partial_refunds(rows: pl.DataFrame, column: str | None, tally: Tally) -> pl.DataFrame:
    """An amount that an order was refunded is a return if it is the price of some units of one of its lines.

    Any other, such as one for a damaged box, comes off the order's prices.
    """
    if "order_refund" not in rows.columns:
        return rows
    refund, units = pl.col("order_refund").abs().max().over("order"), pl.col("units")
    whole = (refund / pl.col("price") + 0.02).floor()
    # A refund may include a sales tax that the prices do not.
    is_return = (whole >= 1) & (whole <= units) & (refund <= _WITH_SALES_TAX * whole * pl.col("price"))
    rows = rows.with_columns(order_refund=refund, returned=pl.when(is_return).then(whole))
    is_nearest = (pl.col("order_refund") - pl.col("returned") * pl.col("price")).abs().rank("ordinal").over(
        "order"
    ) == 1
    rows = rows.with_columns(returned=pl.when(is_nearest).then("returned").otherwise(0))
    share = pl.when(pl.col("returned").sum().over("order") == 0).then(share_of_order("order_refund"))
    rows = rows.with_columns(left=1 - share.fill_nan(0).fill_null(0).clip(0, 1))
    if orders := rows.filter(pl.col("order_refund") > 0)["order"].n_unique():
        tally.notes.append(
            f"Column {column} has partial refunds in {counted(orders, 'order')}. They are returns where they match a "
            "line's price, and otherwise come off the prices."
        )
    kept = pl.col("kept") if "kept" in rows.columns else pl.lit(1.0)
    return rows.with_columns(
        units=units - pl.col("returned"), price=(pl.col("price") * pl.col("left")).round(10), kept=kept * pl.col("left")
    ).drop("order_refund", "returned", "left")
