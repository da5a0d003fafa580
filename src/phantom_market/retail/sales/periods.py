"""Turns a column of dates or times into numbered periods, such as days, weeks or months."""

from __future__ import annotations

import dataclasses
import math
import re
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.console import counted
from phantom_market.common.errors import InputError
from phantom_market.common.tables import Table, plain_name
from phantom_market.common.times import MONTHS, read_times
from phantom_market.retail.sales.iso_weeks import iso_years
from phantom_market.retail.sales.options import ReadingOptions
from phantom_market.retail.sales.usual_names import TIME_PARTS

DAYS = {"day": 1.0, "week": 7.0, "month": 365.25 / 12}
MOST_PERIODS = 4000
# In the EU, an announced reduction must refer to the lowest price of this many days before it.
PRIOR_PRICE_DAYS = 30
_MONDAY = 4  # 1970-01-05, in days.
_EXCEL_1970 = 25_569
_WEEKS_IN_MONTH = 6
# Numbered periods of unknown length are taken as about a week, without being called one.
_UNNAMED = 365.25 / 52


@dataclasses.dataclass(frozen=True)
class Calendar:
    """Period k begins at `origin + k * step`, counted in `unit`s: days or months since 1970, or the file's own numbers.

    days: a period's length. labels: the file's times, where only their order counts.
    """

    unit: str
    origin: float
    step: float
    days: float
    labels: tuple[str, ...] = ()

    @property
    def noun(self) -> str:
        return next((name for name, days in DAYS.items() if days == self.days), "period")

    def periods_in(self, days: float) -> int:
        """How many periods it takes to cover so many days."""
        return math.ceil(days / self.days)

    def starts(self, periods: NDArray) -> NDArray:
        """As dates, or as numbers."""
        steps = self.origin + np.asarray(periods) * self.step
        return (
            steps if self.unit == "number" else steps.astype(int).astype(f"M8[{self.unit[0].upper()}]").astype("M8[D]")
        )

    def label(self, periods: NDArray) -> list[str]:
        if self.labels:
            return [self.labels[period] for period in periods]
        return [f"{start:.15g}" if self.unit == "number" else str(start) for start in self.starts(periods)]

    def number(self, times: NDArray) -> NDArray:
        """The period of each of `Times.values`."""
        if self.unit == "month":
            times = times.astype("M8[D]").astype("M8[M]").astype(int)
        return np.floor((times - self.origin) / self.step + 1e-9).astype(np.int32)

    def span(self, periods: NDArray) -> str:
        first, last = self.label(np.array([periods.min(), periods.max()]))
        return f"{counted(len(np.unique(periods)), self.noun)} from {first} to {last}"


class TimeScale(NamedTuple):
    """How a file counts time: in days since 1970 if `are_dates`, or else in numbers or indices into `labels`.

    splits_periods: a total may come in two rows, as that of the week in which the year turns.
    """

    are_dates: bool
    labels: tuple[str, ...] = ()
    splits_periods: bool = False


class Times(NamedTuple):
    """values: (rows,), null where blank."""

    values: pl.Series
    scale: TimeScale


def read_days(table: Table, column: str, date_order: str | None) -> Times:
    """Each row's day on the shop's own clock, or its numbered period."""
    cells = table.frame[column]
    if cells.dtype in (pl.Datetime, pl.Date):
        return Times(cells.dt.date().to_physical().cast(pl.Float64), TimeScale(True))
    cells = cells.cast(pl.String)
    if cells.str.contains(r"^\d{4}-\d\d-\d\d").all():
        cells = cells.str.head(10)
    cells, splits_periods = _with_years_of_weeks(cells, plain_name(column))
    # Each distinct time is read once.
    rows = cells.arg_unique()
    distinct = cells.gather(rows)
    parts = {part: name for part, names in TIME_PARTS.items() if (name := table.find(*names))}
    if distinct.str.contains(r"^(\d{1,2}|[A-Za-z]{3,9})$").all() and column in parts.values() and len(parts) > 1:
        return _from_parts(table, parts)
    written = _as_dates(distinct, plain_name(column))
    values, are_dates = read_times(
        Table(table.path, written.to_frame(column), table.lines.gather(rows)), column, date_order
    )
    labels: tuple[str, ...] = ()
    if are_dates:
        values = values // 86_400
    elif "date" in plain_name(column) and values.is_between(30_000, 60_000).all():
        values, are_dates = values.floor() - _EXCEL_1970, True
    elif (values % 1 != 0).any() or distinct.str.contains(r"^(19|20)\d\d[0-5]\d$").all():  # As 202552, then 202601.
        labels = tuple(f"{value:.15g}" for value in values.drop_nulls().unique().sort())
        values = values.rank("dense").cast(pl.Float64) - 1
    scale = TimeScale(are_dates, labels, splits_periods)
    return Times(cells.replace_strict(distinct, values, default=None, return_dtype=pl.Float64), scale)


def _with_years_of_weeks(cells: pl.Series, name: str) -> tuple[pl.Series, bool]:
    """Mends the years of weeks that are written like 2025-W01, and says whether that makes two rows of one week."""
    pattern = r"(?i)^(?<year>(?:19|20)\d\d)(?<rest>[-/ ]?W?(?<week>\d\d?))$"
    first = cells.drop_nulls().head(1)
    if not first.str.contains(pattern).any() or not ("week" in name or first.str.contains("[Ww]").any()):
        return cells, False
    parts = cells.str.extract_groups(pattern).struct.unnest()
    year, splits_periods = iso_years(parts["year"].cast(pl.Int32), parts["week"].cast(pl.Int32))
    return (year.cast(pl.String) + parts["rest"]).fill_null(cells).alias(cells.name), splits_periods


def read_clock(cells: pl.Series) -> pl.Series | None:
    """Numbers that rise through each day, from a column of times. None if it has no times of day."""
    if cells.dtype == pl.String and cells.str.contains(":", literal=True).any():
        cells = _times_of_day(cells)
    if cells.dtype not in (pl.Datetime, pl.Time):
        # Epoch seconds and a spreadsheet's fractional days rise as they are.
        clock = cells.cast(pl.Float64, strict=False)
        return clock if ((clock > 1e8) | ((clock > 30_000) & (clock % 1 > 0))).any() else None
    seconds = (cells.dt.time().to_physical() // 10**9).cast(pl.Int32)
    return seconds if seconds.min() != seconds.max() else None


def _times_of_day(cells: pl.Series) -> pl.Series:
    if not cells.str.contains("[mM]$").any():  # ISO times are read ten times as fast by their format.
        form = "%Y-%m-%dT%H:%M:%S" if cells.drop_nulls()[0][10:11] == "T" else "%Y-%m-%d %H:%M:%S"
        if (found := cells.str.head(19).str.to_datetime(form, strict=False, cache=False)).count() == cells.count():
            return found
    parts = cells.str.extract_groups(r"(?i)(?<h>\d\d?):(?<m>[0-5]\d)(?::(?<s>[0-5]\d))?[.,\d]* ?(?<half>[ap]m)?")
    hour, minute, second = (pl.col(name).cast(pl.Int8) for name in "hms")
    is_afternoon = pl.col("half").str.to_lowercase() == "pm"
    hour = pl.coalesce(hour % 12 + 12 * is_afternoon.cast(pl.Int8), hour % 24)
    return parts.struct.unnest().select(pl.time(hour, minute, second.fill_null(0))).to_series()


def _as_dates(cells: pl.Series, name: str) -> pl.Series:
    """Months, ISO weeks and compact dates as their first day, and times without their zone."""
    weeks = (cells.str.replace(r"(?i)^(\d{4})[- ]?W(\d\d?)$", "$1-W$2") + "-1").str.to_date("%G-W%V-%u", strict=False)
    cells = weeks.cast(pl.String).fill_null(cells)
    if "week" in name:  # 2025-03 is then the third week.
        cells = cells.str.replace(r"^(\d{4})[-/](\d\d)$", "$1$2")
    for pattern, date in {
        r"^((?:19|20)\d\d)([01]\d)([0-3]\d)$": "$1-$2-$3",
        r"^(\d{4})[-/](\d\d?)$": "$1-$2-01",
        r"^(\d\d?)[-/](\d{4})$": "$2-$1-01",
        r"^([A-Za-z]{3,9})[- ](\d{4}|\d\d)$": "1 $1 $2",
        r"(\d:\d\d(?::[\d.]+)?(?: ?[AaPp][Mm])?)\s*(?:[-+]\d\d:?(?:\d\d)?|[A-Z]{3,4})$": "$1",
    }.items():
        cells = cells.str.replace(pattern, date)
    return cells


def _from_parts(table: Table, parts: dict[str, str]) -> Times:
    """A time in several columns, such as year and week, gives only an order."""
    named = (
        pl.col(list(parts.values()))
        .cast(pl.String)
        .str.to_lowercase()
        .str.strip_prefix("fy")
        .str.head(4)
        .str.replace("^([a-z]{3}).", "$1")
    )
    numbers = table.frame.select(named.replace(MONTHS, [str(n) for n in range(1, 13)]).cast(pl.Float64, strict=False))
    numbers = numbers.select(series.name for series in numbers if series.null_count() < len(series))
    if len(numbers.columns) < 2:
        raise InputError(
            f"{table.path}, columns {' and '.join(parts.values())} do not make a time. Name a column of dates "
            "with --time."
        )
    splits_periods, part = False, {role: numbers[name] for role, name in parts.items() if name in numbers.columns}
    # A fiscal year has weeks of its own.
    if {"year", "week"} <= part.keys() and not plain_name(parts["year"]).startswith("f"):
        year, splits_periods = iso_years(part["year"], part["week"], part.get("month"))
        # A week says more than its month, and may lie in two.
        if "month" in part and part["week"].max() > _WEEKS_IN_MONTH:  # type: ignore[operator]
            weeks = pl.DataFrame({"year": year, "week": part["week"], "month": part["month"]}).unique()
            splits_periods |= weeks.select("year", "week").is_duplicated().any()
            numbers = numbers.drop(part["month"].name)
        numbers = numbers.with_columns(year.alias(part["year"].name))
    distinct = numbers.drop_nulls().unique().sort(numbers.columns).with_row_index("\0rank")
    ranks = numbers.join(distinct, on=numbers.columns, how="left", maintain_order="left")["\0rank"]
    labels = tuple("-".join(f"{number:02g}" for number in row[1:]) for row in distinct.rows())
    return Times(ranks.cast(pl.Float64), TimeScale(False, labels, splits_periods))


def own_calendar(scale: TimeScale, distinct: NDArray, column: str) -> Calendar:
    """The periods that the file itself counts in. `distinct` holds its times, in order."""
    gaps = np.diff(distinct) if len(distinct) > 1 else np.ones(1)
    if not scale.are_dates:
        step = 1 if scale.labels else int(np.gcd.reduce(gaps.astype(np.int64)))
        named = next((days for name, days in DAYS.items() if name in plain_name(column).replace("kw", "week")), None)
        return Calendar(
            "number", 0 if scale.labels else distinct[0], step, step * named if named else _UNNAMED, scale.labels
        )
    usual = float(np.quantile(gaps, 0.5, method="lower"))
    if gaps.min() < 0.6 * usual or usual == 1:
        return Calendar("day", distinct[0], 1, 1.0)
    if gaps.min() >= 28 and (gaps % 7).any():
        months = max(round(usual / DAYS["month"]), 1)
        first = int(distinct[:1].astype("M8[D]").astype("M8[M]").astype(int)[0])
        return Calendar("month", first, months, months * DAYS["month"])
    # A date that a holiday moved still falls in its own period.
    early = ((distinct - distinct[0] + usual // 2) % usual - usual // 2).min()
    return Calendar("day", distinct[0] + early, usual, usual)


def is_dated_by_end(calendar: Calendar, column: str) -> bool:
    """Whether the column's name, such as week_ending, says that each date is the last day of its period."""
    return calendar.unit == "day" and bool(re.search(r"(week|wk|period)end(ing|date|$)", plain_name(column)))


def chosen_calendar(own: Calendar, options: ReadingOptions, column: str, are_lines: bool) -> Calendar:
    """The periods that rows are summed into."""
    period = options.period or ("week" if are_lines and own.days < 7 else None)
    if period is None or round(DAYS[period]) == round(own.days):
        return own
    if DAYS[period] < own.days or (own.unit == "number" and (own.labels or own.noun != "day")):
        if not options.period:
            return own
        raise InputError(
            f"--period is {period}, but column {column} counts in {own.noun}s that cannot be made into {period}s. "
            "Leave it out, or name a column of dates with --time."
        )
    if own.unit == "number":
        return Calendar("number", own.origin, round(DAYS[period]), DAYS[period])
    return Calendar("month", 0, 1, DAYS[period]) if period == "month" else Calendar("day", _MONDAY, 7, 7.0)
