"""This study asks whether prices rise or fall as more buyers send agents to compare sellers that all run one program.

Run `python -m benchmarks.lab.marketplace_study [FOLDER]`, or `make marketplace`. It trains a policy against itself for
each number of sellers, and writes `marketplace.json` and `marketplace.png` into FOLDER, by default runs/marketplace.
Started again, it keeps the policies that it has trained.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

import phantom_market as pm
from phantom_market.common.console import table
from phantom_market.common.writes import write_json
from phantom_market.results import plots
from phantom_market.results.stats import summarise

SELLERS, SHARES = (2, 3, 4), (0, 0.25, 0.5, 0.75, 1)
WORLD: dict[str, Any] = {"n_products": 3}
MARKETS, STEPS, TRAINING_STEPS = 128, 150, 3_000_000
# All agents are sent by buyers. Those that compare at all do so as sharply as a price-comparison bot.
BUYERS: dict[str, Any] = {"alpha": 0, "robust_radius": 0, "agent_sensitivity": 30}
AGENTS = {"agents compare": 0.0, "90% take the first offer": 0.9}
RULES = {
    "best replies": "baseline:informed",
    "match": "baseline:match",
    "undercut": "baseline:undercut",
    "pretrained:dynamic": "pretrained:dynamic",
}
SELF_PLAY = "trained against itself"
# Each is a figure of one marketplace, divided by another, so that marketplaces count alike.
MEASURES = {
    "price": ("price", "joint_price", "price, as a share\nof the joint price"),
    "profit": ("total_profit", "joint_profit", "profit, as a share\nof the joint profit"),
    "surplus": ("surplus", "joint_profit", "consumer surplus, as a\nshare of the joint profit"),
}


def trained(folder: Path, sellers: int) -> Path:
    tag = f"self_play_{sellers}"
    pm.train(
        **WORLD,
        sellers=sellers,
        algo="apg",
        n_markets=1000,
        steps=TRAINING_STEPS,
        robust_training="adversary",
        num_evals=2,
        out=folder,
        tag=tag,
        resume=True,
    )
    return folder / f"{tag}.pkl"


def rows_of(name: str, policy: Any, sellers: int) -> list[dict[str, Any]]:
    vary = {"first_offer_share": list(AGENTS.values()), "delegated_share": SHARES}
    found = pm.compete(
        [policy] * sellers, **WORLD, **BUYERS, n_markets=MARKETS, episodes=1, episode_length=STEPS, vary=vary
    )
    return [
        {
            "policy": name,
            "sellers": sellers,
            **cell["set"],
            **{
                measure: summarise([market[top] / market[bottom] for market in cell["markets"]])
                for measure, (top, bottom, _) in MEASURES.items()
            },
            "without_nash": cell["without_nash"],
        }
        for cell in found["vary"]
    ]


def study(folder: Path) -> dict[str, Any]:
    rows = []
    for sellers in SELLERS:
        for name, policy in (RULES | {SELF_PLAY: trained(folder, sellers)}).items():
            rows += rows_of(name, policy, sellers)
    return {"markets": MARKETS, "steps": STEPS, "rows": rows}


def line_of(found: Mapping[str, Any], policy: str, sellers: int, first_offer_share: float) -> list[dict[str, Any]]:
    wanted = {"policy": policy, "sellers": sellers, "first_offer_share": first_offer_share}
    return [row for row in found["rows"] if wanted.items() <= row.items()]


def plot(found: Mapping[str, Any]) -> Figure:
    columns = list(itertools.product(AGENTS, SELLERS))
    figure, axes = plots.panels(len(MEASURES) * len(columns), len(columns), height=2.6)
    figure.set_figwidth(13)
    grid = np.reshape(np.array(axes), (len(MEASURES), -1))
    for row, (measure, (_, _, label)) in zip(grid, MEASURES.items(), strict=True):
        for ax, (agents, sellers) in zip(row, columns, strict=True):
            for index, policy in enumerate([*RULES, SELF_PLAY]):
                line = line_of(found, policy, sellers, AGENTS[agents])
                plots.band(ax, SHARES, [cell[measure] for cell in line], policy, index)
            ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            ax.set(ylabel=label if ax is row[0] else "")
            ax.set_title(f"{sellers} sellers,\n{agents}" if ax in grid[0] else "", fontsize="medium")
            if ax is not row[0]:
                ax.sharey(row[0])
                ax.tick_params(labelleft=False)
        row[0].autoscale_view()
    for ax in grid[-1]:
        ax.set(xlabel="buyers who send an agent")
    figure.legend(handles=grid[0, 0].get_legend_handles_labels()[0], loc="outside lower center", ncols=5, frameon=False)
    figure.suptitle("Sellers that all run one program, as more buyers send agents, with 95% intervals")
    return figure


def describe(found: Mapping[str, Any]) -> str:
    """The lines' ends: without agents, and with everybody sending one of each kind."""
    header = ["sellers", "policy", *(f"{measure}: none, compare, first offer" for measure in MEASURES)]
    rows = []
    for sellers, policy in itertools.product(SELLERS, [*RULES, SELF_PLAY]):
        lines = [line_of(found, policy, sellers, share) for share in AGENTS.values()]
        ends = lines[0][0], *(line[-1] for line in lines)
        rows.append(
            [str(sellers), policy, *(", ".join(f"{end[name]['mean']:.2f}" for end in ends) for name in MEASURES)]
        )
    return table(header, rows)


if __name__ == "__main__":
    place = Path(sys.argv[1] if sys.argv[1:] else "runs/marketplace")
    result = study(place)
    write_json(place / "marketplace.json", result)
    print(f"{describe(result)}\n\nWrote {plots.save(plot(result), place / 'marketplace.png')} and its .json.")
