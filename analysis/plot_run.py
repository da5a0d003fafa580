"""Plots one run's learning curves. Without a file, it plots the newest finished run in runs/.

python analysis/plot_run.py [runs/<tag>.json]
"""

from pathlib import Path

from matplotlib.figure import Figure

from phantom_market import InputError, load_run
from phantom_market.results import plots
from phantom_market.results.folder import read_folder
from phantom_market.results.scripts import run_script


def draw(path: Path) -> Figure:
    return plots.run_curves(load_run(path.with_suffix(".json") if path.suffix == ".pkl" else path))


def newest_run() -> Path:
    if not (logs := [Path("runs", name) for name in read_folder("runs").runs]):
        raise InputError("runs/ holds no finished run. Name a run's JSON file.")
    return max(logs, key=lambda path: path.stat().st_mtime)


if __name__ == "__main__":
    run_script(__doc__, draw, "", newest_run)
