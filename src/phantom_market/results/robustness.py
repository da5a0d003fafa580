"""Presents a benchmark's results, including the effect of robust training, as tables and in words."""

from __future__ import annotations

import statistics
from collections import defaultdict
from typing import Any

from phantom_market.results.stats import with_interval

# How a learner was trained: at the test share, robustly around it, or once over every share.
ARMS = ("plain", "robust", "all_alphas")
_SUFFIXES = {"plain": "", "robust": ", robust", "all_alphas": ", all alphas"}


def series(document: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """The cells of each tier and arm, by rising alpha, with their mean revenue. A baseline comes once."""
    revenues: defaultdict[tuple[str, float, str], list[float]] = defaultdict(list)
    for key in ("rows", "all_alphas"):
        for row in document[key]:
            arm = key if key == "all_alphas" else "robust" if row["robust"] else "plain"
            revenues[row["tier"], row["alpha"], arm].append(row["revenue"])
    found: defaultdict[str, dict[float, dict[str, Any]]] = defaultdict(dict)
    for cell in document["cells"]:
        name = cell["tier"] + ("" if cell["tier"] in document["untrained"] else _SUFFIXES[cell["arm"]])
        found[name][cell["alpha"]] = cell | {
            "revenue": statistics.mean(revenues[cell["tier"], cell["alpha"], cell["arm"]])
        }
    return {name: [cells[alpha] for alpha in sorted(cells)] for name, cells in found.items()}


def tables(document: dict[str, Any]) -> dict[str, tuple[list[str], list[list[str]]]]:
    lines, alphas = series(document), sorted({cell["alpha"] for cell in document["cells"]})
    by_alpha = {name: {cell["alpha"]: cell for cell in cells} for name, cells in lines.items()}
    scores = [
        [name, *(f"{cells[alpha]['score']['mean']:.3f}" if alpha in cells else "" for alpha in alphas)]
        for name, cells in by_alpha.items()
    ]
    found = {"Score": (["score at alpha", *(f"{alpha:g}" for alpha in alphas)], scores)}
    if treated := [name for name, cells in lines.items() if any("effect" in cell for cell in cells)]:
        effects = [
            [
                f"{alpha:g}",
                *(
                    with_interval(e, True) if (e := by_alpha[name].get(alpha, {}).get("effect")) else ""
                    for name in treated
                ),
            ]
            for alpha in alphas
        ]
        found["Score less that of plain training"] = (["less plain, at alpha", *treated], effects)
    return found


def finding(document: dict[str, Any]) -> str:
    lines = {name: cells for name, cells in series(document).items() if name != "informed"}
    if not lines:
        return "There is no policy to compare."
    means = {name: statistics.mean(cell["score"]["mean"] for cell in cells) for name, cells in lines.items()}
    ranked = [f"{name} ({means[name]:.3f})" for name in sorted(means, key=means.__getitem__, reverse=True)]
    sentences = [f"Averaged over the agents' shares, the best score is from {'; then '.join(ranked[:3])}."]
    for cells in lines.values():
        if effects := [cell["effect"] for cell in cells if "effect" in cell and cell["arm"] == "robust"]:
            helps, hurts = sum(e["ci95"][0] > 0 for e in effects), sum(e["ci95"][1] < 0 for e in effects)
            sentences.append(
                f"Robust training changes {cells[0]['tier']}'s score by "
                f"{statistics.mean(e['mean'] for e in effects):+.3f} "
                f"on average: it clearly helps at {helps} of {len(effects)} shares and clearly hurts at {hurts}."
            )
    return " ".join(sentences)
