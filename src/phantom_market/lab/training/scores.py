"""Scores a run's policy on its training, validation and held-out markets."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phantom_market.lab.evaluation.best_results import best_results
from phantom_market.lab.evaluation.policy_checks import check_parts_played
from phantom_market.lab.evaluation.rollouts import compile_play, play
from phantom_market.lab.evaluation.splits import repeats_for, scoring_conditions
from phantom_market.lab.learners import data_options_of
from phantom_market.lab.learners.spec import PolicySpec
from phantom_market.lab.learners.trained import TrainedPolicy
from phantom_market.lab.options.config import Config
from phantom_market.market.declarations import is_planned
from phantom_market.market.populations.solved import MarketSet
from phantom_market.results.stats import resampled_units, summarise


def _policy(config: Config, params: Any) -> TrainedPolicy:
    return TrainedPolicy(params, PolicySpec.as_compiled(config, data_options_of(config)))


def compile_meanwhile(config: Config, markets: MarketSet, params: Any) -> threading.Thread:
    """Compiles the evaluator in a thread, while the learner's own program compiles."""

    def work() -> None:
        with contextlib.suppress(Exception):  # The real evaluation will meet any fault, and report it.
            compile_play(scoring_conditions(config)[1], _policy(config, params), markets)

    thread = threading.Thread(target=work)
    thread.start()
    return thread


def plan_ahead(config: Config, sets: Mapping[str, MarketSet]) -> None:
    """Runs the planner for every episode that will be scored, so that no evaluation keeps a signal waiting."""
    for split, markets in sets.items():
        if is_planned(parts := markets.markets.parts):
            settings = config.settings if split == "train" else scoring_conditions(config)[1]
            best_results(settings, markets, config.eval_episodes * repeats_for(len(markets), parts))


def run_scores(
    config: Config, sets: Mapping[str, MarketSet], params: Any, is_final: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The scores for a row of the log and, at the end of a run, for `final`."""
    policy, settings = _policy(config, params), scoring_conditions(config)[1]
    episodes = config.eval_episodes if is_final else 1

    def played(split: str, holds: bool = False) -> dict[str, NDArray]:
        markets, rules = sets[split], config.settings if split == "train" else settings
        results = play(rules, policy, markets, episodes * repeats_for(len(markets), markets.markets.parts), holds=holds)
        check_parts_played(markets, results)
        return results

    heldout, validation, train = (played(split) for split in ("heldout", "validation", "train"))
    length = settings.episode_length
    row = {
        "score": heldout["score"].mean(),
        "validation_score": validation["score"].mean(),
        "train_score": train["score"].mean(),
        "reward": heldout["objective"].mean() * length,
        "revenue": heldout["revenue"].mean() * length,
        "validation_revenue": validation["revenue"].mean() * length,
        **{name: heldout[name].mean() for name in ("ep_len", "agent_prob", "alpha_adv", "coi_leakage")},
    }
    row = {name: float(value) for name, value in row.items()}
    if not is_final or not np.isfinite(list(row.values())).all():
        return row, {}
    static = played("heldout", holds=True)
    results = {"heldout": heldout, "validation": validation, "train": train, "static": static}
    scores = {name: result["score"].mean(axis=1) for name, result in results.items()}
    return row, {
        **{name: summarise(resampled_units(result["score"])) for name, result in results.items()},
        "ended_early": float(heldout["ended_early"].mean()),
        "left_out": list({one["name"]: one for markets in sets.values() for one in markets.left_out}.values()),
        "heldout_on": f"{len(sets['heldout'])} {sets['heldout'].label}",
        "scores": {name: scores[name].round(5).tolist() for name in ("heldout", "train")},
    }
