"""Plots a policy's score as one or two fields of the market vary, such as alpha and the robust radius.

phantom evaluate RUN.pkl --vary alpha=0,0.4,0.8 --vary robust_radius=0,0.2 --out grid.json
python analysis/plot_grid.py grid.json
"""

from pathlib import Path

from matplotlib.figure import Figure

from phantom_market.results import plots
from phantom_market.results.scripts import read_result, run_script


def draw(path: Path) -> Figure:
    return plots.varied_scores(read_result(path, "evaluation"))


if __name__ == "__main__":
    run_script(__doc__, draw, "grid")
