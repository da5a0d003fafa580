"""Plots each policy's score against the agents' share of visits, from `phantom benchmark`'s results.

python analysis/plot_benchmark.py DIR
"""

from pathlib import Path

from matplotlib.figure import Figure

from phantom_market.results import plots
from phantom_market.results.scripts import read_result, run_script


def draw(path: Path) -> Figure:
    return plots.benchmark_curves(read_result(path, "benchmark"))


if __name__ == "__main__":
    run_script(__doc__, draw, "benchmark")
