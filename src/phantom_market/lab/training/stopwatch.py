"""Measures how much of a run's time goes to compiling, training, evaluating and saving."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

import jax

ACCOUNTS = ("compile_seconds", "train_seconds", "eval_seconds", "save_seconds")


class Stopwatch:
    """Books every second to one of `ACCOUNTS`. JAX says when it traces and compiles."""

    def __init__(self, earlier: Mapping[str, float]) -> None:
        self.seconds = {name: earlier.get(name, 0.0) for name in ("t", *ACCOUNTS)}
        self._mark = time.time()
        self._compiling: list[tuple[float, float]] = []

    def book(self, account: str | None) -> float:
        """Books the time since the last call, less any compiling, and returns that much."""
        now, compiling, covered = time.time(), 0.0, self._mark
        for start, end in sorted(self._compiling):  # Spans nest, and must count once.
            compiling += max(0.0, end - max(start, covered))
            covered = max(covered, end)
        elapsed, self._mark, self._compiling = max(now - self._mark, compiling), now, []
        self.seconds["t"] += elapsed
        self.seconds["compile_seconds"] += compiling
        if account:
            self.seconds[account] += elapsed - compiling
        return elapsed - compiling

    def wait_for(self, compiling: threading.Thread) -> None:
        start = time.time()
        compiling.join()
        self._compiling.append((start, time.time()))

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        own = threading.get_ident()  # What compiles beside the run takes none of its time.

        def note(event: str, start_time: float, end_time: float, **_: Any) -> None:
            if event.startswith("/jax/core/compile/") and threading.get_ident() == own:
                self._compiling.append((start_time, end_time))

        jax.monitoring.register_event_time_span_listener(note)
        try:
            yield
        finally:
            jax.monitoring.unregister_event_time_span_listener(note)
