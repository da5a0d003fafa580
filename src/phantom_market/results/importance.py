"""Estimates which settings mattered in a search, and presents its results as a table and in words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from phantom_market.common.caveats import caveats_of
from phantom_market.results.stats import ONE_SEED_NOTE, with_interval

_FEWEST_TRIALS, _GROUPS = 4, 3


def importances(trials: Sequence[dict[str, Any]]) -> dict[str, float]:
    """The share of the variance between finished trials that each setting explains alone, largest first.

    It is omega squared of a one-way analysis of variance, which discounts what chance would
    explain. A number with many values is cut into thirds.
    """
    found = {}
    for name in dict.fromkeys(name for trial in trials for name in trial["params"]):
        used = [trial for trial in trials if name in trial["params"]]
        values, settings = np.array([trial["value"] for trial in used]), [trial["params"][name] for trial in used]
        groups = np.unique(np.array(settings, str), return_inverse=True)[1]
        if not isinstance(settings[0], str) and groups.max() >= max(_GROUPS, len(used) // 2):
            groups = np.searchsorted(np.quantile(settings, np.arange(1, _GROUPS) / _GROUPS), settings)
        n_groups, total = len(set(groups)), values.var() * len(values)
        if len(used) >= _FEWEST_TRIALS and 1 < n_groups < len(used) and total > 0:
            within = sum(values[groups == group].var() * np.sum(groups == group) for group in set(groups))
            noise = within / (len(used) - n_groups)
            found[name] = max(0.0, float((total - within - (n_groups - 1) * noise) / (total + noise)))
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def described(params: dict[str, Any]) -> str:
    return " ".join(
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}" for name, value in params.items()
    )


def trials_table(summary: dict[str, Any], most: int | None = None) -> tuple[list[str], list[list[str]]]:
    ranked = sorted(summary["trials"], key=lambda trial: (trial["status"] != "finished", -(trial["value"] or 0)))
    return ["trial", "status", f"validation {summary['metric']}", "settings"], [
        [
            trial["tag"],
            trial["status"],
            "" if trial["value"] is None else f"{trial['value']:,.4f}",
            described(trial["params"]),
        ]
        for trial in ranked[:most]
    ]


def finding(summary: dict[str, Any]) -> str:
    if not (best := summary["best"]):
        return "No trial finished."
    sentences = [
        f"The best of {len(summary['trials'])} trials by validation {summary['metric']} is {best['tag']} "
        f"({described(best['params'])}), and its held-out score is {with_interval(best['heldout'])}."
        + caveats_of([best])
    ]
    if name := next((name for name, share in summary["importance"].items() if share > 0), None):
        sentences.append(f"The setting that matters most is {name}.")
    if compared := summary.get("compare_best"):
        sentences.append(
            f"On fresh seeds, training it robustly (radius {compared['robust_radius']:.2g}) "
            f"changes that score by {with_interval(compared['difference'], signed=True)}."
        )
        if len(compared["seeds"]) == 1:
            sentences.append(ONE_SEED_NOTE)
    return " ".join(sentences)
