"""Holds many markets as one NumPy array for each field, without JAX.

That is the form in which markets are drawn, read and stored.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from phantom_market.market.fields import Parts, complete_fields, fields_of, known_fields, parts_in_use
from phantom_market.market.parts.base import Curve

# Each field of n markets: float32 (n,), or (n, P) for a per-product field, or text (n,) for a word.
Columns = dict[str, Any]


def stack_fields(markets: Sequence[Mapping[str, Any]], parts: Parts = ()) -> Columns:
    """Columns from complete markets that have the same number of products."""
    names = dict.fromkeys(name for market in markets for name in market)
    n_products = len(markets[0]["price_low"])
    # Where only some of the markets have a part, the others get its defaults.
    in_use = parts_in_use(parts, names | {"demand": [market.get("demand", "") for market in markets]})
    fields = fields_of(in_use)

    def value(market: Mapping[str, Any], name: str) -> Any:
        field = fields[name]
        found = market.get(name, market[field.follows] if field.follows else field.default)
        return field.filled(found, n_products)

    return {
        name: np.array([value(market, name) for market in markets], str if field.words else np.float32)
        for name, field in fields.items()
    }


def rows_of(columns: Columns) -> list[dict[str, Any]]:
    """Each market's fields, as plain Python values."""
    lists = [np.asarray(column).tolist() for column in columns.values()]
    return [dict(zip(columns, values, strict=True)) for values in zip(*lists, strict=True)]


def with_pins(columns: Columns, pins: Mapping[str, Any], parts: Parts = ()) -> Columns:
    """Stored `columns`, pinned, with exactly the fields that a market with `parts` has today."""
    known = known_fields(parts)
    kept = {name: column for name, column in columns.items() if name in known and name not in pins}
    if "demand" in kept and not set(kept["demand"]) <= set(known["demand"].words):
        del kept["demand"]
    n_products = columns["price_low"].shape[1]
    # Stored columns hold their defaults too. Where a built-in part's was another field's value, it follows that field's
    # pin. A demand curve stays as it was stored.
    in_use = parts_in_use(parts, columns)
    stored = fields_of(in_use)
    following = {
        name: stored[name].follows
        for part in in_use
        if part not in parts and not isinstance(part, Curve)
        for name in part.fields
        if name in kept and stored[name].follows in pins
    }
    rows = rows_of(kept)
    for name, source in following.items():
        del kept[name]
        for index in np.flatnonzero((columns[name] == columns[str(source)]).all(axis=1)):
            del rows[index][name]
    return stack_fields([complete_fields(row | dict(pins), n_products, parts) for row in rows], parts) | kept
