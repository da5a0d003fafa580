"""Reads markets files, which are JSON or a table with one market in each row."""

from __future__ import annotations

import dataclasses
import difflib
import functools
import hashlib
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from phantom_market.common.console import warn
from phantom_market.common.demand import MAX_MARKETS, MAX_PRODUCTS
from phantom_market.common.errors import InputError
from phantom_market.common.named import Named, require_named_again, shipped_objects
from phantom_market.common.reading import input_file, read_json
from phantom_market.common.rules import text
from phantom_market.common.writes import StrPath, to_json
from phantom_market.market.columns import Columns, rows_of, stack_fields
from phantom_market.market.fields import (
    DEFAULT_PRODUCTS,
    Parts,
    check_fields,
    complete_fields,
    count_products,
    fields_of,
    known_fields,
    product_lists,
    unknown_field,
)
from phantom_market.market.parts import built_in_beside

_NOTES = ("name", "products", "fit")
# What a run's config says in place of a path, for markets that were passed as a `Market`.
IN_MEMORY = "<memory>"


@dataclasses.dataclass(frozen=True)
class Entry:
    """One market as its file gives it. `n_products` is None if the entry leaves that open."""

    name: str
    place: str
    fields: dict[str, Any]
    n_products: int | None
    fit: dict[str, Any]


def markets_rule(name: str, raw: Any) -> str:
    """A word or a path, or a `Market`, which is then the target of `IN_MEMORY`."""
    if isinstance(raw, Named):
        return raw
    if isinstance(raw, str) and raw == IN_MEMORY and IN_MEMORY in shipped_objects:
        raw = shipped_objects[IN_MEMORY]
    if hasattr(raw, "canonical"):
        return Named(IN_MEMORY, raw)
    if not isinstance(raw, str | os.PathLike | int):
        raise InputError(
            f"{name} is of type {type(raw).__name__}, but it must be a name, a path or a Market. Give one."
        )
    return text(name, raw)


def read_markets(path: StrPath, parts: Parts = ()) -> list[Entry]:
    """The markets of a file, or of what `markets_rule` made of a `Market`."""
    if isinstance(path, Named):
        rows = [
            (f"The markets in memory, index {i}", {"name": i, **row}) for i, row in enumerate(market_rows(path.target))
        ]
    elif path == IN_MEMORY:
        raise InputError("The run's markets were in memory, and only its test markets are stored. Pass markets= again.")
    else:
        path = input_file(path, "markets file")
        with path.open("rb") as file:  # In any of our encodings, JSON has a bracket before any other ASCII.
            is_json = path.suffix.lower() == ".json" or re.match(rb"[\s\0\xef\xbb\xbf\xfe\xff]*[{\[]", file.read(200))
        rows = _json_rows(path, parts) if is_json else _table_rows(path, parts)
    if not 1 <= len(rows) <= MAX_MARKETS:
        raise InputError(
            f"{path} has {len(rows):,} markets, but it must have 1 to {MAX_MARKETS:,}. Add or remove some."
        )
    return [_entry(index, place, row, parts) for index, (place, row) in enumerate(rows)]


def market_rows(markets: Any) -> list[dict[str, Any]]:
    """The fields of each market in a `Market`, which may be one market or a population."""
    columns, fields = markets.columns(), fields_of(markets.parts)
    # As `replace` may have left them: a field without the axis of markets is the same in all.
    lengths = {len(column) for name, column in columns.items() if column.ndim > fields[name].is_list}
    if len(lengths) > 1 or any(column.ndim > 1 + fields[name].is_list for name, column in columns.items()):
        shapes = ", ".join(f"{name} {column.shape}" for name, column in columns.items())
        raise InputError(f"The markets' fields must be (n,) or (n, n_products), with one n, but are: {shapes}.")
    n = lengths.pop() if lengths else 1
    if markets.n_products == n > 1 and (
        flat := [name for name in fields if fields[name].per_product and columns[name].ndim == 1]
    ):
        raise InputError(
            f"{flat[0]} has {n} values, which could be one for each market or for each product. Make it ({n}, {n})."
        )
    return rows_of(
        {
            name: column if column.ndim > fields[name].is_list else np.broadcast_to(column, (n, *column.shape))
            for name, column in columns.items()
        }
    )


def fingerprint(entries: list[Entry]) -> str:
    """Tells whether two files hold the same markets, however each is written."""
    content = [(sorted(entry.fields.items()), entry.n_products, entry.fit) for entry in entries]
    return hashlib.sha256(to_json(content, None).encode()).hexdigest()[:16]


def products_of(entries: list[Entry], n_products: int | None = None) -> int:
    """The most products that any entry has; `n_products` serves where none says."""
    return max(entry.n_products or 0 for entry in entries) or n_products or DEFAULT_PRODUCTS


def as_columns(entries: list[Entry], pins: Mapping[str, Any], n_products: int, parts: Parts = ()) -> Columns:
    """Complete markets. One with fewer than `n_products` is filled up with products that nobody visits."""
    markets = []
    for entry in entries:
        try:
            fields = complete_fields(entry.fields | dict(pins), entry.n_products or n_products, parts)
        except InputError as error:
            raise InputError(f"{entry.place}: {error}") from None
        for name in product_lists(fields, parts):
            filler = 0.0 if name == "popularity" else fields[name][0]
            fields[name] += (filler,) * (n_products - len(fields[name]))
        markets.append(fields)
    return stack_fields(markets, parts)


def _entry(index: int, place: str, row: Any, parts: Parts) -> Entry:
    try:
        if not isinstance(row, dict):
            raise InputError(f'a market is {row!r}, but it must be a table of fields, like {{"alpha": 0.4}}.')
        row = {_field_name(key, parts): value for key, value in row.items()}
        name, products, fit, n_products = (row.pop(key, None) for key in (*_NOTES, "n_products"))
        place += f" ({name!r})" if name is not None else ""
        fields = check_fields(row, parts=parts)
        named = {"products": tuple(products)} if isinstance(products, list) else {}
        n_products = count_products(fields | named, n_products, parts)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    name = str(index + 1) if name is None else str(name)
    return Entry(name, place, fields, n_products, fit if isinstance(fit, dict) else {})


@functools.cache
def _names(parts: Parts) -> tuple[str, ...]:
    return (*known_fields(parts), "n_products", *_NOTES)


@functools.lru_cache(maxsize=4096)
def _field_name(key: str, parts: Parts) -> str:
    name, names = re.sub(r"[\s-]+", "_", key.strip().lower()), _names(parts)
    name = next((known for known in names if known.replace("_", "") == name), name)
    if name not in names:
        raise unknown_field(key, names)
    return name


def _json_rows(path: Path, parts: Parts) -> list[tuple[str, Any]]:
    data = read_json(path, "markets file")
    if isinstance(data, dict):
        require_named_again(data, {"parts": parts or None}, path, ["parts"])
        data = {key.lower(): value for key, value in data.items()}.get("markets")
    if not isinstance(data, list):
        raise InputError(f'{path} has no list of markets. Write it as {{"format": 1, "markets": [{{"alpha": 0.4}}]}}.')
    return [(f"{path}, market {index + 1}", row) for index, row in enumerate(data)]


def _table_rows(path: Path, parts: Parts) -> list[tuple[str, Any]]:
    from phantom_market.common.numbers import read_numbers
    from phantom_market.common.tables import MOST_COLUMNS, read_table

    fields = known_fields(parts)
    lists = [name for name, field in fields.items() if field.is_list]
    most_columns = MOST_COLUMNS + sum(fields[name].shape(MAX_PRODUCTS)[0] for name in lists)
    table = read_table(path, "markets file", _names(parts), most_columns=most_columns)
    rows: list[dict[str, Any]] = [{} for _ in range(table.frame.height)]
    for column in table.frame.columns:
        stem, number = re.fullmatch(r"(.*?)[\s_-]*(\d*)", column, re.DOTALL).groups()  # type: ignore[union-attr]
        if _is_remark(table.frame[column], stem or column, parts):
            warn(f"{path}, column {column} holds text and is not a field of a market, so it is ignored.")
            continue
        table.sole(column)
        try:
            name = _field_name(stem or column, parts)
            if number and (name not in (*lists, "products") or int(number) < 1):
                raise InputError(f"only {', '.join(lists)} are numbered, from 1. Rename it.")
        except InputError as error:
            raise InputError(f"{path}, column {column}: {error}") from None
        is_text = name in _NOTES or (name in fields and fields[name].words)
        cells = table.frame[column] if is_text else read_numbers(table, column, missing=()).tolist()
        for index, cell in enumerate(cells):
            if cell is None or (isinstance(cell, float) and math.isnan(cell)):
                continue
            if name in fields:
                fields[name].valid(table.place(index, column), cell)
            rows[index].setdefault(name, {})[int(number or 0)] = cell
    places = [f"{path}, row {line}" for line in table.lines]
    return [
        (place, {name: _gathered(place, name, cells) for name, cells in row.items()})
        for place, row in zip(places, rows, strict=True)
    ]


def _is_remark(cells: Any, name: str, parts: Parts) -> bool:
    """Whether a column has words, or nothing, under a name that is not a field's, even misspelt."""
    written, names = cells.drop_nulls().cast(str), set(_names(parts))
    has_words = bool(written.str.contains(r"\p{L}{2}").any())
    if has_words and not written.str.contains(r"^[\d\s.,+-]+$").any():
        # Words alone, such as a competitor's name, are not meant for the numbers of a built-in part.
        names -= {own for part in built_in_beside(parts) for own, field in part.fields.items() if not field.words}
    is_near = difflib.get_close_matches(re.sub(r"[\s-]+", "_", name.strip().lower()), names, cutoff=0.7)
    return not is_near and (written.is_empty() or has_words)


def _gathered(place: str, name: str, cells: dict[int, Any]) -> Any:
    """One field's value, from its plain column (0) or its numbered ones."""
    if 0 in cells:
        if len(cells) > 1:
            raise InputError(f"{place} fills both {name} and {name}_{max(cells)}, but may use one form. Clear one.")
        return cells[0]
    if gap := next((number for number in range(1, max(cells)) if number not in cells), None):
        raise InputError(f"{place}, column {name}_{gap} is blank, but {name}_{max(cells)} is not. Fill it in.")
    return [cells[number] for number in sorted(cells)]
