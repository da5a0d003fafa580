"""`load_markets` reads a markets file as a `Market`, and `save_markets` writes a `Market` as such a file."""

from __future__ import annotations

import csv
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from phantom_market.common.errors import InputError
from phantom_market.common.rules import shown
from phantom_market.common.upgrade import FORMAT
from phantom_market.common.writes import StrPath, output_file, replacing, write_json
from phantom_market.market.fields import count_products, only_own
from phantom_market.market.files.reading import as_columns, markets_rule, products_of, read_markets
from phantom_market.market.parts.own import own_parts, parts_rule

if TYPE_CHECKING:
    from phantom_market.market.params import Market


def load_markets(path: StrPath, *, n_products: int | None = None, parts: Any = None) -> Market:
    """The markets of a file, in its order, as a `Market` with a leading axis. Name the `parts` that they have.

    `n_products` serves where the file leaves that open. Names and fits' notes are not part of a `Market`.
    """
    parts = own_parts(parts)
    entries = read_markets(path, parts)
    found = products_of(entries, count_products({}, n_products))
    if n_products not in (None, found):
        raise InputError(f"n_products is {n_products}, but {path} has {found}. Leave it out.")
    columns = as_columns(entries, {}, found, parts)

    from phantom_market.market.params import as_market

    return as_market(columns, parts)


def save_markets(markets: Market, path: StrPath, overwrite: bool = False) -> Path:
    """Writes one market or a population as a `.json` or `.csv` markets file, and returns its path."""
    if not hasattr(markets, "canonical"):
        raise InputError(f"markets is {shown(markets)}, but it must be a Market. Call save_markets(markets, path).")
    if Path(path).suffix.lower() not in (".json", ".csv"):
        raise InputError(f"The path is {path}, but a markets file is written as .json or .csv. Use one of those.")
    path, parts = output_file(path, overwrite), only_own(markets.parts)
    entries = read_markets(markets_rule("markets", markets), parts)
    as_columns(entries, {}, products_of(entries), parts)  # What could not be read again is not written.
    rows = [{name: _shortest(value) for name, value in entry.fields.items()} for entry in entries]
    if path.suffix.lower() == ".json":
        named = {"parts": parts_rule("parts", parts)} if parts else {}
        write_json(path, {"format": FORMAT, **named, "markets": rows})
        return path
    cells = [dict(cell for field in row.items() for cell in _cells(*field)) for row in rows]
    with replacing(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in cells for name in row)), lineterminator="\n")
        writer.writeheader()
        writer.writerows(cells)
    return path


def _shortest(value: Any) -> Any:
    """With the fewest digits that give the same float32."""
    if isinstance(value, tuple):
        return [_shortest(item) for item in value]
    return float(str(np.float32(value))) if isinstance(value, float) else value


def _cells(name: str, value: Any) -> list[tuple[str, Any]]:
    return [(f"{name}_{i}", item) for i, item in enumerate(value, 1)] if isinstance(value, list) else [(name, value)]
