"""What happens between a learner's epochs: checks, evaluations, checkpoints and stops."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import math
import os
import platform
import sys
import time
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import psutil

from phantom_market import console
from phantom_market.errors import Interrupted, RunFailed
from phantom_market.files.io import FORMAT, plain, write_json
from phantom_market.files.pickles import write_pickle
from phantom_market.files.runs import RunFiles
from phantom_market.learners.job import Snapshot
from phantom_market.market.layout import OBSERVATION_VERSION
from phantom_market.market_sets import MarketSet
from phantom_market.options.config import Config
from phantom_market.options.sizes import Plan
from phantom_market.signals import Stop
from phantom_market.training import machine
from phantom_market.training.judge import judge
from phantom_market.training.stopwatch import Stopwatch
from phantom_market.training.trackers import Trackers

# Figures for which a row takes the newest value rather than the mean.
_LATEST = ("learning_rate", "epsilon", "skipped_updates", "bad_actions", "market_steps")
HEADER = f"{'step':>14}  {'time':>7}  {'steps/s':>9}  {'held-out':>8}  {'validation':>10}  {'training':>8}"


@dataclasses.dataclass
class History:
    """What a checkpoint carries beside the learner, so that it alone is enough to go on."""

    run_id: str = dataclasses.field(default_factory=lambda: os.environ.get("WANDB_RUN_ID") or uuid.uuid4().hex[:16])
    log: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    resumes: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    best: dict[str, float] | None = None


def snapshot_in(record: Mapping[str, Any]) -> Snapshot:
    learner = record["learner"]
    seen = np.unpackbits(learner["seen"], count=record["n_markets"]).astype(bool)
    return Snapshot(
        record["step"], record["params"], learner["state"], learner["cursors"], seen, learner["diagnostics"]
    )


def versions() -> dict[str, Any]:
    packages = ("phantom-market", "jax", "jaxlib", "brax", "flax", "optax", "numpy")
    found: dict[str, Any] = {"python": platform.python_version(), "observation": OBSERVATION_VERSION}
    for package in packages:
        try:
            found[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:  # Run from its source, as in a Ray job.
            found[package] = None
    return found


def _peak_host_bytes() -> int:
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


@dataclasses.dataclass
class Session:
    """Every host has one, and only the first evaluates and writes.

    extras: what else goes into each `.pkl`. last: the newest snapshot whose numbers are all finite.
    """

    config: Config
    plan: Plan
    files: RunFiles
    sets: Mapping[str, MarketSet]
    history: History
    extras: dict[str, Any]
    stopwatch: Stopwatch
    stop: Stop
    show_progress: Callable[[float, str], None]
    last: Snapshot | None = None

    def __post_init__(self) -> None:
        self._is_writer = jax.process_index() == 0
        self._say = console.speaker(self.config.quiet or not self._is_writer)
        self._trackers = Trackers(dataclasses.replace(self.config, tracker=()), "", 0)
        self._versions = versions()
        self._saved_at = self._begun_at = time.monotonic()
        self._since_row: list[tuple[int, float, dict[str, float]]] = []
        self._first_epoch_end = 0

    def open(self) -> None:
        if self._is_writer:
            self._write_log("running")
            self._trackers = Trackers(self.config, self.history.run_id, self.plan.start)
            self._say(HEADER)
        self.stopwatch.book(None)

    def report(self, snapshot: Snapshot) -> None:
        """The learner calls this before its first epoch and after each one."""
        before = self.last.step if self.last else self.plan.start
        trained = snapshot.step - before
        self.stop.at_once = False
        seconds = self.stopwatch.book("train_seconds" if trained else None)
        numbers = [*jax.tree.leaves((snapshot.params, snapshot.state)), *snapshot.diagnostics.values()]
        if not all(np.isfinite(leaf).all() for leaf in numbers):
            raise self._diverged(snapshot.step)
        cursors, seen, signal = machine.across_hosts(snapshot, self.stop.signal)
        if self.last and self.last.seen is not None:
            seen = seen | self.last.seen
        snapshot = dataclasses.replace(snapshot, cursors=cursors, seen=seen)

        if trained:
            self._since_row.append((trained, seconds, snapshot.diagnostics))
            self._show(snapshot.step, trained / max(seconds, 1e-9))
        evaluations_done = (step * self.config.num_evals // self.plan.end for step in (before, snapshot.step))
        ends_a_phase = trained and snapshot.step == self.config.offline_steps
        is_due = (len(set(evaluations_done)) > 1 or ends_a_phase) and snapshot.step < self.plan.end
        if self._is_writer and is_due and not signal:
            self._evaluate(snapshot, is_final=False)
        elif trained or not self.last:
            self.last = snapshot
            if self._is_writer and trained and time.monotonic() - self._saved_at >= 60 * self.config.checkpoint_minutes:
                self._save_checkpoint()
                self._write_log("running")
        self.stopwatch.book("save_seconds")
        if signal := signal or (self.stop.signal if jax.process_count() == 1 else 0):
            raise Interrupted(signal)
        # Until an epoch has ended there is nothing to lose, and much compiling to wait for.
        self.stop.at_once = not trained and jax.process_count() == 1

    def finish(self) -> dict[str, Any]:
        """Evaluates the last weights in full, and writes the finished run."""
        assert self.last is not None and self.last.seen is not None
        self.stop.at_once = False
        if not self._is_writer:
            return self._document("finished")
        final = {
            "steps": self.last.step,
            "markets_seen": int(self.last.seen.sum()),
            **self._evaluate(self.last, is_final=True),
            "best": self.history.best,
        }
        write_pickle(self.files.policy, self._record())
        document = self._write_log("finished", final)
        self._trackers.close("finished")
        return document

    def abort(self, status: str, reason: str | None = None) -> None:
        """Saves the last good weights of a run that was `interrupted` or has `failed`."""
        self.stop.at_once = False
        if not self._is_writer:
            return
        try:
            if self.last:
                self._save_checkpoint()
                write_pickle(self.files.policy, self._record())
        finally:
            self._write_log(status, error=reason)
            self._trackers.close(status)

    def _evaluate(self, snapshot: Snapshot, is_final: bool) -> dict[str, Any]:
        scores, final = judge(self.config, self.sets, snapshot.params, is_final)
        self.stopwatch.book("eval_seconds")
        if not all(map(math.isfinite, scores.values())):
            raise self._diverged(snapshot.step)
        self.last = snapshot
        # A run killed just before its end has this step's row already.
        earlier = self.history.log.pop() if self.history.log and self.history.log[-1]["step"] == snapshot.step else {}
        row = {"step": snapshot.step, **self._measurements(snapshot), **earlier, **scores}
        self.history.log.append(row)
        self._since_row.clear()

        is_best = not self.history.best or row["validation_score"] > self.history.best["validation_score"]
        if is_best:
            self.history.best = {name: row[name] for name in ("step", "validation_score")}
        self._trackers.log(row)
        self._save_checkpoint(is_best)
        if not is_final:
            self._write_log("running")
        self._say(
            f"{row['step']:>14,}  {console.duration(row['t']):>7}  {row['sps']:>9,.0f}  {row['score']:>8.3f}  "
            f"{row['validation_score']:>10.3f}  {row['train_score']:>8.3f}"
        )
        return final

    def _measurements(self, snapshot: Snapshot) -> dict[str, Any]:
        """Speed, time, memory, and the learner's figures averaged since the last row."""
        epochs = self._since_row or [(snapshot.step, self.stopwatch.seconds["train_seconds"], snapshot.diagnostics)]
        steps, seconds, diagnostics = zip(*epochs, strict=True)
        on_device = machine.device_memory("peak_bytes_in_use")
        return {
            "t": round(self.stopwatch.seconds["t"], 3),
            "sps": round(sum(steps) / max(sum(seconds), 1e-9), 1),
            **{
                name: value if name in _LATEST else float(np.mean([d[name] for d in diagnostics if name in d]))
                for name, value in snapshot.diagnostics.items()
            },
            **{name: round(value, 3) for name, value in self.stopwatch.seconds.items()},
            "host_memory_mb": round(_peak_host_bytes() / 2**20),
            "device_memory_mb": on_device and round(on_device / 2**20),
        }

    def _show(self, step: int, speed: float) -> None:
        if not self._first_epoch_end:
            self._first_epoch_end, self._begun_at = step, time.monotonic()
        # Evaluations take time too, so the estimate comes from the clock and not from `speed`.
        done = step - self._first_epoch_end
        pace = (time.monotonic() - self._begun_at) / done if done else 1 / speed
        self.show_progress(step, f"{speed:,.0f} steps/s, {console.duration((self.plan.end - step) * pace)} left")

    def _diverged(self, step: int) -> RunFailed:
        return RunFailed(
            f"Training reached a NaN or an infinity by step {step:,}. The last good weights, of step "
            f"{self.last.step if self.last else 0:,}, are saved. Try a lower learning rate."
        )

    def _record(self) -> dict[str, Any]:
        assert self.last is not None and self.last.seen is not None
        self.history.seconds = dict(self.stopwatch.seconds)
        return {
            "format": FORMAT,
            "params": self.last.params,
            **{name: getattr(self.config, name) for name in ("mode", "n_markets", "seed")},
            "hidden": self.config.hidden or (),
            "config": plain(self.config.to_dict()),
            "observation_version": OBSERVATION_VERSION,
            "step": self.last.step,
            "learner": {
                "state": self.last.state,
                "cursors": list(self.last.cursors),
                "seen": np.packbits(self.last.seen),
                "diagnostics": self.last.diagnostics,
            },
            "history": dataclasses.asdict(self.history),
            **self.extras,
        }

    def _save_checkpoint(self, is_best: bool = False) -> None:
        record = self._record()
        self._trackers.store(self.files.save_checkpoint(record, self.config.keep, is_best), record["step"])
        self._saved_at = time.monotonic()

    def _document(self, status: str, final: dict[str, Any] | None = None, error: str | None = None) -> dict[str, Any]:
        return plain(
            {
                "format": FORMAT,
                "status": status,
                **({"error": error} if error else {}),
                "config": self.config.to_dict(),
                "versions": self._versions,
                "fingerprints": self.extras["fingerprints"],
                "resumes": self.history.resumes,
                "log": self.history.log,
                "final": final,
            }
        )

    def _write_log(self, status: str, final: dict[str, Any] | None = None, error: str | None = None) -> dict[str, Any]:
        document = self._document(status, final, error)
        write_json(self.files.log, document)
        return document
