"""Reads every input table, with Polars: CSV in its many dialects, Excel, Parquet and JSON lines."""

from __future__ import annotations

import contextlib
import csv
import dataclasses
import functools
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import clevercsv
import numpy as np
import polars as pl
import polars.selectors as cs

from phantom_market.common.console import warn
from phantom_market.common.errors import InputError, require
from phantom_market.common.reading import check_json_nesting, decode, input_file
from phantom_market.common.writes import StrPath

_SEPARATORS = [",", ";", "\t", "|"]
_SAMPLE_CHARACTERS = 10_000
_HEAD_ROWS = 200
# Sheets that have this share of their columns in common are parts of one table.
_SHARED_COLUMNS = 0.75
_NUMBER = re.compile(r"[\d.,]*")
_BLANKS = " \t\r\n\0\xa0\u200b\ufeff"
# A Shopify export with every metafield has a few hundred columns, and ten years of days across have 3,650.
MOST_COLUMNS = 5_000
LINE = "\0line"
TOTAL = r"(?i)(grand |sub-? ?)?totals?:?|sum:?|(zwischen|gesamt)?summe:?|gesamt:?"


def plain_name(name: str) -> str:
    """A column's name without its letter case, spacing, punctuation or a unit in brackets."""
    return re.sub(r"[\W_]+", "", re.sub(r"(?<=\S)\s*[(\[].*[)\]]\s*$", "", name).casefold())


@dataclasses.dataclass(frozen=True)
class Table:
    """A file's rows, less the empty ones.

    frame: blank cells are null, and cells read from text are still text.
    lines: each row's number as an editor or a spreadsheet shows it.
    separator: a text file's, or "" for the other kinds.
    twins: the names that several unlike columns had. The first is kept, but may not be used.
    notes: what the reader did that a user should be told.
    verbatim: if it was asked for, every row with its cells untrimmed, and its number in the column `LINE`.
    """

    path: Path
    frame: pl.DataFrame
    lines: pl.Series
    separator: str = ""
    twins: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()
    verbatim: pl.DataFrame | None = None

    def take(self, rows: pl.Series, *columns: str) -> Table:
        """The rows with these indices, of some columns or of all."""
        frame = self.frame[list(columns)] if columns else self.frame
        return dataclasses.replace(self, frame=frame[rows], lines=self.lines.gather(rows))

    def sole(self, column: str) -> str:
        """`column`, once it is known that no other had its name."""
        if column in self.twins:
            raise InputError(
                f"{self.path} has two columns named {column!r}, but names must differ. Rename or drop one."
            )
        return column

    def place(self, row: int, column: str) -> str:
        return f"{self.path}, row {self.lines[int(row)]}, column {column}"

    def has(self, name: str) -> bool:
        """Whether a column has this name in any spelling, even an empty one."""
        return plain_name(name) in self._spellings

    def find(self, *names: str) -> str | None:
        """The column with the first of `names` that the table has, in any spelling. An empty one serves nothing."""
        return next(iter(self.candidates(*names)), None)

    def candidates(self, *names: str) -> Iterator[str]:
        """Every such column, in the order of `names`."""
        spelt = [column for name in names for column in self._spellings.get(plain_name(name), ())]
        exact = [name for name in names[:1] if name in spelt]
        return (self.sole(column) for column in dict.fromkeys(exact + spelt) if self.frame[column].count())

    @functools.cached_property
    def _spellings(self) -> dict[str, list[str]]:
        """The columns that have each plain name."""
        found: dict[str, list[str]] = {}
        for column in self.frame.columns:
            found.setdefault(plain_name(column), []).append(column)
        return found

    def need(self, flag: str, given: str | None, usual: Sequence[str] = ()) -> str:
        """The column that `flag` names, or else one with a usual name."""
        if (found := self.find(*([given] if given else usual))) is None:
            wanted = f"no column {given!r}" if given else f"no column named {', '.join(usual[:3])} or the like"
            names = set(map(plain_name, [given] if given else usual))
            if empty := [column for column in self.frame.columns if plain_name(column) in names]:
                wanted = f"nothing in its column {empty[0]!r}"
            raise InputError(
                f"{self.path} has {wanted}. Its columns are: {', '.join(self.frame.columns)}. Name one with {flag}."
            )
        return found


@dataclasses.dataclass(frozen=True)
class _Request:
    """The arguments of `read_table`. expected: the plain names of the columns to expect."""

    path: Path
    expected: set[str]
    every_sheet: bool
    verbatim: bool
    most_columns: int

    def check_width(self, columns: int) -> None:
        if columns > self.most_columns:
            raise InputError(
                f"{self.path} has {columns:,} columns, but the limit is {self.most_columns:,}. Export only the columns "
                "that are needed."
            )


def read_table(
    path: StrPath,
    what: str,
    known: Collection[str] = (),
    every_sheet: bool = False,
    verbatim: bool = False,
    most_columns: int = MOST_COLUMNS,
) -> Table:
    """`known` holds column names to expect, which help to tell the header from a title above it.

    Of a workbook, the sheet with most of them is read; with `every_sheet`, so are the others that have its columns.
    """
    path = input_file(path, what)
    request = _Request(path, {plain_name(name) for name in known}, every_sheet, verbatim, most_columns)
    with path.open("rb") as file:
        head = file.read(4)
    try:
        if head.startswith(b"PAR1"):
            return _of_records(request, pl.read_parquet(path, glob=False))
        if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return _read_workbook(request)
        return _read_text(request)
    except (pl.exceptions.PolarsError, csv.Error) as error:
        reason = str(error).strip().splitlines()[0][:200]
        raise InputError(
            f"The {what} {path} cannot be read as a table: {reason}. Check it for a line that is cut short or "
            "a quote that is not closed, or save it again as CSV."
        ) from error


def _read_json(request: _Request, source: bytes) -> pl.DataFrame:
    """JSON lines, or one list of objects. A line that is no object is kept whole, for the caller to count."""
    with contextlib.suppress(pl.exceptions.PolarsError):
        # Finding the columns takes rows times columns, so the first rows are tried alone.
        for length in (request.most_columns + 1, None):
            schema = pl.scan_ndjson(source, infer_schema_length=length).collect_schema()
            request.check_width(len(schema))
        return pl.read_ndjson(source, schema=schema)

    def parsed(text: str) -> Any:
        try:
            return json.loads(text)
        except json.JSONDecodeError:
            return None

    def as_text(value: Any) -> Any:
        """Polars needs one type in a column, which text is sure to give."""
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            return [
                {key: as_text(cell) if not isinstance(cell, list) else None for key, cell in item.items()}
                for item in value
            ]
        return value if value is None or isinstance(value, str) else None if value == [] else json.dumps(value)

    text = source.decode()
    rows = (
        whole
        if isinstance(whole := parsed(text), list)
        else [parsed(line) or line.strip() for line in text.split("\n")]
    )
    cells = [
        {k: as_text(v) for k, v in row.items()} if isinstance(row, dict) else {"(not an object)": str(row)}
        for row in rows
    ]
    request.check_width(len(set().union(*cells)))
    return pl.from_dicts(cells, infer_schema_length=None, strict=False)


def _read_text(request: _Request) -> Table:
    path = request.path
    source = decode(path.read_bytes(), path).encode().rstrip(b"\x1a")
    source = source.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if re.match(rb"\s*(\[\s*)?\{", source) or path.suffix.lower() in (".jsonl", ".ndjson"):
        check_json_nesting(source, path, by_line=bool(re.match(rb'\s*\{[ \t]*"', source)))
        return _of_records(request, _read_json(request, source))
    with io.BytesIO(source) as file:
        lines = [line.decode() for _ in range(_HEAD_ROWS) if (line := file.readline(2**22))]

    separator = _separator_of("".join(lines))
    rows = [next(csv.reader([line.rstrip("\n")], delimiter=separator, skipinitialspace=True), []) for line in lines]
    at = _header_row(request, rows)
    header = rows[at]
    if len(header) == 1 and any(len(row) > 1 for row in rows[at:]):  # One column, whose commas are decimal marks.
        separator = ";"
    if not any(line.strip() for line in lines[at + 1 :]) and len(lines) < _HEAD_ROWS:
        raise InputError(f"{path} has a header and no rows, but at least one row is needed. Add the data.")
    # Each form of the file takes the place of the one before, since it may be gigabytes.
    source = _body(source, separator, sum(len(line.encode()) for line in lines[: at + 1]), len(header) + 1)
    body = pl.read_csv(source, separator=separator, infer_schema=False, truncate_ragged_lines=True)
    del source
    return _named(request, body, [*header, ""], at + 2, separator)


def _separator_of(head: str) -> str:
    sample = head[:_SAMPLE_CHARACTERS].replace("\0", "")
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=_SEPARATORS)
    return dialect.delimiter if dialect and dialect.delimiter else ","  # A table of one column has none.


def _body(source: bytes, separator: str, offset: int, width: int) -> bytes:
    """Everything after the header, under numbered columns, with a spare one that catches cells beyond the last."""
    header = separator.join(map(str, range(width))).encode() + b"\n"
    body = b"".join([header, memoryview(source)[offset:]])
    if b'"' not in body:
        return body
    # Polars wants quotes to open and close whole cells. An inch mark does not, nor does a quoted word in a title.
    codes, ends = np.frombuffer(body + b"\n", np.uint8), list(f'{separator}\n"'.encode())
    quotes = np.flatnonzero(codes == ord('"'))
    if not len(quotes) % 2 and np.isin(codes[quotes + np.resize([-1, 1], len(quotes))], ends).all():
        return body
    text, rewritten = body.decode(), io.StringIO()
    rows: Iterable[list[str]] = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    lines = [line.split(separator) for line in text.split("\n")] if separator == "\t" else []
    # A file of tabs need not quote anything, and then a quote is a letter like any other.
    if len({len(cells) for cells in lines[1:] if len(cells) > 1}) == 1:
        is_quoted = re.compile(r'"([^"]|"")*"').fullmatch
        rows = ([cell[1:-1].replace('""', '"') if is_quoted(cell) else cell for cell in cells] for cells in lines)
    csv.writer(rewritten, delimiter=separator, lineterminator="\n").writerows(rows)
    return rewritten.getvalue().encode()


def _read_workbook(request: _Request) -> Table:
    path, expected = request.path, request.expected
    fastexcel = require("fastexcel", "excel")
    try:
        book = fastexcel.read_excel(path)
        sheets = {
            name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
            for name in book.sheet_names
        }
    except fastexcel.FastExcelError as error:
        raise InputError(f"{path} is not a workbook that can be read. Save it again as .xlsx or CSV.") from error

    def header_of(sheet: pl.DataFrame) -> tuple[int, list[str]]:
        rows = [[cell or "" for cell in row] for row in sheet.head(_HEAD_ROWS).rows()]
        return (at := _header_row(request, rows)), rows[at]

    def is_renamed(name: str) -> bool:
        """Whether its columns are the best sheet's, in their order, and a few have another known name."""
        own, other = ([plain_name(cell) for cell in headers[one][1]] for one in (name, best))
        changed = [(a, b) for a, b in zip(own, other, strict=False) if a != b]
        are_known = all(a in expected and b in expected and a not in other for a, b in changed)
        return len(own) == len(other) and are_known and 3 * len(changed) <= len(own)

    def table_of(name: str) -> Table:
        at, header = headers[name][0], headers[best if is_renamed(name) else name][1]
        return _named(request, sheets[name].slice(at + 1), header, at + 2, "")

    def is_alike(name: str) -> bool:
        own, other = ({plain_name(cell) for cell in headers[one][1] if cell.strip()} for one in (name, best))
        has_rows = sheets[name].height > headers[name][0] + 1
        return has_rows and (len(own & other) > _SHARED_COLUMNS * len(own | other) or is_renamed(name))

    filled = [name for name, sheet in sheets.items() if sheet.height] or list(sheets)[:1]
    headers = {name: header_of(sheets[name]) for name in filled}
    best = max(headers, key=lambda name: _matches(headers[name][1], expected))
    if not request.every_sheet or len(headers) == 1:
        return table_of(best)
    tables = {name: table_of(name) for name in headers if name == best or is_alike(name)}
    table = _joined(tables) if len(tables) > 1 else tables[best]
    if not (others := [name for name in headers if name not in tables]):
        return table
    note = (
        f"Not read: the {'sheets' if len(others) > 1 else 'sheet'} {', '.join(others)}, with other columns than {best}."
    )
    return dataclasses.replace(table, notes=(*table.notes, note))


def _joined(sheets: dict[str, Table]) -> Table:
    """One table, with a column that names each row's sheet."""
    spelling: dict[str, str] = {}
    frames, lines, last = [], [], 0
    for name, table in sheets.items():
        names = {own: spelling.setdefault(own.casefold(), own) for own in table.frame.columns}
        frames.append(table.frame.rename(names).with_columns(**{} if "sheet" in spelling else {"sheet": pl.lit(name)}))
        lines.append(table.lines + last)
        last = lines[-1][-1]
    note = (
        f"Read the sheets {', '.join(sheets)} as one table, with row numbers that continue from one sheet to the "
        "next. If each sheet is a market or a product, give 'sheet' as the column that names it."
    )
    twins = frozenset().union(*(table.twins for table in sheets.values()))
    return Table(table.path, pl.concat(frames, how="diagonal"), pl.concat(lines), "", twins, (note,))


def _matches(row: Sequence[str], expected: set[str]) -> int:
    names = (plain_name(cell) for cell in row if not _NUMBER.fullmatch(cell))
    return sum(name.rstrip("0123456789") in expected or name in expected for name in names)


def _header_row(request: _Request, rows: list[list[str]]) -> int:
    """The first row with the most expected names, or else the first that is as full as the rows usually are."""
    path, expected = request.path, request.expected

    def is_comment(row: list[str]) -> bool:
        return bool(row) and row[0].startswith("#") and len(row[0]) > 1 and _matches(row, expected) < 2

    widths = [0 if is_comment(row) else sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(widths):
        raise InputError(f"{path} is empty, but a header and at least one row are needed. Add the data.")
    matches = []
    for row, width in zip(rows, widths, strict=True):
        matches.append(_matches(row, expected) if width else 0)
        if matches[-1] > 1:  # A header, which is refused before every row under it has been matched too.
            request.check_width(width)
    if max(matches):
        return matches.index(max(matches))
    filled = sorted(width for width in widths if width)
    return next(index for index, width in enumerate(widths) if width >= filled[len(filled) // 2])


def _named(request: _Request, body: pl.DataFrame, header: list[str], first_line: int, separator: str) -> Table:
    """Gives `body` its header. A column without a name is dropped if it is empty or only counts the rows."""
    request.check_width(sum(bool(name.strip()) for name in header))
    path, table = request.path, _tidy(request.path, body, first_line)
    names: dict[str, str] = {}
    first_named: dict[str, str] = {}
    twins: set[str] = set()
    for index, (column, name) in enumerate(zip(body.columns, (name.strip() for name in header), strict=True)):
        if name:
            if (twin := first_named.setdefault(name.casefold(), column)) == column:
                names[column] = name
            elif not table.frame[twin].equals(table.frame[column]):
                twins.add(names[twin])
        elif index and (filled := table.frame[column].is_not_null().arg_true()).len():
            raise InputError(
                f"{path}, row {table.lines[filled[0]]}: {table.frame[column][filled[0]]!r} is in column {index + 1}, "
                f"which has no name. Name that column, or put quotes round a cell that holds {separator or 'a'!r}."
            )
    renamed = [pl.col(column).alias(name) for column, name in names.items()]
    frame, lines = table.frame.select(renamed), table.lines
    # Exports that were joined together repeat their header, and one pasted from a chat has a fence.
    is_junk = frame.select(
        pl.all_horizontal(pl.nth(at).eq_missing(pl.lit(name)) for at, name in enumerate(frame.columns))
    ).to_series()
    is_junk |= frame.to_series().eq_missing("```")
    if frame.height > 1 and re.fullmatch(TOTAL, next((cell for cell in frame.row(-1) if cell), "")):
        warn(f"{path}, row {table.lines[-1]} looks like a row of totals, and is left out.")
        is_junk = is_junk.scatter(frame.height - 1, True)
    if is_junk.any():
        frame, lines = frame.filter(~is_junk), lines.filter(~is_junk)
    verbatim = body.select(renamed).with_row_index(LINE, first_line) if request.verbatim else None
    return Table(path, frame, lines, separator, frozenset(twins), verbatim=verbatim)


def _of_records(request: _Request, frame: pl.DataFrame) -> Table:
    """A Parquet or JSON file, whose columns have their names already."""
    request.check_width(frame.width)
    verbatim = frame.with_row_index(LINE, 1) if request.verbatim else None
    return dataclasses.replace(_tidy(request.path, frame, first_line=1), verbatim=verbatim)


def _tidy(path: Path, frame: pl.DataFrame, first_line: int) -> Table:
    texts = [name for name, dtype in frame.schema.items() if dtype in (pl.String, pl.Categorical, pl.Enum)]
    # A few columns at a time: all at once would double a long file in memory, and one by one is slow for a wide one.
    at_once = 1 + len(texts) // 16
    for start in range(0, len(texts), at_once):
        cells = cs.by_name(texts[start : start + at_once]).cast(pl.String)
        frame = frame.with_columns(cells.str.strip_chars(_BLANKS).replace("", None))
    lines = pl.int_range(first_line, first_line + frame.height, dtype=pl.UInt32, eager=True)
    is_filled = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series() if frame.width else lines < 0
    if not is_filled.any():
        raise InputError(f"{path} has no rows, but at least one is needed. Add the data.")
    return (
        Table(path, frame, lines) if is_filled.all() else Table(path, frame.filter(is_filled), lines.filter(is_filled))
    )
