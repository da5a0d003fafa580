"""Scoring a run's policy on its training, validation and held-out markets."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phantom_market.baselines import baseline
from phantom_market.learners.trained import Spec, TrainedPolicy
from phantom_market.market_sets import MarketSet
from phantom_market.options.config import Config
from phantom_market.policy import Policy
from phantom_market.populations import TEST_MARKETS
from phantom_market.results.stats import summarise
from phantom_market.rollouts import play
from phantom_market.splits import judging, repeats_for


def judge(
    config: Config, sets: Mapping[str, MarketSet], params: Any, is_final: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The scores for a row of the log and, at the end of a run, for `final`."""
    policy, settings = TrainedPolicy(params, Spec.of(config)), judging(config)[1]
    episodes = config.eval_episodes if is_final else 1

    def played(policy: Policy, split: str) -> dict[str, NDArray]:
        markets, rules = sets[split].first(TEST_MARKETS), config.settings if split == "train" else settings
        return play(rules, policy, markets, episodes * repeats_for(len(markets)))

    heldout, validation, train = (played(policy, split) for split in ("heldout", "validation", "train"))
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
    static = played(baseline("static"), "heldout")
    results = {"heldout": heldout, "validation": validation, "train": train, "static": static}
    scores = {name: result["score"].mean(axis=1) for name, result in results.items()}
    return row, {
        **{name: summarise(values) for name, values in scores.items()},
        "heldout_on": f"{len(sets['heldout'])} {sets['heldout'].label}",
        "scores": {name: scores[name].round(5).tolist() for name in ("heldout", "train")},
    }
