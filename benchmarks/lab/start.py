"""Times whole commands, start-up included, and compares them with an earlier release in the same run."""

from __future__ import annotations

import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure
from benchmarks.lab.processes import MAIN_JOB, ROOT, Checkout

RELEASE = "8c1acaf"
_TURNS = 3
# Each command, whether it finds the cache of the one before it, and the most that it may take of the release's time.
_COMMANDS = {
    "--smoke": ("train --smoke --tag smoke{turn}", False, None),
    "--smoke, warm": ("train --smoke --tag warm_smoke{turn}", True, None),
    "the main job": (MAIN_JOB + " --seed {turn} --tag main{turn}", False, 1.05),
    "the main job, warm": (MAIN_JOB + " --seed {turn} --tag warm_main{turn}", True, None),
    "a smoke sweep of six runs": ("sweep --smoke --n_markets 10,100 --out sweep{turn}", False, 0.6),
}


def _spread(times: list[float]) -> str:
    return f"{statistics.median(times):.1f} s ({min(times):.1f} to {max(times):.1f})"


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        both = Checkout(ROOT, Path(folder)), Checkout.of_commit(RELEASE, Path(folder))
        cache = ""
        for index, (name, (command, is_warm, target)) in enumerate(_COMMANDS.items()):
            cache = cache if is_warm else str(index)
            # The two take turns, so that a slow spell hits them alike.
            turns = [[one.seconds(command.format(turn=n), f"{cache}-{n}") for one in both] for n in range(_TURNS)]
            ours, theirs = (list(times) for times in zip(*turns, strict=True))
            ratio = statistics.median(ours) / statistics.median(theirs)
            yield Figure(f"{name} / {RELEASE}", ratio, f"{_spread(ours)} and {_spread(theirs)}", at_most=target)
        scores = [statistics.mean(one.score(f"main{turn}") for turn in range(_TURNS)) for one in both]
    yield Figure("the main job's score over three seeds", scores[0], f"{RELEASE}: {scores[1]:.4f}", at_least=0.94)
