"""The reader's third stage, which makes every amount of money that of one unit, and checks them against each other."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.retail.sales import screening, tax, variants
from phantom_market.retail.sales.cells import Source
from phantom_market.retail.sales.options import ReadingOptions
from phantom_market.retail.sales.roles import Columns
from phantom_market.retail.sales.sold import Sold
from phantom_market.retail.sales.tally import SERIES, Tally

# No shop's usual cost is over this many times its price.
HIGHEST_COST = 1.5
# A price is reduced if the regular one is this many times as high.
_REDUCED = 1.02
_SAMPLE_ROWS = 200_000


class UnitPrices(NamedTuple):
    """As `Sold`, but `price`, `asked` and `cost` are those of one unit without extras, and none of them is wild.

    rows: tax is a rate. reduced: 1 below a stated regular price, and is_regular: neither reduced nor promoted.
    category: (products,), the one that most of each product's rows give.
    takes_whole_money: bool (markets,), whether nearly every row's takings are a whole number.
    """

    rows: pl.DataFrame
    are_lines: bool
    stated: pl.DataFrame
    category: NDArray
    takes_whole_money: NDArray
    source: Source
    tally: Tally


def unit_prices(sold: Sold, options: ReadingOptions) -> UnitPrices:
    rows, are_lines, stated, source, tally = sold._replace(tally=sold.tally.copy())
    del sold
    columns, category = source.columns, _category_of(rows, len(source.names.products))
    if are_lines and "price" in columns:
        rows = _with_unit_prices(rows, columns["price"], bool(options.price), tally)
    takes_whole_money = _whole_takings(rows, len(source.names.markets))
    rows = (
        rows.drop("category", strict=False)
        .pipe(_with_unit_costs, source, tally)
        .pipe(tax.with_rates, columns, source.path, tally)
        .pipe(variants.without_extras, columns.get("extras"), tally)
        .pipe(_with_given_costs, columns)
        .pipe(screening.without_wild_money, tally, costs_too=bool(columns.get("cost") or columns.get("margin_percent")))
        .pipe(screening.with_sound_competitor, columns, tally)
        .pipe(_with_reductions, source.promotions)
    )
    if "competitor_price" not in rows.columns:
        source = dataclasses.replace(source, columns=columns.without("competitor_price"))
    return UnitPrices(rows, are_lines, stated, category, takes_whole_money, source, tally)


def _category_of(rows: pl.DataFrame, n_products: int) -> NDArray:
    category = np.zeros(n_products, np.int32)
    if "category" in rows.columns:
        pairs = rows.group_by("product", "category").len().sort("len", "category").unique("product", keep="last")
        category[pairs["product"].to_numpy()] = pairs["category"].to_numpy()
    return category


def _whole_takings(rows: pl.DataFrame, n_markets: int) -> NDArray:
    takings = pl.col("asked") * pl.col("units")
    is_whole = (pl.col("asked") % 1 == 0) | ((takings - takings.round()).abs() < 1e-4)
    found, whole = rows.group_by("market").agg(share=is_whole.mean()), np.zeros(n_markets, bool)
    whole[found["market"].to_numpy()] = found["share"].to_numpy() > 0.99
    return whole


def _with_unit_prices(rows: pl.DataFrame, column: str, is_given: bool, tally: Tally) -> pl.DataFrame:
    """In order lines, a column of prices that rise and fall with the units holds each line's total."""
    if not _follows_units(_sample(rows, "asked"), "asked"):
        return rows
    if is_given:
        tally.questions.append(
            f"Column {column} rises and falls with the units. If it is each line's total, name it with --revenue."
        )
        return rows
    tally.notes.append(
        f"Column {column} rises and falls with the units, so it is taken as each line's total, and divided "
        "by them. If it holds unit prices, name it with --price."
    )
    return rows.filter(pl.col("units") != 0).with_columns((pl.col("price", "asked") / pl.col("units").abs()).round(10))


def _with_unit_costs(rows: pl.DataFrame, source: Source, tally: Tally) -> pl.DataFrame:
    """Costs are each row's total if they follow the units, or if only that brings them near the prices."""
    if not (column := source.columns.get("cost")) or not (sample := _sample(rows, "cost")).height:
        return rows
    ratio = pl.col("cost") / pl.col("asked")
    by_series = sample.group_by(SERIES).agg(whole=ratio.median(), each=(ratio / pl.col("units")).median())
    whole, each = by_series.select(pl.col("whole", "each").median()).row(0)
    grows = sample.select(pl.corr(_deviation(pl.col("cost")), _deviation(pl.col("units"))).fill_nan(0)).item()
    if whole > HIGHEST_COST and each <= HIGHEST_COST and grows > 0.3:
        why = "is near the prices only once it is divided by the units"
    elif _follows_units(sample, "cost"):
        why = "rises and falls with the units"
    elif whole > HIGHEST_COST:
        raise InputError(
            f"{source.path}, column {column} is usually {whole:.3g} times the price, but it must be the cost of one "
            "unit, in the same currency. If it is in cents or for a whole case, divide it. Otherwise name another "
            "column with --cost, or give --margin_percent."
        )
    else:
        return rows
    tally.notes.append(f"Column {column} {why}, so it is taken as each row's total cost, and divided by them.")
    each_unit = (pl.col("cost") / pl.col("units")).round_sig_figs(10)
    return rows.with_columns(cost=pl.when(pl.col("units") > 0).then(each_unit))


def _sample(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    """The rows of a few whole series that sold, and have a positive value in `column`."""
    series = rows["market"] + rows["product"]
    is_sampled = (series % (1 + rows.height // _SAMPLE_ROWS) == 0) | (series == series.min())
    return rows.filter(pl.col(column) > 0, pl.col("units") > 0, is_sampled)


def _deviation(values: pl.Expr) -> pl.Expr:
    """From the median of its series, in logs."""
    return values.log() - values.log().median().over(SERIES)


def _follows_units(sample: pl.DataFrame, column: str) -> bool:
    """Whether a column varies far less within each series once it is divided by the units."""
    value = pl.col(column)
    whole, each = (sample.select(_deviation(cells).abs().mean()).item() for cells in (value, value / pl.col("units")))
    return bool(sample.height >= 6 and each < 0.5 * whole - 1e-9)


def _with_given_costs(rows: pl.DataFrame, columns: Columns) -> pl.DataFrame:
    """Every row gets a `cost`, which may be null. A margin is a share of the price that the shop keeps."""
    if "margin_percent" not in columns:
        return (
            rows if "cost" in rows.columns else rows.with_columns(cost=pl.lit(columns.numbers.get("cost"), pl.Float64))
        )
    margin = pl.col("margin") if columns.margin is None else pl.lit(columns.margin)
    kept = pl.col("price") / (1 + pl.col("tax")) if "tax" in rows.columns else pl.col("price")
    return rows.with_columns(cost=pl.when(margin < 100).then(kept * (1 - margin / 100))).drop("margin", strict=False)


def _with_reductions(rows: pl.DataFrame, promotions: tuple[int, ...]) -> pl.DataFrame:
    signs = [pl.col(f"control_{k}") > 0 for k in promotions]
    if "regular_price" in rows.columns:
        is_reduced = (pl.col("regular_price") > _REDUCED * pl.col("asked")).fill_null(False)
        rows = rows.with_columns(reduced=is_reduced.cast(pl.Float64)).drop("regular_price")
        signs.append(pl.col("reduced") > 0)
    return rows.with_columns(is_regular=~pl.any_horizontal(signs)) if signs else rows
