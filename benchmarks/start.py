"""Whole-process times, beside the first release's in the same run; and an accelerator's speed."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import Figure

FIRST_RELEASE = "f3b1c80"
ROOT = Path(__file__).parents[1]
_MAIN_JOB = "--mode", "scaling", "--n_markets", "100"
_SMOKE_ROUNDS = 5


def _train(root: Path, cache: Path, *flags: str) -> tuple[float, dict[str, Any]]:
    """The seconds that `train.py` of a checkout takes, and its log."""
    environment = os.environ | {"PYTHONPATH": str(root / "src"), "PHANTOM_COMPILE_CACHE": str(cache)}
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, root / "train.py", *flags, "--quiet", "--tag", "run", "--out", out],
            env=environment,
            check=True,
        )
        return time.perf_counter() - start, json.loads(Path(out, "run.json").read_text())


def _speed(*logs: dict[str, Any]) -> float:
    return float(statistics.median(row["sps"] for log in logs for row in log["log"]))


def _spread(times: list[float]) -> str:
    return f"{statistics.median(times):.1f} s ({min(times):.1f} to {max(times):.1f})"


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder, first = Path(name), Path(name, "first")
        first.mkdir()
        archive = subprocess.run(
            ["git", "archive", FIRST_RELEASE, "src", "train.py"], cwd=ROOT, stdout=subprocess.PIPE, check=True
        )
        subprocess.run(["tar", "-x", "-C", first], input=archive.stdout, check=True)

        # A few seconds of a slow spell decide a single smoke run, so the three kinds take turns.
        firsts, colds, warms = [], [], []
        for turn in range(_SMOKE_ROUNDS):
            firsts.append(_train(first, folder, "--smoke")[0])
            colds.append(_train(ROOT, folder / f"smoke{turn}", "--smoke")[0])
            warms.append(_train(ROOT, folder / f"smoke{turn}", "--smoke")[0])
        for state, times, target in (("an empty", colds, 0.6), ("a warm", warms, 0.3)):
            yield Figure(
                f"--smoke with {state} cache / the first release",
                statistics.median(times) / statistics.median(firsts),
                f"{_spread(times)} and {_spread(firsts)}",
                at_most=target,
            )

        # Ours run on both sides of the first release's, so that a slow spell hits them alike.
        runs = [_train(ROOT, folder / "main", *_MAIN_JOB)]
        before, old = _train(first, folder, *_MAIN_JOB)
        runs += [_train(ROOT, folder / "main", *_MAIN_JOB, "--seed", seed) for seed in "12"]
    detail = f"{runs[0][0]:.1f} s and {before:.1f} s; {runs[1][0]:.1f} s with a warm cache"
    yield Figure("the default run with an empty cache / the first release", runs[0][0] / before, detail, at_most=0.5)
    scores = [log["final"]["heldout"]["mean"] for _, log in runs]
    yield Figure(
        "its held-out score over three seeds",
        statistics.mean(scores),
        ", ".join(f"{s:.4f}" for s in scores),
        at_least=0.94,
    )
    speeds = _speed(*(log for _, log in runs)), _speed(old)
    yield Figure(
        "training steps/s / the first release's",
        speeds[0] / speeds[1],
        f"{speeds[0]:,.0f} and {speeds[1]:,.0f}",
        at_least=1.3,
    )


def accelerator_figures() -> Iterator[Figure]:
    """The default runs on whatever device JAX finds."""
    for name, flags in {
        "PPO": (),
        "APG, wide": ("--algo", "apg", "--population", "wide", "--n_markets", "1000"),
    }.items():
        with tempfile.TemporaryDirectory() as cache:
            seconds, log = _train(ROOT, Path(cache), *flags, "--num_evals", "20")
        where = f"{log['config']['devices']} x {log['config']['platform']}"
        yield Figure(
            f"{name}: million steps/s",
            _speed(log) / 1e6,
            f"on {where}" + "; no accelerator was found" * ("cpu" in where),
        )
        reached = [row["t"] + seconds - log["log"][-1]["t"] for row in log["log"] if row["validation_score"] >= 0.94]
        detail = f"from an empty cache; {log['final']['validation']['mean']:.3f} after {seconds:.0f} s"
        yield Figure(f"{name}: seconds to a validation score of 0.94", min(reached, default=float("inf")), detail)
