"""Measures how much faster a run trains on all of a CPU's cores than on one."""

from __future__ import annotations

import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure
from benchmarks.lab.processes import ROOT, Checkout

_TURNS = 3
# Each run, and the least gain that two cores should give it.
_RUNS = {
    "PPO": ("--algo ppo", 1.4),
    "APG in wide markets": ("--algo apg --population wide --steps 4e5", 1.6),
}


def _speed(checkout: Checkout, flags: str) -> float:
    checkout.seconds(f"train {flags} --tag timed --overwrite", "shared")
    return checkout.steps_per_second("timed")


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        checkout = Checkout(ROOT, Path(folder))
        for name, (flags, least) in _RUNS.items():
            turns = [(_speed(checkout, flags), _speed(checkout, f"{flags} --threads 1")) for _ in range(_TURNS)]
            every, one = (statistics.median(speeds) for speeds in zip(*turns, strict=True))
            yield Figure(
                f"{name}: all cores / one", every / one, f"{every:,.0f} and {one:,.0f} steps/s", at_least=least
            )
