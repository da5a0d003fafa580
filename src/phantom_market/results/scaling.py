"""Summarises finished runs of equal settings as a scaling curve.

A scaling curve shows the score against the number of markets that a policy was trained on.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from phantom_market.results.groups import Run
from phantom_market.results.stats import (
    ONE_MARKET_NOTE,
    ONE_SEED_NOTE,
    generalisation_gap,
    paired_difference,
    summarise,
    with_interval,
)

# A gain in score smaller than this is not worth ten times the markets.
NEGLIGIBLE = 0.005


def scaling_points(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """One point for each population size, from finished runs of equal settings. A seed counts once."""
    by_size: defaultdict[int, dict[int, Run]] = defaultdict(dict)
    for run in runs:
        by_size[run["config"]["n_markets"]].setdefault(run["config"]["seed"], run)

    def scores(n_markets: int, split: str, seeds: Iterable[int]) -> list[list[float]]:
        rows = [by_size[n_markets][seed]["final"]["scores"][split] for seed in seeds]
        # Seeds that draw markets of their own may have had different numbers of them left out.
        return [row[: min(map(len, rows))] for row in rows]

    def summary(n_markets: int, split: str) -> Any:
        if len(found := by_size[n_markets]) == 1:  # Its own interval is over episodes, if it has only one market.
            return next(iter(found.values()))["final"][split]
        return summarise(scores(n_markets, split, sorted(found)), shared_markets=split == "heldout")

    points, smaller = [], None
    for n_markets in sorted(by_size):
        seeds = sorted(by_size[n_markets])
        heldout, train = scores(n_markets, "heldout", seeds), scores(n_markets, "train", seeds)
        point = {
            "n_markets": n_markets,
            "seeds": seeds,
            "tags": [by_size[n_markets][seed]["config"]["tag"] for seed in seeds],
            "heldout_markets": len(heldout[0]),
            "heldout": summary(n_markets, "heldout"),
            "train": summary(n_markets, "train"),
            "gap": generalisation_gap(train, heldout),
            "by_seed": {"heldout": list(map(fmean, heldout)), "train": list(map(fmean, train))},
        }
        if smaller and (common := [seed for seed in seeds if seed in by_size[smaller]]):
            gain = paired_difference(scores(n_markets, "heldout", common), scores(smaller, "heldout", common))
            point["gain"] = {"over": smaller, **gain}
        points.append(point)
        smaller = n_markets
    return points


def finding(points: Sequence[dict[str, Any]]) -> str:
    """What a curve says, in a sentence or two."""

    def at(point: dict[str, Any]) -> str:
        return f"{with_interval(point['heldout'])} with {point['n_markets']:,}"

    first, best = points[0], max(points, key=lambda point: point["heldout"]["mean"])
    noun = "training market" if first["n_markets"] == 1 else "training markets"
    if len(points) == 1:
        return f"The held-out score is {at(first)} {noun}."
    enough = next(point for point in points if point["heldout"]["mean"] >= best["heldout"]["mean"] - NEGLIGIBLE)
    if enough is first:
        return f"More markets do not help: the held-out score is {at(first)} {noun}, and {at(points[-1])}."
    rise = f"The held-out score goes from {at(first)} {noun} to {at(enough)}"
    if enough is points[-1]:
        return f"{rise}, the most that were tried."
    return f"{rise}, and there the curve flattens: it is {at(points[-1])}."


def interval_note(points: Sequence[dict[str, Any]]) -> str:
    is_thin = any(len(point["seeds"]) == 1 for point in points)
    if is_thin and all(point.get("heldout_markets") == 1 for point in points):
        return f"Intervals are 95%. {ONE_MARKET_NOTE}"
    return "Intervals are 95%. " + (ONE_SEED_NOTE if is_thin else "They are over seeds and markets.")


def scaling_table(points: Sequence[dict[str, Any]]) -> tuple[list[str], list[list[str]]]:
    header = ["markets", "seeds", "held-out", "IQM", "p10", "training", "gap", "gain on the row above"]
    return header, [
        [
            f"{point['n_markets']:,}",
            str(len(point["seeds"])),
            with_interval(point["heldout"]),
            *(f"{point['heldout'][name]:.3f}" for name in ("iqm", "p10")),
            f"{point['train']['mean']:.3f}",
            with_interval(point["gap"], signed=True),
            with_interval(point["gain"], signed=True) if "gain" in point else "",
        ]
        for point in points
    ]


def specialists_table(rows: Sequence[dict[str, Any]]) -> tuple[list[str], list[list[str]]]:
    return ["market", "generalist", "specialist", "generalist less specialist"], [
        [
            row["market"],
            *(with_interval(row[k]) for k in ("generalist", "specialist")),
            with_interval(row["difference"], True),
        ]
        for row in rows
    ]
