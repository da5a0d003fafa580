"""Trains the policy that the package ships as `pretrained`: `make pretrained`. Started again, it goes on."""

from __future__ import annotations

import os

import phantom_market as pm
from phantom_market.files.pickles import PRETRAINED, read_policy_file, write_pickle
from phantom_market.files.records import make_checkpoint
from phantom_market.options.config import NOT_REPEATED

RECIPE = {
    "algo": "apg",
    "population": "varied",
    "n_products": 4,
    "n_markets": 50_000,
    "steps": 44_000_000,
    "num_envs": 128,
    "hidden": (96, 96, 96),
    "learning_rate": 0.006,
    "long_lived_share": 0.2,
    "eval_episodes": 1,
    # A step is many small kernels, so two devices of one core each are far quicker than one device of two.
    "devices": 2,
    "threads": 2,
}


def ship(path: str) -> None:
    """Writes the weights and the options of a run into the package, and nothing of where it ran."""
    record = read_policy_file(path)
    config = {name: value for name, value in record["config"].items() if name not in NOT_REPEATED}
    write_pickle(PRETRAINED, make_checkpoint(config, record["params"], record["step"], {"state": {}}))


if __name__ == "__main__":
    os.environ["JAX_NUM_CPU_DEVICES"] = str(RECIPE["devices"])
    pm.train(**RECIPE, tag="pretrained", resume=True)
    ship("runs/pretrained.pkl")
    print(f"Wrote {PRETRAINED}")
