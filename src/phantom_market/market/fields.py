"""Works out which fields a market has, and checks and completes them, as plain Python values.

The argument `parts` usually means only the parts that a user has written. A built-in part is added to a market
when one of its fields is given.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from phantom_market.common.demand import MAX_PRODUCTS
from phantom_market.common.errors import InputError, suggest
from phantom_market.common.named import blaming
from phantom_market.common.rules import choice, count
from phantom_market.market.parts import BUILT_IN, built_in_beside
from phantom_market.market.parts.base import Curve, Field, Part, Parts, overrides
from phantom_market.market.parts.core import DEFAULT_CURVE, FIELDS, curves_of

DEFAULT_PRODUCTS = 10


def only_own(parts: Iterable[Part]) -> Parts:
    """Those of a market's `parts` that are a user's."""
    return tuple(part for part in parts if part not in BUILT_IN)


def without_own(values: Mapping[str, Any], parts: Parts) -> dict[str, Any]:
    """`values`, by field, less those of the user's `parts`. Each name that is left has its built-in meaning."""
    theirs = {name for part in only_own(parts) for name in part.fields}
    return {name: value for name, value in values.items() if name not in theirs}


@functools.cache
def fields_of(parts: Parts) -> dict[str, Field]:
    """The fields of a market with exactly these parts. With a second curve, `demand` is one."""
    fields = FIELDS | {name: field for part in parts for name, field in part.fields.items()}
    if "reference_price" not in without_own(fields, parts):  # It would have been the valuation.
        following = {name: field for name, field in fields.items() if field.follows == "reference_price"}
        fields |= {name: field._replace(default="valuation") for name, field in following.items()}
    return fields | {"demand": _demand(parts)} if len(curves_of(parts)) > 1 else fields


@functools.cache
def known_fields(parts: Parts = ()) -> dict[str, Field]:
    """Every field that may be given."""
    return fields_of((*built_in_beside(parts), *parts))


def _demand(parts: Parts) -> Field:
    curves = curves_of(parts)
    default = next(iter(curves_of(only_own(parts))[1:]), DEFAULT_CURVE)
    return Field(default.name, choice(*(curve.name for curve in curves)), "shape of the demand curve")


def parts_in_use(parts: Parts, given: Mapping[str, Any]) -> Parts:
    """`parts`, after those of the package that `given`, some fields or columns, calls for."""

    def is_called_for(part: Part) -> bool:
        is_chosen = isinstance(part, Curve) and np.any(np.asarray(given.get("demand", "")) == part.name)
        return bool(is_chosen or any(name in given for name in part.fields))

    return (*filter(is_called_for, built_in_beside(parts)), *parts)


def check_fields(given: Mapping[str, Any], label: Callable[[str], str] = str, parts: Parts = ()) -> dict[str, Any]:
    """The given fields, each checked alone. `None` counts as not given."""
    checked, known = {}, known_fields(parts)
    for name, raw in given.items():
        if name not in known:
            raise unknown_field(name, known)
        if raw is not None:
            checked[name] = known[name].rule(label(name), raw)
    return checked


def unknown_field(name: Any, known: Iterable[str]) -> InputError:
    hint = suggest(str(name), known)
    own = "" if hint.startswith("Did") else " If a part of your own has it, name that with --parts."
    return InputError(f"{name!r} is not a field of a market. {hint}{own}")


def product_lists(fields: Mapping[str, Any], parts: Parts = ()) -> dict[str, tuple[Any, ...]]:
    """Those of the checked `fields` that list a value for each product."""
    by_seller = [name for name, field in known_fields(parts).items() if field.per_seller]
    return {name: value for name, value in fields.items() if isinstance(value, tuple) and name not in by_seller}


def count_products(fields: Mapping[str, Any], n_products: Any = None, parts: Parts = ()) -> int | None:
    """The number of products that `n_products` and the lists in `fields` agree on, if they set one."""
    lengths = {name: len(value) for name, value in product_lists(fields, parts).items()}
    if n_products is not None:
        lengths["n_products"] = n_products
    lengths = {name: count(1, MAX_PRODUCTS)(_length_of(name), n) for name, n in lengths.items()}
    if len(set(lengths.values())) > 1:
        found = " and ".join(f"{_length_of(name)} is {n}" for name, n in lengths.items())
        raise InputError(f"{found}, but they must agree. Give one value for each product, or one number for all.")
    return next(iter(lengths.values()), None)


def _length_of(name: str) -> str:
    return name if name == "n_products" else f"the length of {name}"


def complete_fields(given: Mapping[str, Any], n_products: Any = None, parts: Parts = ()) -> dict[str, Any]:
    """Every field of one valid market: a float, a word, or a tuple of P floats for a per-product field."""
    checked = check_fields(given, parts=parts)
    n = count_products(checked, n_products, parts) or DEFAULT_PRODUCTS
    fields: dict[str, Any] = {}
    for name, field in fields_of(parts_in_use(parts, checked)).items():
        value = checked.get(name, fields[field.follows] if field.follows else field.default)
        fields[name] = field.filled(value, n)
    for name in ("price_low", "unit_cost"):
        for product, (value, high) in enumerate(zip(fields[name], fields["price_high"], strict=True)):
            if not is_below(value, high):
                where = f" for product {product + 1}" if len({*fields[name], *fields["price_high"]}) > 2 else ""
                raise InputError(
                    f"{name} is {value:g}{where}, but it must be below price_high ({high:g}). "
                    f"Lower {name} or raise price_high."
                )
    check_together(fields, parts)
    total = total_popularity(fields["popularity"])
    if abs(total - 1) > 2e-7:  # Left alone within float32's rounding, so that a market survives a trip through a file.
        fields["popularity"] = tuple(share / total for share in fields["popularity"])
    return fields


def check_together(fields: Mapping[str, Any], parts: Parts) -> None:
    """The parts' own rules, for the complete fields of one market or the columns of many."""
    if checking := [part for part in parts_in_use(parts, fields) if overrides(part, "check")]:
        arrays = {name: np.asarray(value) for name, value in fields.items()}
        ours = without_own(arrays, parts)
        for part in checking:
            with blaming(f"{type(part).__name__}.check", "It must raise InputError, or return."):
                part.check(arrays if part in parts else ours)


def is_below(value: float, high: float) -> bool:
    """Whether `value` is still below `high` once both are float32."""
    return value < high * (1 - 1e-6)


def total_popularity(popularity: tuple[float, ...]) -> float:
    if not any(popularity):
        raise InputError("popularity is 0 for every product, but some product must be visited. Raise one above 0.")
    return sum(popularity)
