"""Mends the year of a week that a report has dated by its calendar year.

ISO week 1 may begin in December, and week 52 or 53 may end in January. A report that takes the year from the day then
writes the last days of 2025 as week 1 of 2025, which would put the latest sales first.
"""

from __future__ import annotations

import polars as pl


def iso_years(year: pl.Series, week: pl.Series, month: pl.Series | None = None) -> tuple[pl.Series, bool]:
    """Each row's year as ISO counts it, and whether some week then has rows that were written under two years.

    The month tells which end of its year a week lies at. Without one, the weeks that the file has beside it tell,
    and where it has both ends of that year, the rows that come before and after it.
    """
    rows = pl.DataFrame({"year": year, "week": week, "month": month}).cast(pl.Int32)
    year_, week_ = pl.col("year"), pl.col("week")
    written = year_ * 100 + week_
    is_first = (week_ == 1) & (pl.date(year_, 12, 31).dt.week() == 1)
    is_last = (week_ >= 52) & (pl.date(year_, 1, 1).dt.week() == week_)
    plain = pl.when(~is_first & ~is_last).then(written)

    def lies_beside(weeks: list[pl.Expr], and_not: pl.Expr) -> pl.Expr:
        in_file = [one.is_in(written.unique().implode()) for one in (*weeks, and_not)]
        is_next = [
            plain.forward_fill().eq_missing(one) | plain.backward_fill().eq_missing(one) for one in (*weeks, and_not)
        ]
        return pl.any_horizontal(in_file[:-1]) & (~in_file[-1] | (pl.any_horizontal(is_next[:-1]) & ~is_next[-1]))

    this, following, former = (year_ * 100 + shift for shift in (0, 100, -100))
    is_december = (pl.col("month") == 12).fill_null(lies_beside([this + 52, this + 51, following + 2], this + 2))
    is_january = (pl.col("month") == 1).fill_null(lies_beside([this + 1, former + week_ - 1], written - 1))
    mended = pl.when(is_first & is_december).then(year_ + 1).when(is_last & is_january).then(year_ - 1).otherwise(year_)
    rows = rows.with_columns(mended=mended)
    weeks = rows.select("mended", "week", "year").drop_nulls().unique()
    return rows["mended"].cast(year.dtype), bool(weeks.select("mended", "week").is_duplicated().any())
