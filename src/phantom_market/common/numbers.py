"""Reads a table's column as numbers, whichever decimal mark, separators and currency it uses."""

from __future__ import annotations

import polars as pl
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.common.tables import Table

# How exports spell "no value".
MISSING = ("na", "n/a", "#n/a", "nan", "null", "none", "-", "\u2013", "\u2014", "\\n")

# Symbols, codes, and the letters that stand for a currency. Any others may be a measure, as in 500g, and are refused.
CURRENCY = (
    r"(?:[A-Z]{1,2} ?)?\p{Sc}|\b[A-Z]{3}\b|^[A-Z]{3}|[A-Z]{3}$|(?:[kK]r|Fr|Rs|Rp|din)\.?|S/\.?|z[łl]|K[čc]|K[Ss]h"
    r"|(?:руб|грн|лв)\.?"  # noqa: RUF001
    r"|lei|Ft|TL|kn|Dhs?|RM|\bR|[円元원đ]"
)
# These have no cents, so a mark before three digits parts the thousands.
_WITHOUT_CENTS = r"Rp|IDR|VND|CLP|JPY|KRW|HUF|Ft|[¥円₩원₫đ]"
# As Japanese and Chinese keyboards type them. Unicode's own normalisation would also turn 5² into 52.
_FULL_WIDTH = {chr(ord(sign) + 0xFEE0): sign for sign in "0123456789.,"}
_EXPONENT = r"([eE][-+]?\d+)?$"
_WITH_POINT = r"^[-+]?((\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?|\.\d+)" + _EXPONENT
_WITH_COMMA = r"^[-+]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)" + _EXPONENT
_POINT_OR_THOUSANDS = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"


def read_numbers(
    table: Table, column: str, decimal: str | None = None, missing: tuple[str, ...] = MISSING, percent: float = 0.01
) -> NDArray:
    """float64 (rows,), with NaN for a blank. `decimal` is "point" or "comma"; `percent` is the value of 1%.

    A cell such as 1,250 is read as the column's other cells are, or else the table's, and is
    refused if nothing settles it.
    """
    cells = table.frame[column]
    if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
        values = cells.cast(pl.Float64)
    else:
        cells = cells.cast(pl.String)
        values = cells.cast(pl.Float64, strict=False)
        is_plain = values.null_count() == cells.null_count() and values.is_finite().all()
        if not is_plain or decimal == "comma" or cells.str.contains(_POINT_OR_THOUSANDS).any():
            values = _read_written(table, column, decimal, missing, percent)
    if values.is_infinite().any():
        raise _bad_cell(table, column, values.is_infinite(), "is not a finite number. Correct it, or leave it blank")
    return values.to_numpy(writable=True)


def are_numbers(cells: pl.Series) -> pl.Series:
    """bool: the cells that can be read as numbers. It is null where one is blank, or says that there is no value."""
    cells = cells.cast(pl.String)
    readings = _readings(cells).filter(pl.col("cell") != "", ~pl.col("cell").str.to_lowercase().is_in(MISSING))
    is_number = readings["point"].is_not_null() | readings["comma"].is_not_null()
    return cells.replace_strict(readings["cell"], is_number, default=None, return_dtype=pl.Boolean).cast(pl.Boolean)


def _readings(cells: pl.Series) -> pl.DataFrame:
    """Each distinct `cell`, read with a decimal `point` and with a decimal `comma`; null where that fails."""
    bare = (
        pl.col("cell")
        .str.replace_many(_FULL_WIDTH)
        .str.replace(r'^="(.*)"$', "$1")
        .str.replace_all(CURRENCY, "")
        .str.replace_all("[\\s'\u2019_%]", "")
        .str.replace_all("[\u2212\u2013]", "-")
        .str.replace(r"^(.*\d)[.,]--?$", "$1")  # A whole amount, as in 36,-.
        .str.replace(r"^\((.*)\)$", "-$1")
        .str.replace(r"^([\d.,]+)-$", "-$1")
        .str.replace(r"(?i)^(true|yes|y)$", "1")
        .str.replace(r"(?i)^(false|no|n)$", "0")
    )
    text = pl.col("bare")
    with_point = text.str.replace_all(",", "", literal=True)
    with_comma = text.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True)
    distinct = cells.drop_nulls().unique().to_frame("cell").with_columns(bare=bare)
    return distinct.select(
        "cell",
        point=pl.when(text.str.contains(_WITH_POINT)).then(with_point.cast(pl.Float64, strict=False)),
        comma=pl.when(text.str.contains(_WITH_COMMA)).then(with_comma.cast(pl.Float64, strict=False)),
    )


def _marks(readings: pl.DataFrame) -> set[str]:
    """The decimal marks that some cell can only be read with."""
    pairs = (("point", "comma"), ("comma", "point"))
    return {mark for mark, other in pairs if (readings[mark].is_not_null() & readings[other].is_null()).any()}


def _read_written(
    table: Table, column: str, decimal: str | None, missing: tuple[str, ...], percent: float
) -> pl.Series:
    cells = table.frame[column].cast(pl.String)
    readings = _readings(cells).filter(~pl.col("cell").str.to_lowercase().is_in(missing))
    point, comma = pl.col("point"), pl.col("comma")
    unreadable = readings.filter(pl.col(decimal).is_null() if decimal else point.is_null() & comma.is_null())
    if unreadable.height:
        kind = f"a number with a decimal {decimal}" if decimal else "a number"
        raise _bad_cell(table, column, _among(cells, unreadable), f"is not {kind}. Correct it, or leave it blank")

    doubtful = readings.filter(point != comma)
    marks = {decimal} if decimal else _marks(readings)
    if doubtful.height and not marks and doubtful["cell"].str.contains(_WITHOUT_CENTS).all():
        marks = {"point" if doubtful["cell"].str.contains(",").any() else "comma"}
    if doubtful.height and not marks:
        texts = [series for series in table.frame.head(5000) if series.dtype == pl.String]
        marks = _marks(_readings(pl.concat([series.alias("cell") for series in texts])))
        # Where commas part the cells, or a program wrote them, a lone point is a decimal point, except in $32.000.
        is_bare = (
            not doubtful["cell"].str.contains(",").any() and not doubtful["cell"].str.contains(r"\p{Sc}.*0$").all()
        )
        if len(marks) != 1 and table.separator in (",", "") and is_bare:
            marks = {"point"}
    if doubtful.height and len(marks) != 1:
        is_doubtful = _among(cells, doubtful)
        ways = doubtful.filter(pl.col("cell") == cells[is_doubtful.arg_true()[0]]).row(0)[1:]
        raise _bad_cell(
            table,
            column,
            is_doubtful,
            f"is ambiguous: it could mean {min(ways):g} or {max(ways):g}, and nothing in the file settles which. "
            "Write it without a thousands mark, or with other than three decimals. For sales, --decimal names the mark",
        )
    value = pl.coalesce(comma, point) if marks == {"comma"} else pl.coalesce(point, comma)
    settled = readings.select(
        "cell", value=value * pl.when(pl.col("cell").str.contains("%")).then(percent).otherwise(1)
    )
    return cells.replace_strict(settled["cell"], settled["value"], default=None, return_dtype=pl.Float64).cast(
        pl.Float64
    )


def _among(cells: pl.Series, readings: pl.DataFrame) -> pl.Series:
    return cells.is_in(readings["cell"].implode()).fill_null(False)


def _bad_cell(table: Table, column: str, is_bad: pl.Series, problem: str) -> InputError:
    row = is_bad.arg_true()[0]
    return InputError(f"{table.place(row, column)}: {table.frame[column][row]!r} {problem}.")
