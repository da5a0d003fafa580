"""This study measures what AI shopping agents cost a shop.

It trains analytic policy gradients (APG) with and without watchers, the agents that wait for a price to fall, on three
seeds each. It scores those policies beside the `pace` baseline and unchanged prices, as the watchers' share, their
patience and `agent_quotes` vary.

Run `python -m benchmarks.lab.agents_study [FOLDER]`, or `make agents`. The runs, `study.json` and `study.png` go into
FOLDER, by default runs/agents, and a second start reuses the runs.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import phantom_market as pm
from benchmarks.market.dynamic import with_parts
from phantom_market.common.console import table
from phantom_market.common.writes import write_json
from phantom_market.market.runtime.programs import keeping_programs
from phantom_market.results import plots
from phantom_market.results.stats import summarise, with_interval

SEEDS, MARKETS, EPISODES = (0, 1, 2), 256, 1
# Watchers are the only dynamic part. Without leakage or a penalty on changes, the objective is the profit.
WORLD: dict[str, Any] = {"population": "dynamic", "n_products": 4, "lambda_coi": 0.0, "eta_ux": 0.0}
WORLD |= with_parts("watcher")
TRAINING: dict[str, dict[str, Any]] = {
    "trained with watchers": {"watcher_share_range": (0, 0.6)},
    "trained without": {"watcher_share_range": (0, 0)},
}
RULES = {"pace": "baseline:pace", "holding": "baseline:static"}
USUAL = {"watcher_share": 0.3, "watcher_patience": 5.0, "agent_quotes": 3.0}
VARIED = {
    "watcher_share": (0.0, 0.15, 0.3, 0.45, 0.6),
    "watcher_patience": (2.0, 5.0, 10.0, 20.0),
    "agent_quotes": (0.0, 1.0, 3.0, 10.0, 30.0),
}
LABELS = {
    "watcher_share": "watchers' share of buyers",
    "watcher_patience": "watchers' patience, in steps",
    "agent_quotes": "quotes that an agent collects",
}
PLANNER = "planner"
# Each figure of one policy is (seeds, markets).
Cell = dict[str, dict[str, NDArray]]


def trained(folder: Path) -> dict[str, list[str]]:
    policies: dict[str, list[str]] = {name: [] for name in TRAINING}
    for name, ranges in TRAINING.items():
        for seed in SEEDS:
            tag = f"{name.replace(' ', '_')}_s{seed}"
            options = {"algo": "apg", "n_markets": 4000, "num_evals": 1, "eval_episodes": 1, **WORLD, **ranges}
            pm.train(
                **options,
                seed=seed,
                robust_training="adversary",
                threads=1,
                out=folder,
                tag=tag,
                resume=True,
                quiet=True,
            )
            policies[name].append(str(folder / f"{tag}.pkl"))
    return policies | {name: [rule] for name, rule in RULES.items()}


def measured(policies: Mapping[str, Sequence[str]], pins: Mapping[str, float]) -> dict[str, list[list[Any]]]:
    """For each policy and seed, the rows of the held-out markets."""
    options = {**WORLD, **pins, "n_markets": MARKETS, "episodes": EPISODES}
    return {name: [pm.evaluate(path, **options)["markets"] for path in paths] for name, paths in policies.items()}


def figures(rows: Mapping[str, list[list[Any]]], names: Sequence[str], unit: NDArray, widths: NDArray) -> Cell:
    """Profit as a share of `unit`, and the cost of information as a share of `widths`, in the markets of `names`."""

    def column(seeds: list[list[Any]], figure: str) -> NDArray:
        by_name = [{row["name"]: row[figure] or 0.0 for row in markets} for markets in seeds]
        return np.array([[found[name] for name in names] for found in by_name])

    cell = {PLANNER: {"profit": column(next(iter(rows.values()))[:1], "oracle") / unit}}
    for policy, seeds in rows.items():
        share = column(seeds, "watcher_units") / np.maximum(column(seeds, "units"), 1e-9)
        watchers, others = column(seeds, "coi_watchers") / widths, column(seeds, "coi_others") / widths
        cell[policy] = {
            "profit": column(seeds, "objective") / unit,
            "coi": share * watchers + (1 - share) * others,
            "watchers_discount": np.where(share > 0, others - watchers, 0.0),
        }
    return cell


def study(policies: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """Every figure with its interval, and its change from the first value of what is varied."""
    points = [(field, value) for field, values in VARIED.items() for value in values]
    rows = {point: measured(policies, USUAL | dict([point])) for point in points}
    scored = [{row["name"]: row for row in found["holding"][0]} for found in rows.values()]
    names = [name for name in scored[0] if all(name in found for found in scored)]
    unit = np.array([scored[0][name]["oracle"] for name in names])
    shops = pm.sample_markets(MARKETS, split="heldout", **WORLD)
    widths = np.average(shops.price_high - shops.price_low, axis=1, weights=shops.popularity)[np.array(names, int)]
    cells = {point: figures(found, names, unit, widths) for point, found in rows.items()}

    def summary(field: str, value: float) -> dict[str, Any]:
        cell, first = cells[field, value], cells[field, VARIED[field][0]]
        return {
            policy: {name: summarise(figure) for name, figure in own.items()}
            | {f"{name}_change": summarise(figure - first[policy][name]) for name, figure in own.items()}
            for policy, own in cell.items()
        }

    taught, untaught = TRAINING
    return {
        "markets": len(names),
        "seeds": len(SEEDS),
        "usual": USUAL,
        "cells": [
            {
                "field": field,
                "value": value,
                "policies": summary(field, value),
                "gain_from_training": summarise(cell[taught]["profit"] - cell[untaught]["profit"]),
            }
            for (field, value), cell in cells.items()
        ],
    }


def plot(found: Mapping[str, Any]) -> Figure:
    figure, axes = plots.panels(2 * len(VARIED), len(VARIED), height=3.3)
    rows = {
        "profit": "profit, as a share of the\nplanner's without watchers",
        "coi": "cost of information, as a\nshare of the price range",
    }
    for row, (name, label) in enumerate(rows.items()):
        for ax, field in zip(axes[row * len(VARIED) :], VARIED, strict=False):
            cells, places = (
                [cell["policies"] for cell in found["cells"] if cell["field"] == field],
                range(len(VARIED[field])),
            )
            for index, policy in enumerate((*TRAINING, *RULES, PLANNER)):
                if name in cells[0][policy]:
                    # The markets are the same along a line, so the band is that of the change from its first point.
                    ends = cells[0][policy][name]["mean"] + np.array(
                        [cell[policy][f"{name}_change"]["ci95"] for cell in cells]
                    )
                    look = plots.style(index)
                    ax.plot(places, [cell[policy][name]["mean"] for cell in cells], label=policy, **look)
                    ax.fill_between(places, *ends.T, color=look["color"], alpha=0.16, linewidth=0)
            ax.set_xticks(places, [f"{value:g}" for value in VARIED[field]])
            ax.set(xlabel=LABELS[field] if row else "", ylabel=label if field == "watcher_share" else "")
            if ax is not axes[row * len(VARIED)]:
                ax.sharey(axes[row * len(VARIED)])
                ax.autoscale_view()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.suptitle("What shopping agents cost a shop")
    return figure


def describe(found: Mapping[str, Any]) -> str:
    """The changes from the first value of each field to its last."""
    texts = []
    for field, values in VARIED.items():
        last = next(cell for cell in found["cells"] if (cell["field"], cell["value"]) == (field, values[-1]))
        rows = [
            [
                policy,
                *(with_interval(own[name], True) if name in own else "" for name in ("profit_change", "coi_change")),
            ]
            for policy, own in last["policies"].items()
        ]
        header = [f"{field} from {values[0]:g} to {values[-1]:g}", "profit", "cost of information"]
        gain = with_interval(last["gain_from_training"], signed=True)
        texts.append(f"{table(header, rows)}\nThere, training with watchers adds {gain} to the profit.")
    return "\n\n".join(texts)


if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else "runs/agents")
    with keeping_programs():
        result = study(trained(folder))
    write_json(folder / "study.json", result)
    print(f"{describe(result)}\n\nWrote {plots.save(plot(result), folder / 'study.png')} and study.json beside it.")
