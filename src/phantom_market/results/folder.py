"""Reads the runs and studies in a folder of results, and notes which files cannot be used and why."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from phantom_market.common.console import counted
from phantom_market.common.errors import InputError
from phantom_market.common.reading import read_json
from phantom_market.common.writes import StrPath
from phantom_market.results.groups import Run, grouped, settings_of
from phantom_market.results.runs import is_run
from phantom_market.results.scaling import scaling_points

_KINDS = ("sweep", "benchmark", "search", "evaluation", "backtest")
# What a run, a study or a report leaves beside its JSON.
_COMPANIONS = (".pkl", ".html", ".png", ".svg", ".pdf", ".tex", ".journal")


@dataclasses.dataclass
class Folder:
    """runs: the finished ones, by file name. documents: studies and evaluations, by file name."""

    path: Path
    runs: dict[str, Run] = dataclasses.field(default_factory=dict)
    documents: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)

    def of_kind(self, kind: str) -> dict[str, dict[str, Any]]:
        return {name: document for name, document in self.documents.items() if document["kind"] == kind}


def read_folder(path: StrPath) -> Folder:
    folder = Folder(Path(path))
    if not folder.path.is_dir():
        raise InputError(f"{path} is not a folder. Give the --out of a run or a study.")
    for file in sorted(folder.path.iterdir()):
        if file.name.startswith(".") or file.is_dir() or file.suffix in _COMPANIONS or file.name == "benchmark.csv":
            continue
        try:
            data: Any = read_json(file, "file") if file.suffix == ".json" else None
        except InputError as error:
            folder.left_out[file.name] = "torn, or not valid JSON" if error.__cause__ else str(error)
            continue
        if is_run(data):
            if problem := _problem_with(data):
                folder.left_out[file.name] = problem
            else:
                folder.runs[file.name] = data
        elif isinstance(data, dict) and data.get("kind") in _KINDS:
            folder.documents[file.name] = data
        else:
            folder.left_out[file.name] = "not a run or a result"
    return folder


def _problem_with(run: Run) -> str | None:
    if run["status"] != "finished":
        return f"{run['status']}, not finished" + (f": {run['error']}" if run.get("error") else "")
    try:
        final, config = run["final"], run["config"]
        numbers = [*final["scores"]["heldout"], *final["scores"]["train"], *final["heldout"]["ci95"], final["steps"]]
        numbers += [
            final["train"]["mean"],
            final["static"]["mean"],
            config["n_markets"],
            config["seed"],
            run["log"][-1]["t"],
        ]
        numbers += [row[name] for row in run["log"] for name in ("step", "score", "train_score")]
        is_whole = all(isinstance(x, int | float) for x in numbers) and {"tag", "mode", "algo"} <= config.keys()
    except (KeyError, TypeError, IndexError):
        is_whole = False
    return None if is_whole else "a finished run whose log lacks its scores"


def scaling_curves(runs: Iterable[Run]) -> dict[str, list[dict[str, Any]]]:
    """`scaling_points` for each group of runs that trained on a population."""
    groups = grouped((run for run in runs if run["config"]["mode"] == "scaling"), settings_of)
    return {label: scaling_points(group) for label, group in groups.items()}


def curves_by_size(runs: Iterable[Run]) -> dict[str, list[Run]]:
    """Runs that differ only by their seed, under a label for a legend."""
    runs, found = list(runs), {}
    has_sizes = len({run["config"]["n_markets"] for run in runs}) > 1
    for label, group in grouped(runs, settings_of).items():
        for size in sorted({run["config"]["n_markets"] for run in group}):
            words = [label, counted(size, "market") if has_sizes or not label else ""]
            found[", ".join(filter(None, words))] = [run for run in group if run["config"]["n_markets"] == size]
    return found
