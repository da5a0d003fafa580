"""Loads a user's own parts, and checks them as far as is possible before they run."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterable, Mapping
from typing import Any

from phantom_market.common.errors import InputError
from phantom_market.common.named import Named, instance_of
from phantom_market.common.rules import Choice, ListOf, Number, shown
from phantom_market.market.parts.base import Curve, Field, Part, Parts, overrides
from phantom_market.market.parts.core import BUYER_METRICS, DEFAULT_CURVE, EVALUATION_FIGURES, FIELDS, METRICS
from phantom_market.shop.layout import LAYOUTS

_EXPECTED = "a subclass of phantom_market.Part or Curve"
_HOOKS = [name for name in (*vars(Part), *vars(Curve)) if name[0] != "_"]
# What a market or a markets file has already, beside its fields.
_RESERVED = ("demand", "name", "products", "fit", "n_products", "parts", "replace", "tree_replace", "canonical", "take")
_METRICS = (*METRICS, *BUYER_METRICS, *EVALUATION_FIGURES)
_FEATURES = tuple(name for layout in LAYOUTS.values() for name in layout.product_features)


def parts_rule(name: str, raw: Any) -> tuple[Named, ...]:
    """Classes, instances or `module:name`, one or several; or `none`."""
    if isinstance(raw, str) and raw.strip().lower() == "none":
        return ()
    named = ListOf(_part, distinct=True, may_be_empty=True)(name, raw)
    owners = dict.fromkeys([*FIELDS, *_RESERVED], "the market")
    for part in named:
        for field in part.target.fields:
            if owners.setdefault(field, part) != part:
                raise InputError(f"{part} has the field {field}, but so has {owners[field]}. Rename one of them.")
    for kind, taken in (("metric", _METRICS), ("feature", _FEATURES)):
        names = [*taken, *(name for part in targets(named) for name in getattr(part, f"{kind}_names"))]
        if twice := [name for name in names[len(taken) :] if names.count(name) > 1]:
            raise InputError(f"Two {kind}s are named {twice[0]!r}, but each needs a name of its own. Rename yours.")
    curves = [part.name for part in (DEFAULT_CURVE, *targets(named)) if isinstance(part, Curve)]
    if twice := [curve for curve in curves if curves.count(curve) > 1]:
        raise InputError(f"Two curves are named {twice[0]!r}, but demand must tell them apart. Rename yours.")
    return named


def targets(named: Iterable[Any]) -> Parts:
    return tuple(part.target for part in named)


def own_parts(raw: Any) -> Parts:
    """The argument `parts=` of a Python call."""
    return () if raw is None else targets(parts_rule("parts", raw))


def _part(label: str, raw: Any) -> Named:
    named = instance_of(Part, label, raw, _EXPECTED)
    if type(named.target).__hash__ is None:
        raise InputError(
            f"The part {named} cannot be hashed, but jit needs that. Use @dataclass(frozen=True), or fields."
        )
    # A copy, because compiled code is found by the part's value, and its owner may yet change that.
    part = copy.deepcopy(named.target) if vars(named.target) else named.target
    named = Named(named, part)
    if not isinstance(part.fields, Mapping):
        raise InputError(f"The fields of {named} are {shown(part.fields)}, but must be a dict of Fields, by name.")
    for name, field in part.fields.items():
        _check_field(named, name, field)
    _check_declarations(named, part)
    if isinstance(part, Curve):
        name = getattr(part, "name", None)
        if not isinstance(name, str) or not re.fullmatch(r"[a-z]\w*", name.lower()) or name != name.lower():
            raise InputError(
                f'The curve {named} needs a name of one word in lower case. Add one, as in name = "logit".'
            )
        if type(part).people is Curve.people:
            raise InputError(f"The curve {named} does not define demand. Define people(self, market, prices).")
    elif not any(overrides(part, hook) for hook in _HOOKS if callable(getattr(Part, hook, None))):
        hooks = ", ".join(hook for hook in _HOOKS if callable(getattr(Part, hook, None)))
        raise InputError(f"The part {named} would do nothing. Define at least one of: {hooks}.")
    return named


def _check_declarations(named: Named, part: Part) -> None:
    if part.depends_on_prices and part.is_exogenous:
        raise InputError(f"The part {named} sets depends_on_prices and is_exogenous, but only one can hold. Drop one.")
    for attribute in ("metric_names", "feature_names"):
        names = getattr(part, attribute)
        if not isinstance(names, tuple | list) or not all(re.fullmatch(r"[a-z]\w*", str(name)) for name in names):
            raise InputError(
                f'The {attribute} of {named} are {shown(names)}, but must be words in a tuple. Write them as ("left",).'
            )
    if overrides(part, "shown_features") and not part.feature_names:
        raise InputError(f"The part {named} has shown_features, but no policy would see them. Set feature_names.")


def _check_field(part: Named, name: Any, field: Any) -> None:
    where = f"{name} of {part}"
    if not (isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9_]*", name) and not name[-1].isdigit()):
        raise InputError(
            f"The field {where} must be in lower case and end in no digit, because a final digit is read as a "
            "product's number. Rename it."
        )
    if not (isinstance(field, Field) and isinstance(field.valid, Number | Choice)):
        raise InputError(
            f'The field {where} is {shown(field)}, but it must be like Field(0.5, Number(0, 1), "meaning").'
        )
    if field.words and (field.per_product or field.range):
        raise InputError(f"The field {where} is a word, so it can have no range and is not per product. Drop that.")
    if not field.follows:
        field.valid(f"The default of {where}", field.default)
    elif (source := FIELDS.get(field.follows)) is None or source.per_product > field.per_product:
        raise InputError(
            f"The default of {where} is {field.default!r}, but it must be a number or the name of a field with "
            "the same shape."
        )
    if field.range is not None:
        field.range_rule(f"The range of {where}", field.range)
