"""Trains the policy that the package ships as `pretrained`: `make pretrained`. Started again, it goes on."""

from __future__ import annotations

import phantom_market as pm
from phantom_market.files.pickles import PRETRAINED, read_policy_file, write_pickle
from phantom_market.files.records import make_checkpoint
from phantom_market.options.config import NOT_REPEATED

RECIPE = {
    "algo": "apg",
    "population": "wide",
    "n_markets": 30_000,
    "steps": 24_000_000,
    "num_envs": 64,
    "hidden": (48, 48),
    "threads": 1,
}


def ship(path: str) -> None:
    """Writes the weights and the options of a run into the package, and nothing of where it ran."""
    record = read_policy_file(path)
    config = {name: value for name, value in record["config"].items() if name not in NOT_REPEATED}
    write_pickle(PRETRAINED, make_checkpoint(config, record["params"], record["step"], {"state": {}}))


if __name__ == "__main__":
    pm.train(**RECIPE, tag="pretrained", resume=True)
    ship("runs/pretrained.pkl")
    print(f"Wrote {PRETRAINED}")
