"""Plots a policy's prices in one episode beside those of the oracle, which knows the true demand.

phantom evaluate RUN.pkl --trace 0 --out episode.json
python analysis/plot_episode.py episode.json
"""

from pathlib import Path

from matplotlib.figure import Figure

from phantom_market.results import plots
from phantom_market.results.scripts import read_result, run_script


def draw(path: Path) -> Figure:
    return plots.episode(read_result(path, "evaluation"))


if __name__ == "__main__":
    run_script(__doc__, draw, "episode")
