"""Tells apart what one product's name covers at different prices: its variants, and its paid extras."""

from __future__ import annotations

import contextlib
import re

import polars as pl

from phantom_market.common.console import counted, some_of
from phantom_market.common.errors import InputError
from phantom_market.common.tables import Table, plain_name
from phantom_market.retail.sales.options import ReadingOptions
from phantom_market.retail.sales.periods import read_days
from phantom_market.retail.sales.roles import Columns
from phantom_market.retail.sales.tally import SERIES, Tally
from phantom_market.retail.sales.usual_names import OPTIONS

# Text that a buyer has typed in makes no variant.
_TYPED = r"(?is),?\s*personali[sz]ation\s*:.*$"
# Prices this far apart, in logs, are different ones.
_APART = 0.01
# Variants have prices of their own if the price jumps this much more often between them than within one.
_MORE_JUMPS = 0.25
# The plainest way to order a product must have this share of its lines, so that its price is known.
_USUAL_SHARE = 0.05


def with_priced_options(
    table: Table, product: pl.Series, asked: pl.Series, columns: Columns, options: ReadingOptions, notes: list[str]
) -> pl.Series:
    """Each row's `product`, followed by its option, such as a size, wherever a product's options differ in price."""
    named = [name for name in table.frame.columns if re.search(OPTIONS, plain_name(name)) and name not in columns.used]
    for column in table.candidates(*named) if "time" in columns else ():
        with contextlib.suppress(InputError):  # The reader of times will say what is wrong with them.
            time = read_days(table, columns["time"], options.date_order).values
            option = table.frame[column].cast(pl.String).str.replace(_TYPED, "").replace("", None)
            rows = pl.DataFrame({"product": product, "option": option, "time": time, "asked": asked})
            if len(split := _with_prices_of_their_own(rows)):
                notes.append(f"Each value of {column} has its own price, and so is a product, in {some_of([*split])}.")
                name = pl.when(pl.col("product").is_in(split.implode())).then(pl.format("{} / {}", "product", "option"))
                product = rows.select(pl.coalesce(name, "product")).to_series()
    return product


def _with_prices_of_their_own(rows: pl.DataFrame) -> pl.Series:
    """The products whose price jumps from one line to the next when the option changes, and far less otherwise."""
    lines = rows.drop_nulls(["product", "time", "asked"]).filter(pl.col("asked") > 0).sort("time", "option", "asked")
    jumps = pl.col("asked").log().diff().abs() > _APART
    is_other = pl.col("option").ne_missing(pl.col("option").shift())
    steps = lines.select(
        "product",
        between=pl.when(is_other).then(jumps).over("product"),
        within=jumps.over("product", "option"),
    )
    shares = steps.group_by("product").mean()
    is_split = pl.col("between") > (pl.col("within").fill_null(0) + _MORE_JUMPS).clip(upper_bound=0.9)
    return shares.filter(is_split & (pl.col("within").fill_null(0) < 1))["product"].sort()


def without_extras(rows: pl.DataFrame, column: str | None, tally: Tally) -> pl.DataFrame:
    """Takes paid extras, such as a shot of syrup, off each line's prices. `extras` is null where a line has none.

    The product's price is that of its plainest lines at the same time. Failing that, it is the line's less what those
    extras usually cost, or else that of the nearest plain lines.
    """
    if not {"extras", "time"} <= set(rows.columns):
        return rows.drop("extras", strict=False)
    rows, kind, cell = rows.with_columns(pl.col("extras").fill_null(0)), [*SERIES, "extras"], [*SERIES, "time"]
    kinds = rows.group_by(kind).agg(pl.col("asked").median(), n=pl.len())
    kinds = kinds.filter(pl.col("n") >= (_USUAL_SHARE * pl.col("n").sum()).clip(0, pl.col("n").max()).over(SERIES))
    plainest = kinds.sort(pl.col("extras") != 0, "asked", "extras").unique(SERIES, keep="first").select(kind)
    plain = rows.join(plainest, on=kind, how="semi").group_by(cell).agg(plain=pl.col("asked").median()).sort("time")
    lines = rows.select(*kind, "time", "asked").with_row_index().join(plainest, on=kind, how="anti").sort("time")
    lines = lines.join(plain, on=cell, how="left", maintain_order="left").join_asof(
        plain.rename({"plain": "nearest"}), on="time", by=SERIES, strategy="nearest", check_sortedness=False
    )
    asked = pl.col("asked")
    alone = pl.coalesce("plain", asked - (asked - pl.col("plain")).median().over(kind), "nearest")
    lines = lines.select("index", kept=alone / asked).filter(pl.col("kept").is_between(0, 1, closed="none"))
    if lines.height:
        tally.notes.append(
            f"Took the extras of column {column} off {counted(lines.height, 'line')}. What they earn is not counted."
        )
    kept = pl.ones(rows.height, eager=True).scatter(lines["index"], lines["kept"])
    return rows.with_columns((pl.col("price", "asked") * kept).round(10)).drop("extras")
