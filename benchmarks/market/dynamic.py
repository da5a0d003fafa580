"""Measures the speed of the dynamic market and of its planner."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import phantom_market as pm
from benchmarks.harness import Figure, best_times
from benchmarks.lab.processes import ROOT, Checkout
from benchmarks.market.stepping import ENVS, STEPS, population_stepper
from phantom_market.lab.evaluation.best_results import best_results, planned_in
from phantom_market.lab.learners.resolve import resolve
from phantom_market.lab.options.config import Config
from phantom_market.market.populations.solved import solve
from phantom_market.market.runtime.compiling import prepare_jax

PARTS = ("stock", "competitor", "memory", "watcher")


def with_parts(*parts: str) -> dict[str, Any]:
    """The ranges that give every shop of the dynamic population exactly these `PARTS`."""
    return {f"{part}_chance_range": (float(part in parts),) * 2 for part in PARTS}


def figures() -> Iterator[Figure]:
    prepare_jax()
    wide, dynamic = best_times(
        population_stepper(population="wide"),
        population_stepper(population="dynamic", **with_parts(*PARTS)),
        repeats=12,
    )
    detail = f"{ENVS * STEPS / dynamic:,.0f} and {ENVS * STEPS / wide:,.0f} steps/s"
    yield Figure("a step with all four parts / a wide step", dynamic / wide, detail, at_most=1.5)

    settings = resolve({"population": "dynamic"}).settings
    markets = solve(settings, pm.sample_markets(512, split="heldout", population="dynamic"), "held-out markets")
    start = time.perf_counter()
    best_results(settings, markets, Config.eval_episodes)
    planning = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as folder:
        training = Checkout(ROOT, Path(folder)).seconds("train --algo apg --population wide --quiet", "apg")
    detail = f"{planning:.0f} s for {Config.eval_episodes * planned_in(markets).sum():,} episodes, and {training:.0f} s"
    yield Figure("planning the held-out markets / the default APG run", planning / training, detail, at_most=1)
