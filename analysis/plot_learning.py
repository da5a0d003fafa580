"""Plots the learning curves of all the finished runs in a folder.

python analysis/plot_learning.py runs/published
"""

from pathlib import Path

from matplotlib.figure import Figure

from phantom_market import InputError
from phantom_market.results import plots
from phantom_market.results.folder import curves_by_size, read_folder
from phantom_market.results.scripts import run_script


def draw(path: Path) -> Figure:
    if not (groups := curves_by_size(read_folder(path).runs.values())):
        raise InputError(f"{path} holds no finished run. Give the --out of a run or a study.")
    return plots.learning_curves(groups)


if __name__ == "__main__":
    run_script(__doc__, draw, "learning")
