"""Builds a run's three sets of markets, called splits: training, validation and held-out.

A policy learns in the first, its settings are chosen on the second, and its score is reported on the third.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from phantom_market.common.errors import InputError
from phantom_market.common.named import is_reference
from phantom_market.common.options import flag
from phantom_market.lab.options.config import Config
from phantom_market.lab.options.world import pins_of
from phantom_market.market.columns import Columns, stack_fields
from phantom_market.market.declarations import is_planned
from phantom_market.market.fields import Parts, complete_fields, without_own
from phantom_market.market.files.reading import Entry, as_columns, products_of
from phantom_market.market.parts.sellers import SELLER_LISTS, Sellers, check_seller_lists
from phantom_market.market.populations.distribution import POPULATION_RANGES, Distribution
from phantom_market.market.populations.named import named_fields
from phantom_market.market.populations.streams import TEST_MARKETS, Streams
from phantom_market.market.runtime.compiling import prepare_jax
from phantom_market.shop.settings import SCORING_SETTINGS, Settings

if TYPE_CHECKING:
    from phantom_market.market.populations.solved import MarketSet

_WORDS = {"train": "training", "validation": "validation", "heldout": "held-out"}
_FEWEST_TO_SPLIT = 5
_JITTERED_MARKETS = 1000
_PLANNED_EPISODES = 32
# The standard error of a log valuation, cv or elasticity, where a file has no fit to take it from.
_ASSUMED_ERROR = 0.1


class Split(NamedTuple):
    """`label` says plainly what these markets are. `history` (n, P, Q): quantiles of a fitted shop's prices."""

    columns: Columns
    label: str
    names: list[str] | None = None
    history: np.ndarray | None = None
    is_fitted: bool = False

    def first(self, n: int) -> Split:
        columns = {name: column[:n] for name, column in self.columns.items()}
        history = None if self.history is None else self.history[:n]
        return self._replace(columns=columns, names=self.names and self.names[:n], history=history)

    def solved(self, settings: Settings, parts: Parts) -> MarketSet:
        prepare_jax()
        from phantom_market.market.params import on_host
        from phantom_market.market.populations.solved import solve_to_score

        label = self.label
        if parts:
            label += f" with {' and '.join(type(part).__name__ for part in parts)}"
        return solve_to_score(settings, on_host(self.columns, parts), label, self.names, self.is_fitted)


def scoring_conditions(config: Config) -> tuple[Mapping[str, Any], Settings]:
    """The pins and the settings of the validation and held-out markets."""
    if config.eval_with is None:
        return config.pins, config.settings
    settings = {name: value for name, value in config.eval_with.items() if name in SCORING_SETTINGS}
    return pins_of(config.eval_with, config.own_parts), dataclasses.replace(config.settings, **settings)


def repeats_for(n_markets: int, parts: Parts = (), like: int = TEST_MARKETS) -> int:
    """Few markets get this many times the episodes, so that their score is as steady as that of `like` markets.

    Where each episode must be planned, they get fewer.
    """
    return max(1, (_PLANNED_EPISODES if is_planned(parts) else like) // n_markets)


def _distribution(config: Config, pins: Mapping[str, Any]) -> Distribution:
    return Distribution(config.population, config.n_products, config.ranges, pins, config.own_parts, config.part_ranges)


def check_splits(config: Config) -> None:
    """Refuses, without drawing a population, what would make a drawn market invalid."""
    if not config.markets:
        for pins in (config.pins if config.mode == "scaling" else {}, scoring_conditions(config)[0]):
            _distribution(config, pins).check(flag)
            if config.settings.sellers > 1:
                lists = {name: Sellers.fields[name].filled(pins[name], 1) for name in SELLER_LISTS if name in pins}
                check_seller_lists(without_own(lists, config.own_parts), config.settings.sellers)


def drawn_split(config: Config, split: str, n: int = TEST_MARKETS) -> Split:
    if split != "train":
        columns = _distribution(config, scoring_conditions(config)[0]).draw(n, 0, split)
    elif config.mode == "scaling":
        columns = _distribution(config, config.pins).draw(config.n_markets, config.seed)
    else:
        return one_market(
            named_fields(config.mode, config.settings.sellers) | dict(config.pins),
            config,
            "training markets",
            config.mode.removeprefix("test:"),
        )
    if is_reference(config.population):
        return Split(columns, f"{_WORDS[split]} markets of {config.population}")
    if config.population in POPULATION_RANGES:
        return Split(columns, f"{_WORDS[split]} {config.population} markets")
    return Split(columns, f"{_WORDS[split]} markets")


def one_market(fields: Mapping[str, Any], config: Config, label: str, name: str) -> Split:
    return Split(
        stack_fields([complete_fields(fields, config.n_products, config.own_parts)], config.own_parts), label, [name]
    )


def sized_to_file(config: Config, entries: list[Entry], asked: Mapping[str, Any]) -> Config:
    """`config` with the numbers of markets and products that its markets file gives, unless the user has `asked`."""
    n_products, available = products_of(entries, config.n_products), len(_divide(config, entries)["train"])
    if asked.get("n_products", n_products) != n_products:
        raise InputError(f"--n_products is {config.n_products}, but {config.markets} has {n_products}. Leave it out.")
    n_markets = asked.get("n_markets") or (max(available, _JITTERED_MARKETS) if config.jitter else available)
    if n_markets > available and not config.jitter:
        raise InputError(
            f"--n_markets is {n_markets}, but {config.markets} has {available} to train on. "
            "Leave it out, or add --jitter 1 to draw more markets around those."
        )
    return dataclasses.replace(config, n_products=n_products, n_markets=n_markets)


def file_split(config: Config, entries: list[Entry], split: str) -> Split:
    return _file_split(config, entries, split)._replace(is_fitted=are_fitted(entries))


def are_fitted(entries: list[Entry]) -> bool:
    return all(entry.fit for entry in entries)


def _file_split(config: Config, entries: list[Entry], split: str) -> Split:
    divided = _divide(config, entries)
    chosen = divided[split] or divided["train"][: config.n_markets][:TEST_MARKETS]
    pins = config.pins if split == "train" else scoring_conditions(config)[0]
    columns, names = as_columns(chosen, pins, config.n_products, config.own_parts), [entry.name for entry in chosen]
    if split == "train":
        n, label = config.n_markets, f"training markets from {config.markets}"
    elif divided[split]:
        return Split(columns, f"{_WORDS[split]} markets from {config.markets}", names, price_history(chosen, columns))
    elif config.jitter:
        n, label = TEST_MARKETS, f"fresh draws around the training markets of {config.markets} (none was held out)"
    else:
        return Split(columns, f"training markets of {config.markets} on new random numbers (none was held out)", names)

    rows = np.arange(n) % len(chosen)
    columns = {name: column[rows] for name, column in columns.items()}
    if config.jitter:
        rng = Streams(split, config.seed).numbered(2)
        moved = _jittered(without_own(columns, config.own_parts), chosen, config.jitter, rng)
        columns |= {name: column for name, column in moved.items() if name not in pins}
    return Split(columns, label, [names[row] for row in rows])


def price_history(entries: list[Entry], columns: Columns) -> np.ndarray | None:
    """None unless every market was fitted to sales, and has all the products."""
    try:
        history = np.array([entry.fit["price_quantiles"] for entry in entries], np.float32)
    except (KeyError, TypeError, ValueError):
        return None
    return history if history.shape[:-1] == columns["valuation"].shape and np.isfinite(history).all() else None


def _divide(config: Config, entries: list[Entry]) -> dict[str, list[Entry]]:
    """The same split for every seed. With too few markets, none is held out."""
    n = len(entries)
    share = min(TEST_MARKETS, max(1, int(config.holdout * n))) if config.holdout and n >= _FEWEST_TO_SPLIT else 0
    order = np.random.default_rng(0).permutation(n)
    rows: dict[str, Any] = {
        "heldout": sorted(order[:share]),
        "validation": sorted(order[share : 2 * share]),
        "train": order[2 * share :],
    }
    return {split: [entries[index] for index in indices] for split, indices in rows.items()}


def _jittered(columns: Columns, entries: list[Entry], scale: float, rng: np.random.Generator) -> Columns:
    """Each market's own curve and its substitution, redrawn from its fit's sampling distribution."""
    n, n_products = columns["valuation"].shape

    def noted(name: str, default: float, low: float, high: float) -> np.ndarray:
        notes = np.full((len(entries), n_products), default)
        for row, entry in zip(notes, entries, strict=True):
            try:
                values = np.atleast_1d(np.array(entry.fit.get(name, []), float))
                row[: len(values)] = np.nan_to_num(values, nan=default)
            except (TypeError, ValueError):
                raise InputError(f"{entry.place}: fit.{name} must hold a number for each product. Fit again.") from None
        return notes.clip(low, high)[np.arange(n) % len(entries)]

    first, second = np.moveaxis(rng.standard_normal((n, n_products, 2)).clip(-3, 3), -1, 0)
    correlation = noted("valuation_cv_correlation", 0.0, -1, 1)
    second = correlation * first + np.sqrt(1 - correlation**2) * second

    def factor(name: str, draw: np.ndarray) -> np.ndarray:
        return np.exp(scale * noted(f"log_{name}_se", _ASSUMED_ERROR, 0, 0.5) * draw)

    moved = {
        name: columns[name] * factor(name, draw) for name, draw in (("valuation", first), ("valuation_cv", second))
    }
    third, fourth, fifth = rng.standard_normal((3, n, n_products)).clip(-3, 3)
    if "demand" in columns:
        is_elastic = (columns["demand"] == "elastic")[:, None]
        moved = {name: np.where(is_elastic, columns[name], column) for name, column in moved.items()}
        if "elasticity" in columns:
            elasticity = (columns["elasticity"] * factor("elasticity", third)).clip(-1000, -0.001)
            curvature = columns["curvature"] + scale * noted("curvature_se", 0.0, 0, 0.3) * fourth
            for name, column in (("elasticity", elasticity), ("curvature", curvature.clip(-1, 0.999))):
                moved[name] = np.where(is_elastic, column, columns[name])
    if "substitution" in columns:
        change = (scale * noted("substitution_se", 0.0, 0, 0.3) * fifth)[:, 0]
        moved["substitution"] = (columns["substitution"] + change).clip(0, 0.899)
    return {name: column.astype(np.float32) for name, column in moved.items()}
