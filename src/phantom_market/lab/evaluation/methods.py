"""Plays a method, which is one policy or several seeds of one, and summarises its scores and other figures."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phantom_market.lab.evaluation.best_results import planned_in, planned_prices
from phantom_market.lab.evaluation.chosen_markets import Chosen
from phantom_market.lab.evaluation.figures import figures_of
from phantom_market.lab.evaluation.policy_checks import check_played, check_policy, clicks_caveat
from phantom_market.lab.evaluation.rollouts import play, steady_scores, trace
from phantom_market.lab.evaluation.subjects import Subject, own_settings
from phantom_market.lab.policies.base import Policy
from phantom_market.market.declarations import blindness_caveat
from phantom_market.market.fields import Parts
from phantom_market.market.populations.solved import MarketSet, at_each_share, scored_in_all
from phantom_market.results.stats import paired_difference, resampled_units, summarise
from phantom_market.shop.settings import Settings

# Each share of agents in the interval is scored on this part of the episodes, since there are several.
_PART_AT_EACH_SHARE = 0.25


@dataclasses.dataclass(frozen=True)
class Method:
    """The seeds of one method, or one policy."""

    subjects: list[Subject]
    episodes: int
    seed: int

    @property
    def name(self) -> str:
        return ", ".join(subject.name for subject in self.subjects)

    @functools.cached_property
    def policies(self) -> list[Policy]:
        return [subject.load() for subject in self.subjects]

    def play(self, markets: MarketSet, settings: Settings, with_welfare: bool = False) -> dict[str, NDArray]:
        """Each figure is (seeds, markets, episodes)."""
        played = []
        for subject, policy in zip(self.subjects, self.policies, strict=True):
            own = own_settings(policy, settings)
            if not subject.is_ours:
                check_policy(subject.name, own, policy, markets)
            played.append(play(own, policy, markets, self.episodes, self.seed, with_welfare=with_welfare))
            check_played(subject.name, own, markets, played[-1])
        return {name: np.stack([results[name] for results in played]) for name in played[0]}

    def caveat(self, markets: MarketSet, settings: Settings, parts: Parts) -> str:
        # Of our baselines, only those that say so read the observation.
        needs_clicks = any(
            policy.needs_clicks
            or (not isinstance(subject.source, str) and own_settings(policy, settings).layout.needs_clicks)
            for subject, policy in zip(self.subjects, self.policies, strict=True)
        )
        blindness = ""
        if self.subjects and (self.policies[0].observation_version or not isinstance(self.subjects[0].source, str)):
            blindness = blindness_caveat(self.name, own_settings(self.policies[0], settings), parts)
        elif needs_clicks:
            blindness = blindness_caveat(self.name, None, parts)
        return "".join(
            f" {note}" for note in (clicks_caveat(self.name, needs_clicks, markets.markets), blindness) if note
        )

    def trace(self, markets: MarketSet, settings: Settings, index: int) -> dict[str, Any]:
        """Records one episode of the first seed's policy."""
        own = own_settings(self.policies[0], settings)
        prices, series = trace(own, self.policies[0], markets, index, self.seed)
        found = {"market": markets.name(index), "oracle_prices": markets.oracle.prices[index], "prices": prices}
        if planned_in(markets)[index]:
            found |= {"planner_prices": planned_prices(own, markets, index, self.seed), "history": own.history}
        return found | ({"parts": series} if series else {})


def solved_alike(chosen: list[Chosen]) -> list[MarketSet]:
    """Returns the markets of each choice, without those that any of the choices leaves out."""
    sets = [one.solved() for one in chosen]
    shared = scored_in_all(markets.indices for markets in sets)
    left_out = list({one["name"]: one for markets in sets for one in markets.left_out}.values())
    return [markets.only(shared, left_out) for markets in sets]


def over_interval(method: Method, settings: Settings, markets: MarketSet) -> dict[str, Any]:
    """The score at each of the adversary's choices, against the oracle at that share, and the lowest of them."""
    brief = dataclasses.replace(method, episodes=math.ceil(_PART_AT_EACH_SHARE * method.episodes))
    scores: list[dict[str, Any]] = [
        {"alpha": fixed.markets.alpha.mean(), "score": summarise(resampled_units(brief.play(fixed, settings)["score"]))}
        for fixed in at_each_share(settings, markets)
    ]
    return {"interval.scores": scores, "interval.worst": min(scores, key=lambda one: one["score"]["mean"])}


def compare(
    method: Method, rival: Method, chosen: Chosen, markets: MarketSet
) -> tuple[dict[str, NDArray], dict[str, Any]]:
    """The method's figures in `markets`, which are of those `chosen`, and their summary."""
    results = method.play(markets, chosen.settings, with_welfare=True)
    scores = resampled_units(results["score"])
    summary = {"score": summarise(scores), **figures_of(results, markets.markets.parts)}
    summary["left_out"] = list(markets.left_out)
    if chosen.split.history is not None and chosen.settings.sellers == 1:
        summary["historical"] = summarise(
            steady_scores(chosen.settings, markets, chosen.split.history[markets.indices])
        )
    if rival.subjects:
        played = rival.play(markets, chosen.settings)
        results["against"], theirs = played["score"], resampled_units(played["score"])
        summary["against"] = {
            "policy": rival.name,
            "score": summarise(theirs),
            "difference": paired_difference(scores, theirs),
            "ended_early": played["ended_early"].mean(),
        }
    return results, summary
