"""Chooses the markets to test a policy on, from `--markets` and the options of the policy's own run."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from phantom_market.common.console import warn
from phantom_market.common.errors import InputError, suggest
from phantom_market.common.memory import check_memory
from phantom_market.common.named import CODE_OPTIONS, object_name, references_in, require_named_again
from phantom_market.common.options import flag
from phantom_market.common.writes import plain
from phantom_market.lab.evaluation.rivals import find_rivals, with_rivals
from phantom_market.lab.evaluation.splits import (
    Split,
    are_fitted,
    check_splits,
    drawn_split,
    file_split,
    one_market,
    price_history,
    scoring_conditions,
)
from phantom_market.lab.evaluation.subjects import Subject
from phantom_market.lab.learners.footprint import population_bytes
from phantom_market.lab.options.config import Config
from phantom_market.lab.options.world import (
    parts_of,
    pins_of,
    population_settings,
    sellers_of,
    with_kernels,
    without_former_parts,
)
from phantom_market.market.columns import with_pins
from phantom_market.market.declarations import as_a_seller_has, default_observation, features_to_show
from phantom_market.market.fields import Parts, count_products, parts_in_use, without_own
from phantom_market.market.files.reading import IN_MEMORY, as_columns, products_of, read_markets
from phantom_market.market.parts.own import targets
from phantom_market.market.populations.distribution import population_ranges
from phantom_market.market.populations.named import NAMED_MARKETS, named_fields, products_in_named
from phantom_market.market.populations.streams import SPLITS, TEST_MARKETS
from phantom_market.shop.settings import NO_FLOOR, POLICY_SETTINGS, Settings

if TYPE_CHECKING:
    from phantom_market.market.populations.solved import MarketSet


@dataclasses.dataclass(frozen=True)
class Chosen:
    split: Split
    settings: Settings
    parts: Parts
    rivals: tuple[Subject, ...] = ()

    def __len__(self) -> int:
        return len(self.split.columns["alpha"])

    @property
    def all_parts(self) -> Parts:
        """The package's that the markets have, and the user's."""
        return as_a_seller_has(parts_in_use(self.parts, self.split.columns), self.settings.sellers)

    def solved(self) -> MarketSet:
        return with_rivals(self.split.solved(self.settings, self.parts), self.settings, self.rivals)


def choose_markets(subject: Subject, markets: str, n_markets: int | None, world: Mapping[str, Any]) -> Chosen:
    """Returns the markets to test on. The run's own options apply, unless those in `world` replace them."""
    word = markets.lower().replace("held-out", "heldout").removeprefix("test:")
    config = _config_for(subject, with_kernels(dict(world)), is_drawn=word in SPLITS)
    chosen = dataclasses.replace(_choose(subject, config, markets, word, n_markets, world), rivals=find_rivals(config))
    trained_with = references_in(subject.record["config"]["parts"]) if subject.record else []
    if lacking := [part for part in trained_with if object_name(part) not in map(object_name, world.get("parts", ()))]:
        warn(f"{subject.name} was trained with {' and '.join(lacking)}, which these markets do not have.")
    if subject.record:
        return chosen
    parts = chosen.all_parts
    version = world.get("observation_version") or default_observation(parts)
    shown = features_to_show(parts, world.get("part_features"), label=flag)
    settings = dataclasses.replace(chosen.settings, observation_version=version, part_features=shown)
    return dataclasses.replace(chosen, settings=settings)


def _choose(
    subject: Subject, config: Config, markets: str, word: str, n_markets: int | None, world: Mapping[str, Any]
) -> Chosen:
    """`word` is `markets` as a split or a named market would be spelt."""
    pins, parts, settings = pins_of(world, config.own_parts), config.own_parts, scoring_conditions(config)[1]
    if word in SPLITS:
        check_memory(population_bytes(n_markets or 0, config.n_products))
        split = _split_of(subject, config, word, n_markets, pins)
        return Chosen(split, config.settings if word == "train" else settings, parts)
    if world.get("population", "classic") != "classic":
        raise InputError(
            f"--population and --markets {markets} both choose the markets, so only one may be given. Drop one."
        )
    if word in (*NAMED_MARKETS, "single", "default"):
        sized = count_products(pins, world.get("n_products"), parts) or products_in_named(word) or config.n_products
        fields, config = named_fields(word, settings.sellers) | pins, dataclasses.replace(config, n_products=sized)
        return Chosen(one_market(fields, config, f"market named {word}", word), settings, parts)
    if markets != IN_MEMORY and not os.path.exists(markets) and "." not in markets and os.sep not in markets:
        hint = suggest(word, [*SPLITS, "single", *NAMED_MARKETS])
        raise InputError(f"--markets is {markets!r}, but that is not a split, a named market or a file. {hint}")
    entries = read_markets(markets, parts)[:n_markets]
    columns = as_columns(entries, pins, products_of(entries, config.n_products), parts)
    split = Split(
        columns,
        f"markets from {markets}",
        [entry.name for entry in entries],
        price_history(entries, columns),
        are_fitted(entries),
    )
    return Chosen(split, settings, parts)


def _config_for(subject: Subject, world: Mapping[str, Any], is_drawn: bool) -> Config:
    stored = without_former_parts(subject.record, world.get("parts", ())) if subject.record else {}
    stored, world = _with_sellers(stored, world, is_drawn and not subject.record)
    needed = [name for name in CODE_OPTIONS if name != "population" or is_drawn]
    require_named_again(stored, {**subject.code, **world}, subject.name, needed)
    for name in POLICY_SETTINGS:
        if stored and name in world and plain(world[name]) != (own := plain(stored.get(name, []))):
            raise InputError(f"{flag(name)} is {world[name]}, but the policy acts with {own or 'none'}. Leave it out.")
    if world.get("population", stored.get("population")) != stored.get("population"):
        # What belongs to the run's own population does not go with it into another.
        ranges = {f"{name}_range" for name in population_ranges(targets(world.get("parts", ())))}
        stored = {name: value for name, value in stored.items() if name not in ranges}
        stored |= population_settings(world["population"])
    if sellers_of(stored | dict(world)) > 1:
        stored["margin_floor"] = NO_FLOOR
    config = Config.from_dict(stored | ({"markets": None} if "population" in world else {}) | dict(world))
    pins = pins_of(world, config.own_parts)
    if config.eval_with is not None:
        changed = {name: value for name, value in world.items() if name in pins or name in config.eval_with}
        config = dataclasses.replace(config, eval_with=config.eval_with | changed)
    return dataclasses.replace(
        config, n_products=count_products(pins, world.get("n_products"), config.own_parts) or config.n_products
    )


def _with_sellers(
    stored: dict[str, Any], world: Mapping[str, Any], is_population_open: bool
) -> tuple[dict[str, Any], Mapping[str, Any]]:
    """Other rivals, or another number of sellers, take the place of both of the run's."""
    given = without_own(world, parts_of(world))
    if "rivals" in given or given.get("sellers", stored.get("sellers")) != stored.get("sellers"):
        stored = {name: value for name, value in stored.items() if name not in ("sellers", "rivals")}
    if is_population_open and sellers_of(world) > 1:
        world = {"population": "marketplace", **world}
    return stored, world


def _split_of(subject: Subject, config: Config, split: str, n_markets: int | None, pins: dict[str, Any]) -> Split:
    if not config.markets:
        if split == "train":
            config = dataclasses.replace(config, n_markets=n_markets or config.n_markets)
        check_splits(config)
        return drawn_split(config, split, n_markets or TEST_MARKETS)
    if split == "train":
        return file_split(config, read_markets(config.markets, config.own_parts), split)
    if not subject.record or "test_markets" not in subject.record:
        raise InputError(f"{subject.name} holds none of the test markets of {config.markets}. Add --markets FILE.")
    stored = Split(**subject.record["test_markets"][split])
    if (found := stored.columns["valuation"].shape[1]) != config.n_products:
        raise InputError(f"--n_products is {config.n_products}, but the {stored.label} have {found}. Leave it out.")
    stored = stored.first(n_markets) if n_markets else stored
    columns = without_former_parts(subject.record, config.parts, stored.columns)
    return stored._replace(columns=with_pins(columns, pins, config.own_parts))
