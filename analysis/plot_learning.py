"""Plots the learning curves of all the finished runs in a folder.

python analysis/plot_learning.py runs/published
"""

from pathlib import Path

from matplotlib.figure import Figure

from phantom_market import InputError
from phantom_market.lab.report import learning_by_markets
from phantom_market.results import plots
from phantom_market.results.folder import read_folder
from phantom_market.results.scripts import run_script


def draw(path: Path) -> Figure:
    if not (groups := learning_by_markets(read_folder(path))):
        raise InputError(f"{path} holds no finished run. Give the --out of a run or a study.")
    return plots.learning_panels(groups)


if __name__ == "__main__":
    run_script(__doc__, draw, "learning")
