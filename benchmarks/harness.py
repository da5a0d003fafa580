"""Provides the timing and reporting that the benchmarks share."""

from __future__ import annotations

import json
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple


class Figure(NamedTuple):
    """A measured value, with the target that it should be at least or at most."""

    name: str
    value: float
    detail: str = ""
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self) -> str:
        target, verdict = "", ""
        if self.at_least is not None:
            target, verdict = f">= {self.at_least:g}", "met" if self.value >= self.at_least else "MISSED"
        elif self.at_most is not None:
            target, verdict = f"<= {self.at_most:g}", "met" if self.value <= self.at_most else "MISSED"
        return f"{self.name:<58}{self.value:>9.3g}  {target:<8}{verdict:<8}{self.detail}"


def best_times(*calls: Callable[[], Any], repeats: int = 5) -> list[float]:
    """Each call's best time after a warm-up. The calls take turns, so that a slow spell hits them alike."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(repeats + 1):
        for call, own in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    return [min(own[1:]) for own in times]


def on_every_core() -> ProcessPoolExecutor:
    """Workers with one thread each."""
    os.environ.update(dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "POLARS_MAX_THREADS"), "1"))
    return ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"))


def in_fresh_process(code: str) -> tuple[Any, float]:
    """Runs `code` alone, and returns its variable `result` and its peak memory in GiB."""
    ending = "\nimport json, resource\nprint(json.dumps([result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss]))"
    if sys.platform == "linux":  # There, ru_maxrss starts at the parent's peak.
        ending = "\nimport json, re\npeak = re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]"
        ending += "\nprint(json.dumps([result, int(peak)]))"
    done = subprocess.run([sys.executable, "-c", code + ending], stdout=subprocess.PIPE, text=True, check=True)
    result, peak = json.loads(done.stdout.splitlines()[-1])
    return result, peak / (2**30 if sys.platform == "darwin" else 2**20)
