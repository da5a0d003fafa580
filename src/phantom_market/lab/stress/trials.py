"""Plays a policy and the simple rules in changed markets, on the same random numbers."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.lab.evaluation.chosen_markets import Chosen
from phantom_market.lab.evaluation.policy_checks import check_policy
from phantom_market.lab.evaluation.rivals import with_rivals
from phantom_market.lab.evaluation.rollouts import tallied
from phantom_market.lab.evaluation.subjects import Subject, own_settings
from phantom_market.lab.policies.base import Policy
from phantom_market.lab.stress.changes import Candidate, Space
from phantom_market.market.params import on_host
from phantom_market.market.populations.solved import MarketSet, solve_those_fit

# So that every batch of markets is solved by the same compiled program.
_AT_ONCE = 1024
# Where even the best rule earns less than this share of the oracle, a loss is measured against that share.
_LEAST_EARNED = 0.25


class Earned(NamedTuple):
    """Objectives per step, which are NaN in a market that is invalid or cannot be scored.

    policy: (n, episodes). rules: (n, rules, episodes). oracle: (n,), in the steady state.
    """

    policy: NDArray
    rules: NDArray
    oracle: NDArray

    @property
    def best_rule(self) -> NDArray:
        """int (n,)."""
        return np.nan_to_num(self.rules.mean(axis=-1), nan=-np.inf).argmax(axis=1)

    def losses(self, rule: NDArray | None = None) -> NDArray:
        """(n, episodes): as a share of what the `rule` (n,), or else the best one, earns. A policy's NaN loses all."""
        theirs = self.rules[np.arange(len(self.rules)), self.best_rule if rule is None else rule]
        unit = np.maximum(theirs.mean(axis=1), _LEAST_EARNED * self.oracle)[:, None]
        return np.clip((theirs - np.nan_to_num(self.policy, nan=-np.inf)) / unit, -1.0, 1.0)


@dataclasses.dataclass
class Trials:
    """`played` counts the candidates so far. Each call meets random numbers that no earlier one did."""

    subject: Subject
    rules: Sequence[Subject]
    chosen: Chosen
    space: Space
    seed: int
    played: int = 0

    def __post_init__(self) -> None:
        self._policies = [one.load() for one in (self.subject, *self.rules)]

    def play(self, candidates: Sequence[Candidate], episodes: int = 1) -> Earned:
        found = np.full((len(candidates), 1 + len(self.rules), episodes), np.nan)
        oracle = np.full(len(candidates), np.nan)
        for first in range(0, len(candidates), _AT_ONCE):
            columns = self.space.columns_of(candidates[first : first + _AT_ONCE])
            if not (rows := np.flatnonzero(self.space.is_valid(columns))).size:
                continue
            markets = on_host(columns, self.space.parts).take(rows)
            solved = solve_those_fit(self.chosen.settings, markets, "changed markets")
            if len(solved):
                rows = first + rows[solved.indices]
                # Candidates with the same base meet the same random numbers, so that they differ only by their changes.
                keys = self.played + np.array([candidates[row].base for row in rows])
                found[rows], oracle[rows] = self._earned(dataclasses.replace(solved, kept=keys), episodes)
        self.played += max(len(candidates), len(self.space))
        return Earned(found[:, 0], found[:, 1:], oracle)

    def _earned(self, markets: MarketSet, episodes: int) -> tuple[NDArray, NDArray]:
        settings = self.chosen.settings
        markets = with_rivals(markets, settings, self.chosen.rivals)

        def objectives(subject: Subject, policy: Policy) -> NDArray:
            # Holding the prices needs no program of its own.
            holds = subject.source == "static"
            policy = self._policies[0] if holds else policy
            own = own_settings(policy, settings)
            if not (subject.is_ours or self.played):
                check_policy(subject.name, own, policy, markets)
            return tallied(own, policy, markets, episodes, self.seed, holds)["objective"]

        found = [objectives(*each) for each in zip((self.subject, *self.rules), self._policies, strict=True)]
        return np.stack(found, axis=1), np.asarray(markets.oracle.objective) / settings.sellers
