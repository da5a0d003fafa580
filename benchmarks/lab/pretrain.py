"""Trains the policy that the package ships as `pretrained`.

Run it with `make pretrained`. If it is started again, it resumes the training.
"""

from __future__ import annotations

import os
from typing import Any

import phantom_market as pm
from phantom_market.common.records import NOT_REPEATED, make_checkpoint
from phantom_market.shop.policy_files import PRETRAINED, read_policy_file, write_pickle

RECIPE: dict[str, Any] = {
    "algo": "apg",
    "population": "moving",
    "hidden": (128, 128, 128),
    "activation": "swiglu",
    "eval_episodes": 1,
    "num_evals": 1,
    # A step is many small kernels, so two devices of one core each are far quicker than one device of two.
    "devices": 2,
    "threads": 2,
}
# The second stage has fewer unusual shops than the population, and more competitors, most of whom the shop cannot see.
LATE_CHANCES = {
    **{"small": 0.25, "sales_only": 0.2, "quiet": 0.25, "wild": 0.05, "slow": 0.08, "lively": 0.15},
    **{"well_priced": 0.07, "mispriced": 0.07, "tight": 0.04, "price_point": 0.06, "closing": 0.04},
    **{"moving_money": 0.08, "moving_cost": 0.05, "moving_valuation": 0.14, "seasonal": 0.03},
    **{"competitor": 0.36, "competitor_seen": 0.4},
}
# Small shops teach most of it, at more than twice the pace. Larger ones then teach it to pool many products' evidence.
STAGES: dict[str, dict[str, Any]] = {
    "pretrained_small": {
        "n_products": 4,
        "n_markets": 30_000,
        "num_envs": 128,
        "steps": 56_000_000,
        "learning_rate": 0.008,
        "max_step_gradient": 2.0,
        "long_lived_share": 0.2,
        "price_test_bonus": 0.14,
    },
    "pretrained": {
        "init_from": "runs/pretrained_small.pkl",
        "n_products": 10,
        "n_markets": 8_000,
        "num_envs": 96,
        "steps": 6_000_000,
        "learning_rate": 0.003,
        "max_step_gradient": 4.0,
        "long_lived_share": 0.1,
        "lead_unseen_competitors": False,
        "seed": 1,
        **{f"{kind}_chance_range": (chance, chance) for kind, chance in LATE_CHANCES.items()},
    },
}


def ship(path: str) -> None:
    """Writes the weights and the options of a run into the package, and nothing of where it ran."""
    record = read_policy_file(path)
    config = {name: value for name, value in record["config"].items() if name not in (*NOT_REPEATED, "init_from")}
    write_pickle(PRETRAINED, make_checkpoint(config, record["params"], record["step"], {"state": {}}))


if __name__ == "__main__":
    os.environ["JAX_NUM_CPU_DEVICES"] = str(RECIPE["devices"])
    for tag, stage in STAGES.items():
        pm.train(**RECIPE, **stage, tag=tag, resume=True)
    ship("runs/pretrained.pkl")
    print(f"Wrote {PRETRAINED}")
