"""Reads and checks the business rules that prices must obey.

A user gives them as flags, or in a table that can also have rules for single products and categories.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.errors import InputError, suggest
from phantom_market.common.options import option, table_of
from phantom_market.common.reading import input_file, parse_toml
from phantom_market.common.rules import NOT_NEGATIVE, POSITIVE, ListOf, Number, Rule, shown, switch, table, text
from phantom_market.shop.pricing.limits import Limits


def _share(highest: float) -> Rule:
    def rule(name: str, raw: Any) -> float:
        if (value := NOT_NEGATIVE(name, raw)) > highest:
            raise InputError(
                f"{name} is {shown(raw)}, but it must be a share of at most {highest:g}. "
                f"Write {value / 100:g} for {value:g}%."
            )
        return float(value)

    return rule


def _ending(name: str, raw: Any) -> float:
    if (value := NOT_NEGATIVE(name, raw)) >= 1:
        raise InputError(
            f"{name} has {shown(raw)}, but an ending is what follows the whole number. Write it like 0.99."
        )
    return float(value)


_GROUP, _RATIO = "business rules", Number(0, 10, above=True)


@dataclasses.dataclass(frozen=True)
class RuleOptions:
    """The rules as flags. One that is None is left to the file of `rules`, and then to its default."""

    max_change: float | None = option(
        _share(1), "the largest price change allowed at one time, as a share of the price (default: 0.1)", None, _GROUP
    )
    min_change: float | None = option(
        _share(1), "the smallest price change worth making, as a share of the price (default: 0)", None, _GROUP
    )
    min_margin: float | None = option(_share(0.999), "the lowest margin allowed, as a share of the price", None, _GROUP)
    endings: tuple[float, ...] | None = option(
        ListOf(_ending, may_be_empty=True), "the endings that prices must have, such as 0.49,0.99", None, _GROUP
    )
    floor: float | None = option(POSITIVE, "the lowest price allowed (default: half of today's price)", None, _GROUP)
    ceiling: float | None = option(POSITIVE, "the highest price allowed (default: twice today's price)", None, _GROUP)
    below_cost: bool | None = option(switch, "allow prices below cost", None, _GROUP)
    only_markdowns: bool | None = option(switch, "allow price cuts only, and no rises", None, _GROUP)
    min_competitor_ratio: float | None = option(
        _RATIO, "the lowest price allowed, as a multiple of the competitor's price, such as 0.95", None, _GROUP
    )
    max_competitor_ratio: float | None = option(
        _RATIO, "the highest price allowed, as a multiple of the competitor's price, such as 1.1", None, _GROUP
    )
    chain: bool | None = option(switch, "give each product the same price in all markets", None, _GROUP)
    eta_ux: float | None = option(
        NOT_NEGATIVE, "the weight of the penalty on price changes that a policy assumes (default: 0)", None, _GROUP
    )
    rules: Any = option(
        lambda _, raw: raw,
        "a TOML file of business rules, which can also have rules for single products and categories",
        None,
        _GROUP,
    )


_NO_FLAGS = RuleOptions()
_DEFAULTS = {"max_change": 0.1, "min_change": 0.0, "endings": (), "below_cost": False, "chain": False, "eta_ux": 0.0}
_GENERAL = {name: flag.rule for name, flag in table_of(RuleOptions).items() if name != "rules"}
_OF_ALL = "chain", "eta_ux"
# Those that may differ from product to product.
_EACH = {name: rule for name, rule in _GENERAL.items() if name not in _OF_ALL}
_NAMED_ONLY: dict[str, Rule] = {
    "fixed": POSITIVE,
    "below": text,
    "ratio": Number(0, 100, above=True),
    "same_price": text,
}
_TABLES = {"products": "product", "categories": "category"}


@dataclasses.dataclass(frozen=True)
class RuleBook:
    """The rules. A product's own override its category's, and those override the `general` ones."""

    general: dict[str, Any]
    products: dict[str, dict[str, Any]]
    categories: dict[str, dict[str, Any]]

    def as_table(self) -> dict[str, Any]:
        """What `rule_book` would make this from."""
        given = {name: value for name, value in self.general.items() if value is not None}
        return given | {"products": self.products, "categories": self.categories}

    def limits(
        self, products: Sequence[str], categories: Sequence[str] | None, product: NDArray, market: NDArray
    ) -> Limits:
        """For rows that each have a `product` and a `market` (n,). `categories` has each of the `products`' own."""
        of_product = _matched(self.products, products, "product")
        if self.categories and categories is None:
            raise InputError(
                f"The rules name the category {next(iter(self.categories))!r}, but no categories are known. "
                "Name their column with --category, or give a Pricer categories=."
            )
        of_category = _matched(self.categories, categories or (), "category")
        each = [
            self.general | of_category.get(categories[j] if categories else "", {}) | of_product.get(name, {})
            for j, name in enumerate(products)
        ]
        columns = {
            name: np.array([np.nan if rules.get(name) is None else rules[name] for rules in each], float)[product]
            for name in (*_EACH, "fixed")
            if name != "endings"
        }
        endings = list(dict.fromkeys(rules["endings"] for rules in each))
        kind = np.array([endings.index(rules["endings"]) for rules in each])[product]
        labels = [rules.get("same_price", "").casefold() or j for j, rules in enumerate(each)]
        first = {label: j for j, label in enumerate(labels)}
        group = np.array([first[label] for label in labels])[product] + len(products) * market.astype(np.int64)
        return Limits(
            **columns,
            endings=[(np.array(sorted(found)), np.flatnonzero(kind == k)) for k, found in enumerate(endings) if found],
            ladder=_ladder(each, products, product, market),
            chain=product if self.general["chain"] else None,
        ).joining(np.unique(group, return_inverse=True)[1])


def rule_book(source: Any, flags: RuleOptions = _NO_FLAGS) -> RuleBook:
    """`source` is a table, a TOML file's path or None. `flags` override its general rules."""
    where = "the rules"
    if isinstance(source, str | os.PathLike):
        where = os.fspath(source)
        try:
            source = parse_toml(input_file(source, "rules file").read_text("utf-8-sig"), f"The rules file {where}")
        except UnicodeDecodeError as error:
            raise InputError(f"The rules file {where} is not text in UTF-8, as TOML must be. Save it so.") from error
    source = dict(table("rules", {} if source is None else source))
    own_rules = _EACH | _NAMED_ONLY
    named = {
        key: {
            str(name): _checked(rules, own_rules, f"{noun} {str(name)!r} in {where}")
            for name, rules in table(f"{key} in {where}", source.pop(key, {})).items()
        }
        for key, noun in _TABLES.items()
    }
    general = {name: _DEFAULTS.get(name) for name in _GENERAL} | _checked(source, _GENERAL, where, _TABLES)
    general |= {name: value for name in _GENERAL if (value := getattr(flags, name)) is not None}
    for place, rules in {
        "": general,
        **{f" for {name!r}": rules for key in named for name, rules in named[key].items()},
    }.items():
        for low, high in (
            ("floor", "ceiling"),
            ("min_change", "max_change"),
            ("min_competitor_ratio", "max_competitor_ratio"),
        ):
            if None not in (rules.get(low), rules.get(high)) and rules[low] > rules[high]:
                raise InputError(
                    f"{low}{place} is {rules[low]:g}, but it must not pass {high} ({rules[high]:g}). Change one."
                )
    return RuleBook(general, **named)


def _checked(given: Any, known: Mapping[str, Rule], where: str, tables: Any = ()) -> dict[str, Any]:
    checked = {}
    for key, raw in table(f"The rules of {where}", given).items():
        if (name := str(key).replace("-", "_").lower()) not in known:
            hint = suggest(name, [*known, *tables])
            if name in _NAMED_ONLY or name in _OF_ALL:
                hint = (
                    'Put it under [products."NAME"].' if tables else "It holds for all: put it above the first [table]."
                )
            raise InputError(f"{key!r} is not a rule of {where}. {hint}")
        if raw is not None:
            checked[name] = known[name](f"{name} of {where}", raw)
    if "ratio" in checked and "below" not in checked:
        raise InputError(f'The rules of {where} have a ratio, but no product to stay below. Add below = "NAME".')
    return checked


def _spelt(name: str, known: Mapping[str, str], noun: str) -> str:
    """`name` as the shop spells it. `known` is by letter case aside."""
    if (found := known.get(" ".join(name.split()).casefold())) is None:
        hint = suggest(name, known.values())
        hint = hint if len(hint) < 300 else f"Write it as the sales do, such as {next(iter(known.values()))!r}."
        raise InputError(f"The rules name the {noun} {name!r}, but there is no such {noun}. {hint}")
    return found


def _matched(named: Mapping[str, dict[str, Any]], names: Sequence[str], noun: str) -> dict[str, dict[str, Any]]:
    known, exact = {name.casefold(): name for name in names}, set(names)
    merged: dict[str, dict[str, Any]] = {}
    for spelling, rules in named.items():
        own = merged.setdefault(name := spelling if spelling in exact else _spelt(spelling, known, noun), {})
        if clash := next((rule for rule, value in rules.items() if own.get(rule, value) != value), None):
            raise InputError(
                f"The rules name the {noun} {name!r} in two spellings, with a {clash} of {shown(own[clash])} and of "
                f"{shown(rules[clash])}, but it can have only one. Keep one of them."
            )
        own |= rules
    return merged


def _ladder(
    each: list[dict[str, Any]], products: Sequence[str], product: NDArray, market: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Pairs of rows in one market: the lower, the upper, and the most that the first may be of the second."""
    known, index = {name.casefold(): name for name in products}, {name: j for j, name in enumerate(products)}
    above = {j: index[_spelt(rules["below"], known, "product")] for j, rules in enumerate(each) if "below" in rules}
    # A category that is kept below one of its own products leaves that one free.
    above = {j: upper for j, upper in above.items() if j != upper}
    for first in above:
        path = [first]
        while path[-1] in above and len(path) <= len(above):
            if (path := [*path, above[path[-1]]])[-1] == first:
                circle = " below ".join(repr(products[j]) for j in path)
                raise InputError(f"The rules keep {circle}, which goes in a circle. Drop one of them.")
    rows = {key: row for row, key in enumerate(zip(market.tolist(), product.tolist(), strict=True))} if above else {}
    pairs = [
        (row, rows[m, above[j]], each[j].get("ratio", 1.0))
        for (m, j), row in rows.items()
        if j in above and (m, above[j]) in rows
    ]
    lower, upper, ratio = np.array(pairs, float).reshape(-1, 3).T
    return lower.astype(int), upper.astype(int), ratio
