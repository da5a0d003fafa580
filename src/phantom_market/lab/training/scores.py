"""Scores a run's policy on its training, validation and held-out markets."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.lab.evaluation.policy_checks import check_parts_played
from phantom_market.lab.evaluation.rollouts import compile_play, play
from phantom_market.lab.evaluation.splits import repeats_for, scoring_conditions
from phantom_market.lab.learners import data_options_of
from phantom_market.lab.learners.spec import PolicySpec
from phantom_market.lab.learners.trained import TrainedPolicy
from phantom_market.lab.options.config import Config
from phantom_market.market.declarations import is_planned
from phantom_market.market.populations.solved import MarketSet
from phantom_market.market.populations.streams import QUICK_MARKETS
from phantom_market.results.stats import resampled_units, summarise
from phantom_market.shop.settings import Settings

# Planning costs far more than playing, so the splits that are not reported get this share of the episodes.
_SHARE_IF_PLANNED = 0.25


class Scores(NamedTuple):
    """row: for the log. final: the log's `final`, at the end of a run.

    quick_validation: the validation score on the markets that every evaluation plays, by which checkpoints compare.
    """

    row: dict[str, float]
    quick_validation: float
    final: dict[str, Any]


class Scorer:
    """Until a run's end, it plays one episode in each of the first `QUICK_MARKETS` markets of a split."""

    def __init__(self, config: Config, sets: Mapping[str, MarketSet]) -> None:
        self._config, self._sets = config, sets
        self._quick_sets = {split: markets.first(QUICK_MARKETS) for split, markets in sets.items()}

    def compile_meanwhile(self, params: Any) -> threading.Thread:
        """Compiles the evaluator in a thread, while the learner's own program compiles."""

        def work() -> None:
            with contextlib.suppress(Exception):  # The real evaluation will meet any fault, and report it.
                markets, episodes = self._quick_sets["heldout"], self._episodes("heldout", is_final=False)
                compile_play(self._settings("heldout"), self._policy(params), markets, episodes)

        thread = threading.Thread(target=work)
        thread.start()
        return thread

    def scores(self, params: Any, is_final: bool) -> Scores:
        results = {split: self._played(params, split, is_final) for split in ("heldout", "validation", "train")}
        row = _row(results, self._settings("heldout").episode_length)
        quick = np.s_[:QUICK_MARKETS, : self._episodes("validation", is_final=False)]
        quick_validation = float(results["validation"]["score"][quick].mean())
        if not is_final or not np.isfinite(list(row.values())).all():
            return Scores(row, quick_validation, {})
        static = self._played(params, "heldout", is_final, holds=True)
        return Scores(row, quick_validation, _final(results | {"static": static}, self._sets))

    def _played(self, params: Any, split: str, is_final: bool, holds: bool = False) -> dict[str, NDArray]:
        markets, episodes = (self._sets if is_final else self._quick_sets)[split], self._episodes(split, is_final)
        results = play(self._settings(split), self._policy(params), markets, episodes, holds=holds)
        check_parts_played(markets, results)
        return results

    def _episodes(self, split: str, is_final: bool) -> int:
        n_markets, parts = len(self._sets[split]), self._sets[split].markets.parts
        if not is_final:
            return repeats_for(n_markets, parts, like=QUICK_MARKETS)
        share = _SHARE_IF_PLANNED if is_planned(parts) and split != "heldout" else 1
        return math.ceil(share * self._config.eval_episodes) * repeats_for(n_markets, parts)

    def _settings(self, split: str) -> Settings:
        return self._config.settings if split == "train" else scoring_conditions(self._config)[1]

    def _policy(self, params: Any) -> TrainedPolicy:
        return TrainedPolicy(params, PolicySpec.as_compiled(self._config, data_options_of(self._config)))


def _row(results: Mapping[str, Mapping[str, NDArray]], length: int) -> dict[str, float]:
    heldout, validation = results["heldout"], results["validation"]
    row = {
        "score": heldout["score"].mean(),
        "validation_score": validation["score"].mean(),
        "train_score": results["train"]["score"].mean(),
        "reward": heldout["objective"].mean() * length,
        "revenue": heldout["revenue"].mean() * length,
        "validation_revenue": validation["revenue"].mean() * length,
        **{name: heldout[name].mean() for name in ("ep_len", "agent_prob", "alpha_adv", "coi_leakage")},
    }
    return {name: float(value) for name, value in row.items()}


def _final(results: Mapping[str, Mapping[str, NDArray]], sets: Mapping[str, MarketSet]) -> dict[str, Any]:
    return {
        **{name: summarise(resampled_units(result["score"])) for name, result in results.items()},
        "ended_early": float(results["heldout"]["ended_early"].mean()),
        "left_out": list({one["name"]: one for markets in sets.values() for one in markets.left_out}.values()),
        "heldout_on": f"{len(sets['heldout'])} {sets['heldout'].label}",
        "scores": {name: results[name]["score"].mean(axis=1).round(5).tolist() for name in ("heldout", "train")},
    }
