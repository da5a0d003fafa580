"""The policy under test and the markets to test it on, from what a user names."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from phantom_market.baselines import BASELINES, baseline
from phantom_market.errors import InputError, suggest
from phantom_market.files.markets import as_columns, products_of, read_markets
from phantom_market.files.pickles import check_observation_version, read_policy_file
from phantom_market.market.fields import (
    DEFAULT_PRODUCTS,
    FIELDS,
    NAMED_MARKETS,
    complete_fields,
    count_products,
)
from phantom_market.market.settings import Settings
from phantom_market.options.config import Config
from phantom_market.options.resolve import with_kernels
from phantom_market.options.sizes import check_memory
from phantom_market.options.spec import flag
from phantom_market.populations import SPLITS, TEST_MARKETS, stack_fields
from phantom_market.splits import Split, check_splits, drawn_split, file_split, judging, price_history
from phantom_market.values import choice

if TYPE_CHECKING:
    from phantom_market.policy import Policy

ACTION_SETTINGS = ("action", "action_levels", "action_scale_low", "action_scale_high")


@dataclasses.dataclass(frozen=True)
class Subject:
    """A policy that has been found and checked, but not yet loaded into JAX. `record` is a stored run's."""

    name: str
    source: Any
    record: dict[str, Any] | None = None

    @property
    def options(self) -> dict[str, Any]:
        """The options that it was trained with, if it was."""
        return dict(self.record["config"]) if self.record else {}

    def load(self, **changes: Any) -> Policy:
        """`changes` are options of how a trained policy acts."""
        from phantom_market.learners.trained import policy_of, stored_config
        from phantom_market.policy import FunctionPolicy, Policy

        if self.record:
            return policy_of(
                self.record, dataclasses.replace(stored_config(self.record, self.name), **changes), self.name
            )
        if isinstance(self.source, str):
            return baseline(self.source)
        return self.source if isinstance(self.source, Policy) else FunctionPolicy(self.source)


def find_subject(policy: Any) -> Subject:
    """`policy` is a `.pkl`, `baseline:<name>`, a `Policy`, or a function from an observation to an action."""
    if not isinstance(policy, str | os.PathLike):
        if not callable(policy) and not hasattr(policy, "act"):
            raise InputError(f"The policy is {policy!r}, but it must be a .pkl, baseline:<name> or a function.")
        return Subject(getattr(policy, "__name__", type(policy).__name__), policy)
    name = os.fspath(policy)
    if name.lower().startswith("baseline:"):
        return Subject(name, choice(*BASELINES)("The baseline", name.partition(":")[2]))
    if name in BASELINES and not os.path.exists(name):
        raise InputError(f"The policy {name!r} is no file. For the baseline, write baseline:{name}.")
    if name.endswith(".json") and os.path.exists(beside := name.removesuffix(".json") + ".pkl"):
        name = beside
    record = read_policy_file(name)
    check_observation_version(record, name)
    return Subject(name, None, record)


def own_settings(policy: Policy, settings: Settings) -> Settings:
    """`settings`, with the action mode that `policy` was trained in if it has one."""
    if (spec := getattr(policy, "spec", None)) is None:
        return settings
    return dataclasses.replace(settings, **{name: getattr(spec.settings, name) for name in ACTION_SETTINGS})


def choose_markets(
    subject: Subject, markets: str, n_markets: int | None, world: Mapping[str, Any]
) -> tuple[Split, Settings]:
    """The markets named by `--markets`. The run's own options hold, unless `world` replaces them."""
    stored, world = subject.options, with_kernels(dict(world))
    for name in ACTION_SETTINGS:
        if stored and world.get(name, stored[name]) != stored[name]:
            raise InputError(f"{flag(name)} is {world[name]}, but the policy acts with {stored[name]}. Leave it out.")
    config = Config.from_dict(stored | world)
    pins = {name: value for name, value in world.items() if name in FIELDS}
    if config.eval_with is not None:
        judged = {name: value for name, value in world.items() if name in FIELDS or name in config.eval_with}
        config = dataclasses.replace(config, eval_with=config.eval_with | judged)
    n_products = count_products(pins, world.get("n_products")) or config.n_products or DEFAULT_PRODUCTS
    config, settings = dataclasses.replace(config, n_products=n_products), judging(config)[1]

    word = markets.lower().replace("held-out", "heldout").removeprefix("test:")
    if word in SPLITS:
        check_memory({"--n_markets or --n_products": 16.0 * (n_markets or 0) * (6 * n_products + 10)})
        return _split_of(subject, config, word, n_markets, pins), config.settings if word == "train" else settings
    if word in (*NAMED_MARKETS, "single", "default"):
        fields = complete_fields(NAMED_MARKETS.get(word, {}) | pins, n_products)
        return Split(stack_fields([fields]), f"market named {word}", [word]), settings
    if not os.path.exists(markets) and "." not in markets and os.sep not in markets:
        hint = suggest(word, [*SPLITS, "single", *NAMED_MARKETS])
        raise InputError(f"--markets is {markets!r}, but that is no split, named market or file. {hint}")
    entries = read_markets(markets)[:n_markets]
    columns = as_columns(entries, pins, products_of(entries, n_products))
    return Split(
        columns, f"markets from {markets}", [entry.name for entry in entries], price_history(entries, columns)
    ), settings


def _split_of(subject: Subject, config: Config, split: str, n_markets: int | None, pins: dict[str, Any]) -> Split:
    if not config.markets:
        if split == "train":
            config = dataclasses.replace(config, n_markets=n_markets or config.n_markets or 100)
        check_splits(config)
        return drawn_split(config, split, n_markets or TEST_MARKETS)
    if split == "train":
        return file_split(config, read_markets(config.markets), split)
    assert subject.record is not None
    columns, label, names, history = Split(**subject.record["test_markets"][split])
    if (found := columns["valuation"].shape[1]) != config.n_products:
        raise InputError(f"--n_products is {config.n_products}, but the {label} have {found}. Leave it out.")
    rows = range(len(columns["alpha"]))[:n_markets]
    if pins:
        shaped = [{name: np.asarray(column[row]).tolist() for name, column in columns.items()} for row in rows]
        pinned = stack_fields([complete_fields(fields | pins) for fields in shaped])
        columns = columns | {name: pinned[name] for name in pins}
    return Split(
        {name: column[: len(rows)] for name, column in columns.items()},
        label,
        names and names[: len(rows)],
        None if history is None else history[: len(rows)],
    )
