"""Sums order lines, or other rows with a time, into one row for each series and period.

It also nets returns against their sales, and detects quantity discounts.
"""

from __future__ import annotations

import polars as pl

from phantom_market.common.console import counted
from phantom_market.retail.sales import asked
from phantom_market.retail.sales.asked import CELL
from phantom_market.retail.sales.tally import SERIES, Tally


def net_returns(rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
    """Gives each row with negative units the time and the price of the sale that it undoes.

    That is the latest one before it in the same order, or else of the same size and price, the same price, or any.
    """
    is_return = pl.col("units") < 0
    if not (returns := rows.filter(is_return).with_columns(size=-pl.col("units")).sort("time")).height:
        return rows
    rows, matched = rows.filter(~is_return), []
    # Only what tells sales apart is sorted and searched, since there may be millions.
    keys = [name for name in ("order", "price", "turn") if name in rows.columns]
    sales = rows.select(*SERIES, *keys, "time", size="units", sale=pl.int_range(pl.len(), dtype=pl.UInt32))
    sales = sales.filter(pl.col("size") > 0)
    likenesses = [["size", "price"], ["price"], []]
    for same in [["order"], *likenesses] if "order" in rows.columns else likenesses:
        by = [*SERIES, *same]
        sold = sales.join(returns, on=by, how="semi").sort("time", "size", *keys[::-1]).select(*by, "time", "sale")
        found = returns.join_asof(sold, on="time", by=by, check_sortedness=False)
        undone = found.drop_nulls("sale")
        matched.append(rows[undone["sale"]].with_columns(undone["units", "row"]))
        returns = found.filter(pl.col("sale").is_null()).drop("sale")
    tally.without(returns, "a return whose sale is not in the file", is_return)
    if netted := sum(part.height for part in matched):
        tally.notes.append(f"Netted {counted(netted, 'row')} of returns and cancellations against their sales.")
    return pl.concat([rows, *matched], rechunk=False)


def summed(rows: pl.DataFrame, by_size: pl.DataFrame | None, tally: Tally) -> pl.DataFrame:
    """One row for each series and period, at the mean price paid. `lines` counts its sales; `row` is the largest.

    `asked` and `cost` are those at its end. `by_size` is given for order lines, and is from `size_discounts`.
    """
    totals = _totals(rows)
    if (mixed := totals.filter("is_mixed").select(SERIES).unique()).height:
        # Only the series that have several prices or costs in some period need their lines put in order.
        lines = asked.in_order(rows.join(mixed, on=SERIES, how="semi"))
        if "is_regular" in lines.columns:
            counts = pl.col("is_regular") | ~pl.col("is_regular").any().over(CELL)
            lines = lines.with_columns(pl.when(counts).then("asked"))
        if by_size is not None:
            lines = asked.on_main_list(lines, by_size, tally)
        last = {"asked": asked.last_price(by_size is not None), "cost": pl.col("cost").drop_nulls().last()}
        if "doubted_cost" in lines.columns:
            has_cost = pl.col("cost").is_not_null() | pl.col("doubted_cost").is_not_null()
            last["doubted_cost"] = pl.col("doubted_cost").filter(has_cost).last()
        ends = lines.filter(pl.col("units") >= 0).group_by(CELL).agg(**last, very_last=pl.col("asked").last())
        is_latest = pl.col("period") == pl.col("period").max().over(SERIES)
        if odd := ends.filter(is_latest, pl.col("very_last") != pl.col("asked")).height:
            tally.notes.append(
                f"For {odd:,} of the products, only the very last line has another price. It is taken as a coupon or a "
                "slip, and not as the new price."
            )
        own = _totals(lines).drop(last).join(ends.drop("very_last"), on=CELL, how="left")
        totals = pl.concat([totals.join(mixed, on=SERIES, how="anti"), own], how="diagonal")
    return totals.drop("is_mixed")


def _totals(rows: pl.DataFrame) -> pl.DataFrame:
    units, means = pl.col("units"), rows.select("price", "^(control_.*|reduced|kept)$").columns
    latest = rows.select("asked", "cost", "^doubted_cost$").columns
    is_mixed = pl.any_horizontal(pl.col(latest).min() != pl.col(latest).max())
    totals = (
        rows.lazy()
        .group_by(CELL)
        .agg(
            units.sum(),
            (pl.col(means) * units).sum().name.prefix("sum_"),
            pl.col(means).mean(),
            pl.col("row").max_by("units"),
            pl.col(latest).max(),
            *(pl.col(name).median() for name in rows.columns if name in ("tax", "competitor_price")),
            *(pl.col(name).min() for name in rows.columns if name == "stock"),
            is_mixed=is_mixed | (pl.col("doubted_cost").count() > 0 if "doubted_cost" in latest else False),
            lines=units.sign().sum(),
        )
    )

    def weighted(name: str) -> pl.Expr:
        total = pl.col(f"sum_{name}")
        is_sound = (units > 1e-9) & ((total > 0) | (name != "price"))
        # Rounded, so that the order in which lines were added leaves no trace.
        return pl.when(is_sound).then(total / units).otherwise(name).round_sig_figs(10).alias(name)

    return totals.with_columns(units.clip(0).round(9), *map(weighted, means)).drop("^sum_.*$").collect()


def size_discounts(rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
    """The series in which larger lines pay less, if the file shows that within periods, where the list price is one."""
    logs = (
        rows.lazy()
        .filter(pl.col("units") > 0)
        .select(*SERIES, "period", q=pl.col("units").log(), p=pl.col("price").log())
    )
    q, p = pl.col("q"), pl.col("p")
    cells = (
        logs.group_by(*SERIES, "period")
        .agg(q.sum(), p.sum(), n=pl.len(), qq=(q * q).sum(), qp=(q * p).sum(), pp=(p * p).sum())
        .collect()
    )
    about_mean = [(pl.col(a + b) - pl.col(a) * pl.col(b) / pl.col("n")).alias(a + b) for a, b in ("qq", "qp", "pp")]
    qq, qp, pp, free = cells.select(*about_mean, pl.col("n") - 1).sum().row(0)
    if min(pp, qq) < 1e-6 or qp >= -max(0.2, 4 / (free + 1) ** 0.5) * (qq * pp) ** 0.5:
        return rows.select(SERIES).clear()
    tally.notes.append(
        f"Larger order lines pay less: {1 - 2 ** (qp / qq):.1%} for twice the units. Where that is not a second list "
        "of prices, a large order lowers its period's mean price, and demand looks more elastic than it is. Name "
        "any column of list prices with --price."
    )
    series = cells.drop("period").group_by(SERIES).sum().select(*SERIES, *about_mean)
    return series.filter(pl.col("qp") < -0.15 * (pl.col("qq") * pl.col("pp")).abs().sqrt() - 1e-9).select(SERIES)
