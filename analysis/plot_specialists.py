"""Compares a policy trained on many markets with specialists, each trained on one named market.

It needs the results of `phantom sweep --specialists`.

python analysis/plot_specialists.py DIR
"""

from pathlib import Path

from matplotlib.figure import Figure

from phantom_market.results import plots
from phantom_market.results.scripts import read_result, run_script


def draw(path: Path) -> Figure:
    return plots.specialists(read_result(path, "sweep")["specialists"])


if __name__ == "__main__":
    run_script(__doc__, draw, "specialists")
