"""Plots the held-out and training scores against the number of training markets.

python analysis/plot_scaling.py runs/published
"""

from pathlib import Path

from matplotlib.figure import Figure

from phantom_market import InputError
from phantom_market.lab.report import scaling_by_markets
from phantom_market.results import plots
from phantom_market.results.folder import read_folder
from phantom_market.results.scripts import run_script


def draw(path: Path) -> Figure:
    if not (curves := scaling_by_markets(read_folder(path))):
        raise InputError(f"{path} holds no finished run on a population. Give the --out of a sweep.")
    return plots.scaling_panels(curves)


if __name__ == "__main__":
    run_script(__doc__, draw, "scaling")
