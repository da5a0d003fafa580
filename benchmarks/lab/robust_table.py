"""Computes the table in docs/results.md of the share of agents that PPO trains at against the share it is tested at.

Run `python -m benchmarks.lab.robust_table`. The runs are trained into runs/robust, unless they are there already.
"""

from __future__ import annotations

from typing import Any

import phantom_market as pm
from benchmarks.lab.wide_tables import Rows, print_tables

SEEDS = 0, 1, 2
TESTED_AT = 0, 0.1, 0.35, 0.6, 0.8
TRAINED_AT: dict[str, dict[str, Any]] = {
    "0.1": {"alpha": 0.1, "robust_radius": 0},
    "0.6": {"alpha": 0.6, "robust_radius": 0},
    "0.1 ± 0.5, by the adversary": {"alpha": 0.1, "robust_radius": 0.5, "robust_training": "adversary"},
    "0.1 ± 0.5, covered (the default)": {"alpha": 0.1, "robust_radius": 0.5},
}


def trained(tag: str, **options: Any) -> str:
    pm.train(out="runs/robust", tag=tag, resume=True, quiet=True, num_evals=1, eval_episodes=1, **options)
    return f"runs/robust/{tag}.pkl"


def shares() -> Rows:
    yield ["Trained at", *(f"Tested at {alpha}" for alpha in TESTED_AT)]
    for row, (name, options) in enumerate(TRAINED_AT.items()):
        policies = [trained(f"row{row}_s{seed}", seed=seed, **options) for seed in SEEDS]
        cells = pm.evaluate(policies, robust_radius=0, vary={"alpha": TESTED_AT}, episodes=2)["vary"]
        yield [name, *(f"{cell['score']['mean']:.3f}" for cell in cells)]


if __name__ == "__main__":
    print_tables(shares)
