"""Times whole commands, start-up included."""

from __future__ import annotations

import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure
from benchmarks.lab.processes import MAIN_JOB, ROOT, Checkout

_TURNS = 3
# Each command, and its cache of compiled code. The first command to name a cache finds it empty.
_COMMANDS = {
    "--smoke": ("train --smoke --tag smoke{turn}", "smoke"),
    "--smoke, warm": ("train --smoke --tag warm_smoke{turn}", "smoke"),
    "the main job": (MAIN_JOB + " --seed {turn} --tag main{turn}", "main"),
    "the main job, warm": (MAIN_JOB + " --seed {turn} --tag warm_main{turn}", "main"),
    "a smoke sweep of six runs": ("sweep --smoke --n_markets 10,100 --out sweep{turn}", "sweep"),
}


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        checkout = Checkout(ROOT, Path(folder))
        for name, (command, cache) in _COMMANDS.items():
            times = [checkout.seconds(command.format(turn=turn), f"{cache}-{turn}") for turn in range(_TURNS)]
            yield Figure(f"{name}, seconds", statistics.median(times), f"{min(times):.1f} to {max(times):.1f}")
        score = statistics.mean(checkout.score(f"main{turn}") for turn in range(_TURNS))
    yield Figure("the main job's score over three seeds", score, at_least=0.94)


def usable_figures() -> Iterator[Figure]:
    """The runs that give a policy for a real shop, once each and from an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        checkout = Checkout(ROOT, Path(folder))
        for population, least in (("wide", 0.947), ("dynamic", 0.92)):
            command = f"train --population {population} --algo apg --n_markets 1000 --tag {population}"
            yield Figure(f"APG in {population} markets, seconds", checkout.seconds(command, population))
            yield Figure(f"APG in {population} markets, score", checkout.score(population), at_least=least)
