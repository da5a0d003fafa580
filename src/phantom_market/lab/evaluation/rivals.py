"""Finds and loads the policies that take the seats of a marketplace."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from phantom_market.common.errors import InputError
from phantom_market.common.named import Named, references_in
from phantom_market.lab.evaluation.subjects import Subject, find_subject, own_settings
from phantom_market.lab.options.config import Config
from phantom_market.market.declarations import as_a_seller_has, default_observation, features_to_show
from phantom_market.shop.policy_files import is_shipped
from phantom_market.shop.settings import POLICY_SETTINGS, Settings

if TYPE_CHECKING:
    from phantom_market.lab.policies.playing import Entrant
    from phantom_market.market.populations.solved import MarketSet


def rival_files(rivals: Iterable[str]) -> list[str]:
    """Those of `--rivals` that name a stored policy of the user's, each of which is checked."""
    return [name for name in rivals if not (references_in(name) or is_shipped(name)) and find_subject(name).record]


def find_rivals(config: Config) -> tuple[Subject, ...]:
    """One for each seat but the first, or none. A stored rival may use the code that the run itself names."""
    own = {"algo": config.algo, "network": config.learning.get("network")}
    code = {name: (value,) for name, value in own.items() if isinstance(value, Named)}
    found = {name: find_subject(name, code) for name in config.rivals}
    names = config.rivals * (config.settings.sellers - 1) if len(config.rivals) == 1 else config.rivals
    return tuple(found[name] for name in names)


def with_rivals(markets: MarketSet, settings: Settings, rivals: Sequence[Subject]) -> MarketSet:
    if not rivals:
        return markets
    # What a run's own policy sees and does is no concern of its rivals.
    usual = dataclasses.replace(settings, **{name: getattr(Settings, name) for name in POLICY_SETTINGS})
    parts = as_a_seller_has(markets.markets.parts, settings.sellers)
    usual = dataclasses.replace(
        usual, observation_version=default_observation(parts), part_features=features_to_show(parts, None)
    )
    return dataclasses.replace(markets, rivals=entrants(rivals, usual, markets))


def entrants(subjects: Sequence[Subject], settings: Settings, markets: MarketSet) -> tuple[Entrant, ...]:
    """Loads each of the `subjects` once, however many seats it has, and refuses one that cannot act in `markets`."""
    from phantom_market.lab.evaluation.policy_checks import check_policy
    from phantom_market.lab.policies.playing import Entrant

    def load(subject: Subject) -> Entrant:
        policy = subject.load()
        own = own_settings(policy, settings)
        if isinstance(subject.source, str) and not policy.observation_version:
            # Such a baseline reads no observation, so it gets the one that costs least.
            own = dataclasses.replace(own, observation_version=1, part_features=None)
        if spec := getattr(policy, "spec", None) if subject.record else None:
            try:
                spec.check_products(markets.markets.n_products)
            except InputError as error:
                raise InputError(f"{subject.name} cannot act in these markets. {error}") from None
        if not subject.is_ours:
            check_policy(subject.name, own, policy, markets)
        return Entrant(policy, own)

    loaded = {id(subject): load(subject) for subject in {id(subject): subject for subject in subjects}.values()}
    return tuple(loaded[id(subject)] for subject in subjects)
