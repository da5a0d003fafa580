"""Measures how the time and memory of flow map Q-guidance (FMQ) grow with the size of its dataset."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

import phantom_market
from benchmarks.harness import Figure, in_fresh_process


def fmq_figures() -> Iterator[Figure]:
    logged = phantom_market.collect("baseline:surge", episodes=500, noise=0.3)
    arrays = {name: array for name, array in vars(logged).items() if name != "action_scale"}
    repeated: dict[str, Any] = {name: np.concatenate([array] * 10) for name, array in arrays.items()}
    larger = phantom_market.Dataset(**repeated)
    found = []
    with tempfile.TemporaryDirectory() as out:
        for dataset in (logged, larger):
            dataset.save(f"{out}/logs.npz")
            options = {
                "algo": "fmq",
                "dataset": f"{out}/logs.npz",
                "out": out,
                "compile_cache": f"{out}/cache",
                "quiet": True,
            }
            options |= {
                "offline_steps": 0,
                "online_steps": 1000,
                "num_evals": 1,
                "eval_episodes": 1,
                "selector": "one_step",
            }
            found.append(
                in_fresh_process(
                    f"import phantom_market\nresult = phantom_market.train(**{options!r})['log'][-1]['sps']"
                )
            )
    (few, small_peak), (many, large_peak) = found
    yield Figure(
        "an FMQ update with 500,000 rows / with 50,000",
        few / many,
        f"{1e3 / many:.1f} and {1e3 / few:.1f} ms",
        at_most=1.3,
    )
    growth = (large_peak - small_peak) * 2**30 / (larger.nbytes - logged.nbytes)
    yield Figure(
        "its extra memory / the extra data", growth, f"peaks of {large_peak:.2f} and {small_peak:.2f} GiB", at_most=3
    )
