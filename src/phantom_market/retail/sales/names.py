"""Gives each market, product and category one name, however the file spells it."""

from __future__ import annotations

import re
import unicodedata
from typing import Any

import polars as pl

from phantom_market.common.console import some_of
from phantom_market.common.errors import InputError

# A large web shop has a few hundred thousand.
MOST_PRODUCTS = 1_000_000
NO_NAME = "(none)"


def check_products(path: object, count: int, noun: str) -> None:
    if count > MOST_PRODUCTS:
        raise InputError(
            f"{path} has {count:,} {noun}, but the limit is {MOST_PRODUCTS:,} products, counting each once in each "
            "market. Split the file by store or by category, and check that --product does not name an order's id."
        )


def natural_key(name: str) -> tuple[Any, ...]:
    """Sorts numbers as numbers: 2 before 10, and item2 before item10."""
    if re.fullmatch(r"-?\d+(\.\d+)?", name):
        return 0, float(name), name
    return 1, [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,30})", name.casefold()))], name


def tidy(name: str) -> str:
    """One name however its accents and spaces are stored, and 12 for the 12.0 that a spreadsheet makes of it."""
    name = " ".join(unicodedata.normalize("NFC", re.sub("[\u200b\ufeff]", "", name)).split())
    return re.sub(r'^(\d+)[.,]0$|^="(.*)"$', r"\1\2", name)


def spelling_key(name: str) -> str:
    """The same for all spellings of one name."""
    return unicodedata.normalize("NFKC", tidy(name)).casefold().removesuffix(".")


def numbered(cells: pl.Series, role: str, notes: list[str]) -> tuple[pl.Series, list[str]]:
    """Each cell's index into the names, and the names, in order. Of several spellings, the commonest stands for all."""
    counts = cells.alias("name").drop_nulls().value_counts().sort("count", "name", descending=[True, False])
    spellings: dict[str, list[str]] = {}
    for cell in counts["name"]:
        spellings.setdefault(spelling_key(cell), []).append(cell)
    groups = sorted(spellings.values(), key=lambda group: natural_key(tidy(group[0])))
    if merged := [" and ".join(map(repr, group[:3])) for group in groups if len(group) > 1]:
        notes.append(f"Merged spellings of one {role}: {some_of(merged)}.")
    indices = {cell: index for index, group in enumerate(groups) for cell in group}
    return cells.replace_strict(indices, default=None, return_dtype=pl.Int32), [tidy(group[0]) for group in groups]
