"""Defines the options that describe markets and their environment, which the commands share."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from phantom_market.common.demand import MAX_PRODUCTS, MAX_SELLERS
from phantom_market.common.errors import InputError
from phantom_market.common.named import Named, load, references_in, require_named_again
from phantom_market.common.options import Option, Options, assignments, flag
from phantom_market.common.records import KERNELS
from phantom_market.common.rules import ListOf, count, table, text
from phantom_market.common.upgrade import part_curves, part_options
from phantom_market.market.fields import (
    DEFAULT_PRODUCTS,
    Parts,
    check_fields,
    known_fields,
    only_own,
    parts_in_use,
    unknown_field,
    without_own,
)
from phantom_market.market.parts import BUILT_IN
from phantom_market.market.parts.base import Curve, Field, Part
from phantom_market.market.parts.own import parts_rule, targets
from phantom_market.market.populations.classic import RANGE_RULES, Ranges
from phantom_market.market.populations.distribution import (
    POPULATION_RANGES,
    drawn_parts,
    own_ranges,
    owner_of,
    population_ranges,
    population_rule,
)
from phantom_market.market.populations.wide import WIDE_SETTINGS
from phantom_market.shop.behaviour import load_behaviour
from phantom_market.shop.settings import NO_FLOOR, SCORING_SETTINGS, SETTING_RULES, Settings, make_settings

FIELD_GROUP = "market fields (each pins that field in every market)"
RANGE_GROUP = "ranges of the population, as low,high"
_OF_A_MARKETPLACE = "sellers", "rivals"


def _field_options(fields: Mapping[str, Field]) -> dict[str, Option]:
    return {name: Option(field.rule, field.meaning, group=FIELD_GROUP) for name, field in fields.items()}


_POPULATION_RANGE_OPTIONS = {
    f"{name}_range": Option(rule, f"{owner_of(name)}: {meaning}", default, RANGE_GROUP)
    for name, (default, rule, meaning) in population_ranges(()).items()
}


def brought_by_parts(named: Iterable[Named]) -> dict[str, Option]:
    """The fields of a user's parts, and their ranges. Each takes the place of a built-in one of the same name."""
    parts = targets(named)
    fields = {name: field for name, field in known_fields(parts).items() if any(name in part.fields for part in parts)}
    ranges = own_ranges(parts)
    if classic := [name for name in ranges if name in RANGE_RULES]:
        raise InputError(
            f"A part of yours gives {classic[0]} a range, but --{classic[0]}_range is taken. Rename yours."
        )
    return _field_options(fields) | {
        f"{name}_range": Option(rule, meaning, default, RANGE_GROUP)
        for name, (default, rule, meaning) in ranges.items()
    }


def _rival_rule(name: str, raw: Any) -> str:
    """A policy's name or file, or a user's own policy."""
    is_ours = isinstance(raw, str | os.PathLike) and not references_in(raw)
    return text(name, raw) if is_ours else load(name, raw, "a policy")


SETTING_OPTIONS = {
    name: Option(rule, meaning, getattr(Settings, name), "environment", gives_way=name in _OF_A_MARKETPLACE)
    for name, (rule, meaning) in SETTING_RULES.items()
}
WORLD_OPTIONS: dict[str, Option] = {
    "n_products": Option(
        count(1, MAX_PRODUCTS), f"number of products in each market (default: {DEFAULT_PRODUCTS})", None, "markets"
    ),
    "population": Option(
        population_rule,
        "where markets are drawn from: classic, wide, dynamic, varied, moving, marketplace, or your own as module:name",
        "classic",
        "markets",
    ),
    "parts": Option(
        parts_rule, "your own market parts or demand curves, as module:name; or none", (), "markets", brought_by_parts
    ),
    "rivals": Option(
        ListOf(_rival_rule, may_be_empty=True),
        "fixed policies of the other sellers, or one for them all; without any, one policy runs every seller",
        None,
        "markets",
        gives_way=True,
    ),
    "behaviour": Option(
        text, "JSON file that says how visitors move through the shop, from `phantom fit behaviour`", None, "markets"
    ),
    "believed_behaviour": Option(
        text,
        "behaviour file that the shop uses to interpret sessions, if it differs from the true behaviour",
        None,
        "markets",
    ),
    **{
        name: Option(table, f"contents of the {file} file, written directly in a config file", None, "markets")
        for file, name in KERNELS.items()
    },
    **_field_options(known_fields()),
    **SETTING_OPTIONS,
    **{
        f"{name}_range": Option(rule, meaning, getattr(Ranges, name), RANGE_GROUP)
        for name, (rule, meaning) in RANGE_RULES.items()
    },
    **_POPULATION_RANGE_OPTIONS,
}
# The curves to choose from depend on the parts.
WORLD_OPTIONS["demand"] = dataclasses.replace(
    WORLD_OPTIONS["demand"], rule=lambda name, raw: text(name, raw).strip().lower()
)


def parts_of(options: Mapping[str, Any]) -> Parts:
    """The user's own parts, from checked options."""
    require_named_again(options, {}, "The run", ["parts"])
    return targets(options.get("parts") or ())


def world_of(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the checked `options` that describe the markets and their environment."""
    names = WORLD_OPTIONS | brought_by_parts(options.get("parts") or ())
    return {name: value for name, value in options.items() if name in names}


def without_former_parts(record: Mapping[str, Any], named: Iterable[Named], values: Any = None) -> dict[str, Any]:
    """A stored run's config, or other `values` by name, less those of its own parts that the parts now `named` lack.

    Otherwise the `stock` or the `logit` of a user's part would pass for the package's.
    """
    built_in = [*(name for part in BUILT_IN for name in part.fields), *_POPULATION_RANGE_OPTIONS, *_OF_A_MARKETPLACE]
    gone = part_options(record, built_in) - brought_by_parts(named).keys()
    values = values or record["config"]
    curves = part_curves(record, curve_names(BUILT_IN)) - set(curve_names(targets(named)))
    if not curves.isdisjoint(np.ravel(values.get("demand", ()))):
        gone.add("demand")
    return {name: value for name, value in values.items() if name not in gone}


def curve_names(parts: Parts) -> list[str]:
    return [part.name for part in parts if isinstance(part, Curve)]


def pins_of(options: Mapping[str, Any], parts: Parts) -> dict[str, Any]:
    known = known_fields(parts)
    if displaced := [name for name in known_fields() if name not in known and options.get(name) is not None]:
        raise InputError(
            f"{flag(displaced[0])} belongs to a built-in part that is switched off, because one of your parts has "
            "a name that it needs. Drop the flag, or rename your field, metric or curve."
        )
    return check_fields({name: options.get(name) for name in known}, flag, parts)


def population_settings(population: str, sellers: int = 1) -> dict[str, Any]:
    """The defaults that differ between populations."""
    is_wide = population in POPULATION_RANGES
    found = {name: value if is_wide else getattr(Settings, name) for name, value in WIDE_SETTINGS.items()}
    return found | {"margin_floor": NO_FLOOR} if sellers > 1 else found


def rivals_of(options: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(without_own(options, parts_of(options)).get("rivals") or ())


def sellers_of(options: Mapping[str, Any]) -> int:
    """From checked `options`. Unless it is given, there is one seller more than there are rivals."""
    rivals = len(rivals_of(options))
    sellers: int = without_own(options, parts_of(options)).get("sellers") or 1 + rivals
    if sellers > MAX_SELLERS:
        raise InputError(f"--rivals has {rivals} policies, but there are at most {MAX_SELLERS} sellers. Give fewer.")
    if rivals and (sellers == 1 or rivals not in (1, sellers - 1)):
        raise InputError(
            f"--sellers is {sellers}, but --rivals names {rivals}. Give one rival for all the other sellers or one for "
            "each, or leave --sellers out."
        )
    return sellers


def parts_called_for(options: Mapping[str, Any]) -> Parts:
    """The parts that the markets of these checked `options` have, but for those that only a file or a sampler sets."""
    given = {name: value for name, value in options.items() if value is not None}
    drawn = [name for part in drawn_parts(given.get("population", "classic")) for name in part.fields]
    return parts_in_use(parts_of(options), dict.fromkeys(drawn) | given)


def settings_from(options: Mapping[str, Any]) -> Settings:
    given = {name: options.get(name) for name in SETTING_RULES} | {"sellers": sellers_of(options)}
    return make_settings(given | {file: options.get(name) for file, name in KERNELS.items()}, flag)


def with_kernels(given: dict[str, Any]) -> dict[str, Any]:
    """Reads the behaviour files, so that a stored run does not depend on them."""
    unread = {name: given[file] for file, name in KERNELS.items() if file in given and name not in given}
    return given | {name: load_behaviour(path).to_dict() for name, path in unread.items()}


def without_kernels(options: Mapping[str, Any]) -> dict[str, Any]:
    """For a command line, where kernels have no flag."""
    return {name: value for name, value in options.items() if name not in KERNELS.values()}


def with_markets_in_memory(options: Mapping[str, Any]) -> dict[str, Any]:
    """Unchecked `options`. A `Market`, given as `markets` or as `population`, names its own parts."""
    options = dict(options)
    if hasattr(options.get("population"), "canonical") and options.get("markets") is None:
        options["markets"] = options.pop("population")
    own = list(only_own(part for part in getattr(options.get("markets"), "parts", ()) if isinstance(part, Part)))
    return options | {"parts": own} if own and options.get("parts") is None else options


def pinnable(options: Options) -> dict[str, Option]:
    """Those of `options` that an evaluation may set apart from the training."""
    return {name: option for name, option in options.items() if option.group == FIELD_GROUP or name in SCORING_SETTINGS}


def eval_with_rule(name: str, raw: Any, options: Options) -> dict[str, Any]:
    """Market fields and `SCORING_SETTINGS`, as a table or as `alpha=0.6,robust_radius=0`."""
    given, known = assignments(name, raw), pinnable({**WORLD_OPTIONS, **options})
    if unknown := [key for key in given if key not in known]:
        raise unknown_field(unknown[0], known)
    return {key: known[key].rule(f"{key} in {name}", value) for key, value in given.items() if value is not None}
