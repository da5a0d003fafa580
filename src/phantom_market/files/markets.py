"""Markets files: JSON, or a table with one market in each row."""

from __future__ import annotations

import dataclasses
import hashlib
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phantom_market.errors import InputError, suggest
from phantom_market.files.io import StrPath, decode, input_file, read_json, to_json
from phantom_market.market.fields import (
    DEFAULT_PRODUCTS,
    FIELDS,
    MAX_MARKETS,
    PER_PRODUCT,
    check_fields,
    complete_fields,
    count_products,
)
from phantom_market.populations import Columns, stack_fields

_NOTES = ("name", "products", "fit")
_KNOWN = (*FIELDS, "n_products", *_NOTES)


@dataclasses.dataclass(frozen=True)
class Entry:
    """One market as its file gives it. `n_products` is None if the entry leaves that open."""

    name: str
    place: str
    fields: dict[str, Any]
    n_products: int | None
    fit: dict[str, Any]


def read_markets(path: StrPath) -> list[Entry]:
    path = input_file(path, "markets file")
    with path.open("rb") as file:
        is_json = path.suffix.lower() == ".json" or decode(file.read(200)).lstrip()[:1] in ("{", "[")
    rows = _json_rows(path) if is_json else _table_rows(path)
    if not 1 <= len(rows) <= MAX_MARKETS:
        raise InputError(
            f"{path} has {len(rows):,} markets, but it must have 1 to {MAX_MARKETS:,}. Add or remove some."
        )
    return [_entry(index, place, row) for index, (place, row) in enumerate(rows)]


def fingerprint(entries: list[Entry]) -> str:
    """Tells whether two files hold the same markets, however each is written."""
    content = [(sorted(entry.fields.items()), entry.n_products, entry.fit) for entry in entries]
    return hashlib.sha256(to_json(content, None).encode()).hexdigest()[:16]


def products_of(entries: list[Entry], n_products: int | None = None) -> int:
    """The most products that any entry has; `n_products` serves where none says."""
    return max(entry.n_products or 0 for entry in entries) or n_products or DEFAULT_PRODUCTS


def as_columns(entries: list[Entry], pins: Mapping[str, Any], n_products: int) -> Columns:
    """Complete markets. One with fewer than `n_products` is filled up with products that nobody visits."""
    markets = []
    for entry in entries:
        try:
            fields = complete_fields(entry.fields | dict(pins), entry.n_products or n_products)
        except InputError as error:
            raise InputError(f"{entry.place}: {error}") from None
        for name in PER_PRODUCT:
            filler = 0.0 if name == "popularity" else fields[name][0]
            fields[name] += (filler,) * (n_products - len(fields[name]))
        markets.append(fields)
    return stack_fields(markets)


def _entry(index: int, place: str, row: Any) -> Entry:
    try:
        if not isinstance(row, dict):
            raise InputError(f'a market is {row!r}, but it must be a table of fields, like {{"alpha": 0.4}}.')
        row = {_field_name(key): value for key, value in row.items()}
        name, products, fit, n_products = (row.pop(key, None) for key in (*_NOTES, "n_products"))
        place += f" ({name!r})" if name is not None else ""
        fields = check_fields(row)
        named = {"products": tuple(products)} if isinstance(products, list) else {}
        n_products = count_products(fields | named, n_products)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    name = str(index + 1) if name is None else str(name)
    return Entry(name, place, fields, n_products, fit if isinstance(fit, dict) else {})


def _field_name(key: str) -> str:
    name = re.sub(r"[\s-]+", "_", key.strip().lower())
    name = next((known for known in _KNOWN if known.replace("_", "") == name), name)
    if name not in _KNOWN:
        raise InputError(f"{key!r} is not a field of a market. {suggest(name, _KNOWN)}")
    return name


def _json_rows(path: Path) -> list[tuple[str, Any]]:
    data = read_json(path, "markets file")
    if isinstance(data, dict):
        data = {key.lower(): value for key, value in data.items()}.get("markets")
    if not isinstance(data, list):
        raise InputError(f'{path} has no list of markets. Write it as {{"format": 1, "markets": [{{"alpha": 0.4}}]}}.')
    return [(f"{path}, market {index + 1}", row) for index, row in enumerate(data)]


def _table_rows(path: Path) -> list[tuple[str, Any]]:
    from phantom_market.files.numbers import read_numbers
    from phantom_market.files.tables import read_table

    table = read_table(path, "markets file", _KNOWN)
    rows: list[dict[str, Any]] = [{} for _ in range(table.frame.height)]
    for column in table.frame.columns:
        stem, number = re.fullmatch(r"(.*?)[\s_-]*(\d*)", column, re.DOTALL).groups()  # type: ignore[union-attr]
        try:
            name = _field_name(stem or column)
            if number and (name not in (*PER_PRODUCT, "products") or int(number) < 1):
                raise InputError(f"only {', '.join(PER_PRODUCT)} are numbered by product, from 1. Rename it.")
        except InputError as error:
            raise InputError(f"{path}, column {column}: {error}") from None
        cells = table.frame[column] if name in _NOTES else read_numbers(table, column, missing=()).tolist()
        for index, cell in enumerate(cells):
            if cell is None or (isinstance(cell, float) and math.isnan(cell)):
                continue
            if name in FIELDS:
                FIELDS[name].number(table.place(index, column), cell)
            rows[index].setdefault(name, {})[int(number or 0)] = cell
    places = [f"{path}, row {line}" for line in table.lines]
    return [
        (place, {name: _gathered(place, name, cells) for name, cells in row.items()})
        for place, row in zip(places, rows, strict=True)
    ]


def _gathered(place: str, name: str, cells: dict[int, Any]) -> Any:
    """One field's value, from its plain column (0) or its numbered ones."""
    if 0 in cells:
        if len(cells) > 1:
            raise InputError(f"{place} fills both {name} and {name}_{max(cells)}, but may use one form. Clear one.")
        return cells[0]
    if gap := next((number for number in range(1, max(cells)) if number not in cells), None):
        raise InputError(f"{place}, column {name}_{gap} is blank, but {name}_{max(cells)} is not. Fill it in.")
    return [cells[number] for number in sorted(cells)]
