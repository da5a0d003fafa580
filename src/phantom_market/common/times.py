"""Reads a table's column as times: ISO 8601, epoch seconds or milliseconds, or spreadsheet dates."""

from __future__ import annotations

import polars as pl

from phantom_market.common.errors import InputError
from phantom_market.common.numbers import MISSING, read_numbers
from phantom_market.common.tables import Table

_ISO_FORMATS = ("%Y-%m-%dT%H:%M:%S%.fZ", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f")
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WRITTEN = (
    r"(?i)^(?:[a-z]{3,9},\s+)?(?<a>\d{1,4}|[a-z]{3,9})[-/. ]+(?<b>\d{1,2}|[a-z]{3,9})[-/., ]+(?<c>\d{1,4})"
    r"(?:[T, ]+(?<h>\d{1,2}):(?<m>\d\d)(?::(?<s>\d\d(?:[.,]\d+)?))?\s*(?<half>[ap]m)?)?"
    r"\s*(?:Z|UTC|GMT)?(?:(?<sign>[-+])(?<zh>\d\d):?(?<zm>\d\d)?)?$"
)
# The epoch seconds of 1973 and 2100. A number that is no time between them in any unit only gives an order.
_EARLIEST, _LATEST = 1e8, 4.1e9


def read_times(table: Table, column: str, date_order: str | None = None) -> tuple[pl.Series, bool]:
    """Seconds, null where blank, and whether they count from 1970 in UTC. `date_order` is "dmy" or "mdy"."""
    cells = table.frame[column]
    if cells.dtype in (pl.Datetime, pl.Date):
        return cells.dt.epoch("us") / 1e6, True
    if cells.dtype != pl.String:
        return _from_numbers(cells.cast(pl.Float64))
    if cells.drop_nulls().head(100).str.contains(r"^\d+([.,]\d+)?([eE]\+?\d+)?$|^\d{1,3}(,\d{3})+$").all():
        plain = cells.cast(pl.Float64, strict=False)
        is_plain = plain.null_count() == cells.null_count()
        if is_plain or not cells.str.contains(r"\d[-/:]\d").any():
            return _from_numbers(plain if is_plain else pl.Series(read_numbers(table, column), nan_to_null=True))

    seconds = pl.repeat(None, len(cells), dtype=pl.Float64, eager=True)
    for form in (*_ISO_FORMATS, None):
        if not (rows := (seconds.is_null() & cells.is_not_null()).arg_true()).len():
            break
        rest = cells if rows.len() == len(cells) else cells.gather(rows)
        found = rest.str.to_datetime(form, strict=False, cache=False).dt.epoch("us") / 1e6 if form else None
        seconds = seconds.scatter(
            rows, _from_writing(table, column, rest, rows, date_order) if found is None else found
        )
    return seconds, True


def _from_numbers(values: pl.Series) -> tuple[pl.Series, bool]:
    value = pl.col("value")
    in_seconds = pl.coalesce(
        pl.when((value / unit).is_between(_EARLIEST, _LATEST)).then(value / unit) for unit in (1, 1e3, 1e6, 1e9)
    )
    values = values.fill_nan(None)
    seconds = values.to_frame("value").select(in_seconds).to_series()
    return (seconds, True) if seconds.null_count() == values.null_count() else (values, False)


def _from_writing(table: Table, column: str, cells: pl.Series, rows: pl.Series, date_order: str | None) -> pl.Series:
    def number(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".").cast(pl.Float64, strict=False)

    def month_named(name: str) -> pl.Expr:
        return (
            pl.col(name)
            .str.to_lowercase()
            .str.head(3)
            .replace_strict(MONTHS, range(1, 13), default=None, return_dtype=pl.Float64)
        )

    parts = (
        cells.str.replace(r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)", "$1-$2-$3T$4:$5:$6")
        .str.extract_groups(_WRITTEN)
        .struct.unnest()
    )
    year_first = pl.col("a").str.contains(r"^\d{4}$")
    loose = (
        parts.select(a=number("a"), b=number("b"), first=year_first)
        .with_row_index()
        .filter(~pl.col("first"))
        .drop_nulls()
    )
    if date_order is None and loose.height:
        day_first, month_first = (loose["a"] > 12).any(), (loose["b"] > 12).any()
        if day_first == month_first and (doubtful := loose.filter(pl.col("a") != pl.col("b"))).height:
            at = doubtful["index"][0]
            raise InputError(
                f"{table.place(rows[at], column)}: {cells[at]!r} is ambiguous, as the file does not settle whether "
                "the day or the month comes first. Give --date_order dmy or mdy."
            )
        date_order = "dmy" if day_first else "mdy"
    month_leads = ~year_first & (
        month_named("a").is_not_null() | (month_named("b").is_null() & pl.lit(date_order == "mdy"))
    )
    month = pl.coalesce(
        month_named("a"), month_named("b"), pl.when(month_leads).then(number("a")).otherwise(number("b"))
    )
    day = pl.when(year_first).then(number("c")).when(month_leads).then(number("b")).otherwise(number("a"))
    year = pl.when(year_first).then(number("a")).otherwise(number("c") + 2000 * (number("c") < 100))
    date = pl.concat_str([part.cast(pl.Int32) for part in (year, month, day)], separator="-").str.to_date(
        "%Y-%m-%d", strict=False
    )
    hour = (
        pl.when(pl.col("half").is_null())
        .then(number("h"))
        .otherwise(number("h") % 12 + 12 * pl.col("half").str.contains("(?i)p"))
    )
    offset = pl.when(pl.col("sign") == "-").then(-1).otherwise(1) * (
        3600 * number("zh") + 60 * number("zm").fill_null(0)
    )
    clock = (3600 * hour + 60 * number("m") + number("s").fill_null(0)).fill_null(0)
    seconds = parts.select(date.dt.epoch("s") + pl.when(clock <= 86_400).then(clock) - offset.fill_null(0)).to_series()

    epochs, are_times = _from_numbers(cells.cast(pl.Float64, strict=False))
    seconds = seconds.fill_null(epochs) if are_times else seconds
    if (bad := (seconds.is_null() & ~cells.str.to_lowercase().is_in(MISSING)).arg_true()).len():
        raise InputError(
            f"{table.place(rows[bad[0]], column)}: {cells[bad[0]]!r} is not a time. "
            "Write it like 2026-01-31T14:05:00Z, or as epoch seconds or milliseconds."
        )
    return seconds
