"""Measures a run between evaluations: its speed, time left, memory and the learner's diagnostics."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Collection

import numpy as np
import psutil

from phantom_market.common import console
from phantom_market.common.records import Row
from phantom_market.lab.learners.snapshot import Snapshot
from phantom_market.lab.training import machine
from phantom_market.lab.training.stopwatch import Stopwatch

HEADER = f"{'step':>14}  {'time':>7}  {'steps/s':>9}  {'held-out':>8}  {'validation':>10}  {'training':>8}"


def as_line(row: Row) -> str:
    return (
        f"{row['step']:>14,}  {console.duration(row['t']):>7}  {row['sps']:>9,.0f}  {row['score']:>8.3f}  "
        f"{row['validation_score']:>10.3f}  {row['train_score']:>8.3f}"
    )


class Meter:
    """`latest` names the figures for which a row takes the newest value rather than the mean."""

    def __init__(
        self, end: int, latest: Collection[str], stopwatch: Stopwatch, show: Callable[[float, str], None]
    ) -> None:
        self._end, self._latest, self._stopwatch, self._show = end, latest, stopwatch, show
        self._epochs: list[tuple[int, float, dict[str, float]]] = []
        self._first: tuple[int, float] | None = None

    def add_epoch(self, snapshot: Snapshot, steps: int, seconds: float) -> None:
        self._epochs.append((steps, seconds, snapshot.diagnostics))
        self._first = self._first or (snapshot.step, time.monotonic())
        speed, done = steps / max(seconds, 1e-9), snapshot.step - self._first[0]
        # Evaluations take time too, so the estimate comes from the clock and not from `speed`.
        pace = (time.monotonic() - self._first[1]) / done if done else 1 / speed
        left = console.duration((self._end - snapshot.step) * pace)
        self._show(snapshot.step, f"Training: step {snapshot.step:,}, {speed:,.0f} steps/s, {left} left")

    def take_row(self, snapshot: Snapshot) -> Row:
        """The figures of the epochs since the last row."""
        clock = self._stopwatch.seconds
        epochs, self._epochs = self._epochs or [(snapshot.step, clock["train_seconds"], snapshot.diagnostics)], []
        steps, seconds, diagnostics = zip(*epochs, strict=True)
        on_device = machine.device_memory("peak_bytes_in_use")
        return {
            "t": round(clock["t"], 3),
            "sps": round(sum(steps) / max(sum(seconds), 1e-9), 1),
            **{
                name: value if name in self._latest else float(np.mean([d[name] for d in diagnostics if name in d]))
                for name, value in snapshot.diagnostics.items()
            },
            **{name: round(value, 3) for name, value in clock.items()},
            "host_memory_mb": round(_peak_host_bytes() / 2**20),
            "device_memory_mb": on_device and round(on_device / 2**20),
        }


def _peak_host_bytes() -> int:
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
