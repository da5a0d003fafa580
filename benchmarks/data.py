"""How FMQ and the fits scale with their rows."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import ndtr

import phantom_market
from benchmarks.harness import Figure, in_fresh_process


def fmq_figures() -> Iterator[Figure]:
    logged = phantom_market.collect("baseline:surge", episodes=500, noise=0.3)
    arrays = {name: array for name, array in vars(logged).items() if name != "action_scale"}
    larger = phantom_market.Dataset(**{name: np.concatenate([array] * 10) for name, array in arrays.items()})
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


def _write_sales(path: Path, rows: int) -> None:
    """A thousand rows for each series, twenty products for each store, and prices in cents."""
    rng, series = np.random.default_rng(0), np.arange(rows) // 1000
    valuation = rng.uniform(2, 6, series[-1] + 1)[series]
    price, deal = np.round(valuation * rng.uniform(0.6, 1.3, rows), 2), rng.integers(2, size=rows)
    units = rng.poisson(200 * ndtr((valuation - price) / (0.25 * valuation)) * (1 + 0.3 * deal))
    pl.DataFrame({"store": series // 20, "sku": series % 20, "price": price, "units": units, "deal": deal}).write_csv(
        path
    )


def _write_events(path: Path, rows: int) -> None:
    phantom_market.simulate(sessions=round(rows / 3.54), out=path)  # A default session has 3.54 events.


def fit_figures() -> Iterator[Figure]:
    calls = {
        "fit sales": "fit_sales(path, controls='deal')",
        "fit behaviour": "fit_behaviour(path)",
        "audit": "audit(path)",
    }
    with tempfile.TemporaryDirectory() as folder:
        for rows in (10**6, 10**7):
            _write_sales(Path(folder, f"sales{rows}.csv"), rows)
            _write_events(Path(folder, f"events{rows}.csv"), rows)
        for name, call in calls.items():
            (few, _), (many, peak) = (
                in_fresh_process(
                    "import time, phantom_market\n"
                    f"path = '{folder}/{'sales' if 'sales' in name else 'events'}{rows}.csv'\n"
                    f"start = time.perf_counter()\nphantom_market.{call}\nresult = time.perf_counter() - start"
                )
                for rows in (10**6, 10**7)
            )
            yield Figure(
                f"{name} on ten million rows / on one million", many / few, f"{many:.1f} s and {few:.1f} s", at_most=12
            )
            yield Figure("its peak memory, GiB", peak, at_most=4)
