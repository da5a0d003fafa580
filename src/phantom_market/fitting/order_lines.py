"""From rows with a time to one row for each series and period."""

from __future__ import annotations

import polars as pl

from phantom_market.core.console import counted
from phantom_market.core.memory import check_memory
from phantom_market.fitting.periods import Calendar
from phantom_market.fitting.tally import Tally

SERIES = ["market", "product"]
# A market in which so many products usually sell was closed in a period when none did.
_BUSY = 5


def net_returns(rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
    """Gives each row with negative units the time and the price of the sale that it undoes.

    That is the latest one before it in the same order, or else of the same size and price, the same price, or any.
    """
    is_return = pl.col("units") < 0
    if not (returns := rows.filter(is_return).with_columns(size=-pl.col("units")).sort("time")).height:
        return rows
    rows, matched = rows.filter(~is_return), []
    sales = rows.filter(pl.col("units") > 0).join(returns, on=SERIES, how="semi")
    sales = sales.with_columns(size="units").sort("time", "units", "price", "row")
    for keys in (*[["order"]] * ("order" in rows.columns), ["size", "price"], ["price"], []):
        sold = sales.select(*SERIES, *keys, "time", sale=pl.struct(pl.exclude("units", "size", "row")))
        found = returns.join_asof(sold, on="time", by=[*SERIES, *keys], check_sortedness=False)
        matched.append(found.drop_nulls("sale").select("sale", "units", "row").unnest("sale").select(rows.columns))
        returns = found.filter(pl.col("sale").is_null()).drop("sale")
    tally.without(returns, "a return whose sale is not in the file", is_return)
    if netted := sum(part.height for part in matched):
        tally.notes.append(f"Netted {counted(netted, 'row')} of returns and cancellations against their sales.")
    return pl.concat([rows, *matched], rechunk=False)


def summed(rows: pl.DataFrame) -> pl.DataFrame:
    """One row for each series and period, at the mean price paid. `lines` counts its sales; `row` is the largest.

    `asked` is the middle of the last three, which follows a change of price and not one coupon.
    """
    units, means = pl.col("units"), ["price", "cost", *(name for name in rows.columns if name.startswith("control_"))]
    totals = (
        rows.lazy()
        .group_by(*SERIES, "period")
        .agg(
            units.sum(),
            (pl.col(means) * units).sum().name.prefix("sum_"),
            pl.col(means).mean(),
            pl.col("row").max_by("units"),
            pl.col("asked").top_k_by("time", 3).quantile(0.5, "higher"),
            costed=(units * pl.col("cost").is_not_null()).sum(),
            lines=units.sign().sum(),
        )
    )

    def weighted(name: str) -> pl.Expr:
        weight, total = pl.col("costed" if name == "cost" else "units"), pl.col(f"sum_{name}")
        is_sound = (weight > 1e-9) & ((total > 0) | name.startswith("control_"))
        # Rounded, so that the order in which lines were added leaves no trace.
        return pl.when(is_sound).then(total / weight).otherwise(name).round_sig_figs(10).alias(name)

    return totals.select(
        *SERIES, "period", units.clip(0).round(9), "asked", "row", "lines", *map(weighted, means)
    ).collect()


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
    if pp < 1e-6 or qp >= -max(0.2, 4 / (free + 1) ** 0.5) * (qq * pp) ** 0.5 or qq < 1e-6:
        return rows.select(SERIES).clear()
    tally.notes.append(
        f"Larger order lines pay less: {1 - 2 ** (qp / qq):.1%} for twice the units. So a large order lowers its "
        "period's mean price, and demand looks more elastic than it is. Name any column of list prices with --price."
    )
    series = cells.drop("period").group_by(SERIES).sum().select(*SERIES, *about_mean)
    return series.filter(pl.col("qp") < -0.15 * (pl.col("qq") * pl.col("pp")).abs().sqrt() - 1e-9).select(SERIES)


def with_zeros(rows: pl.DataFrame, unusable: pl.DataFrame, calendar: Calendar, tally: Tally) -> pl.DataFrame:
    """Adds the periods without a row between a series' first and last. Their `row` is null.

    They take the cells of the dearer row beside them, as the one that is less likely a promotion.
    `unusable` lists the series and periods whose row was left out: those are no zeros.
    """
    rows = rows.sort(*SERIES, "period")
    is_same = pl.all_horizontal(pl.col(name) == pl.col(name).shift(-1) for name in SERIES)
    gap = pl.when(is_same).then(pl.col("period").shift(-1) - pl.col("period") - 1).otherwise(0)
    stated = [name for name in rows.columns if name in ("price", "asked", "cost") or name.startswith("control_")]
    gaps = rows.select(
        *SERIES,
        "period",
        pl.when(pl.col("price") >= pl.col("price").shift(-1)).then(pl.col(stated)).otherwise(pl.col(stated).shift(-1)),
        gap=gap,
    ).filter(pl.col("gap") > 0)
    absent = int(gaps["gap"].sum())
    gaps = gaps.filter(pl.col("gap") * calendar.days <= 366)
    check_memory({"the number of periods (--period)": 400.0 * int(gaps["gap"].sum())})
    zeros = (
        gaps.with_columns(
            period=pl.int_ranges(pl.col("period") + 1, pl.col("period") + pl.col("gap") + 1, dtype=pl.Int32)
        )
        .explode("period", empty_as_null=False)
        .with_columns(pl.lit(0.0).alias(name) for name in ("units", "lines") if name in rows.columns)
        .drop("gap")
    )
    opened = rows.group_by("market", "period").len()
    quiet = opened.group_by("market").agg(pl.col("len").median()).filter(pl.col("len") < _BUSY)["market"]
    zeros = zeros.join(opened, on=["market", "period"], how="left")
    zeros = zeros.filter(pl.col("len").is_not_null() | pl.col("market").is_in(quiet.implode())).drop("len")
    if closed := absent - zeros.height:
        tally.notes.append(
            f"Left out {counted(closed, f'product-{calendar.noun}')} without a row, in which the market was closed or "
            "the product away for over a year."
        )
    zeros = zeros.join(unusable, on=[*SERIES, "period"], how="anti")
    return pl.concat([rows, zeros], how="diagonal").sort(*SERIES, "period") if zeros.height else rows
