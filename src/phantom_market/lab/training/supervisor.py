"""Decides, between a learner's epochs, whether to evaluate, save, report a failure or stop."""

from __future__ import annotations

import dataclasses
import math
import threading
from typing import Any

import jax
import numpy as np

from phantom_market.common import console
from phantom_market.common.errors import Interrupted, RunFailed
from phantom_market.common.named import CODE_OPTIONS, references_in
from phantom_market.common.progress import activity
from phantom_market.common.records import RunLog, Status
from phantom_market.common.signals import Stop
from phantom_market.lab.learners import learner_of
from phantom_market.lab.learners.epochs import Plan
from phantom_market.lab.learners.snapshot import Snapshot
from phantom_market.lab.options.config import Config
from phantom_market.lab.training import machine
from phantom_market.lab.training.meter import HEADER, Meter, as_line
from phantom_market.lab.training.recorder import Recorder
from phantom_market.lab.training.scores import Scorer

_LONG_EPOCH_SECONDS = 4


@dataclasses.dataclass
class Supervisor:
    """Every host has one, and only the first evaluates and writes. `last` is the newest snapshot that is all finite."""

    config: Config
    plan: Plan
    scorer: Scorer
    recorder: Recorder
    meter: Meter
    stop: Stop
    last: Snapshot | None = None

    def __post_init__(self) -> None:
        self._is_writer, self._stopwatch = machine.is_first_host(), self.recorder.stopwatch
        self._compiling: threading.Thread | None = None
        self._say = console.speaker(self.config.quiet or not self._is_writer)

    def open(self) -> None:
        if self._is_writer:
            self.recorder.open(self.plan.start)
            self._say(HEADER)
        self._stopwatch.book(None)

    def report(self, snapshot: Snapshot) -> None:
        """The learner calls this before its first epoch and after each one."""
        before = self.last.step if self.last else self.plan.start
        trained = snapshot.step - before
        self.stop.at_once = False
        seconds = self._stopwatch.book("train_seconds" if trained else None)
        if not snapshot.is_finite():
            raise self._diverged(snapshot.step)
        cursors, seen = machine.across_hosts(snapshot)
        seen = np.pad(seen, (0, self.config.n_markets - len(seen)))  # The learner has only the markets in its reach.
        if self._is_writer and not self._compiling:
            self._compiling = self.scorer.compile_meanwhile(snapshot.params)
        if self.last and self.last.seen is not None:
            seen = seen | self.last.seen
        snapshot = snapshot.at(cursors, seen)

        if trained:
            self.meter.add_epoch(snapshot, trained, seconds)
        if self._is_writer and trained and self._is_evaluation_due(before, snapshot.step) and not self.stop.signal:
            self._evaluate(snapshot, is_final=False)
        elif trained or not self.last:
            self.last = snapshot
            if self._is_writer and trained and self.recorder.is_checkpoint_due:
                self.recorder.save_checkpoint(snapshot)
                self.recorder.write_log("running")
        self._stopwatch.book("save_seconds")
        if signal := machine.any_hosts_signal(self.stop.signal):
            raise Interrupted(signal)
        # A signal waits for the end of an epoch, unless that is far off, as it is while the first one compiles.
        self.stop.at_once = (not trained or seconds > _LONG_EPOCH_SECONDS) and jax.process_count() == 1

    def finish(self) -> RunLog:
        """Evaluates the last weights in full, and writes the finished run."""
        self.stop.at_once = False
        if self.last is None or self.last.seen is None or self.last.step < self.plan.end:
            raise RunFailed(
                f"The learner {self.config.algo} returned at step {self.last.step if self.last else 0:,} of "
                f"{self.plan.end:,}. Its train must call context.run_rounds, or report every epoch itself."
            )
        if not self._is_writer:
            return self.recorder.log("finished")
        final = {"steps": self.last.step, "markets_seen": int(self.last.seen.sum())}
        return self.recorder.finish(self.last, final | self._evaluate(self.last, is_final=True))

    def abort(self, status: Status, reason: str | None = None) -> None:
        """Saves the last good weights of a run that was `interrupted` or has `failed`."""
        self.stop.at_once = False
        if not self._is_writer:
            return
        try:
            self.recorder.abort(self.last, status, reason)
        except jax.errors.JaxRuntimeError:  # They were still on a device, and that is what has failed.
            console.warn("The newest weights cannot be fetched from the device. The last checkpoint is kept.")

    def _is_evaluation_due(self, before: int, now: int) -> bool:
        done = {step * self.config.num_evals // self.plan.end for step in (before, now)}
        return (len(done) > 1 or now in learner_of(self.config.algo).milestones(self.config)) and now < self.plan.end

    def _evaluate(self, snapshot: Snapshot, is_final: bool) -> dict[str, Any]:
        # A signal need not wait for the scores: the weights are saved without them.
        before, self.last = self.last, snapshot
        self.stop.at_once = jax.process_count() == 1
        if self.stop.at_once:
            self.stop.check()
        if self._compiling:
            with activity("Compiling the evaluation"):
                self._stopwatch.wait_for(self._compiling)
        scores = self.scorer.scores(snapshot.params, is_final)
        self.stop.at_once = False
        self._stopwatch.book("eval_seconds")
        if not all(map(math.isfinite, scores.row.values())):
            self.last = before
            raise self._diverged(snapshot.step)
        row = self.recorder.add_row(snapshot, self.meter.take_row(snapshot), scores)
        if not is_final:
            self.recorder.write_log("running")
        self._say(as_line(row))
        return scores.final

    def _diverged(self, step: int) -> RunFailed:
        own = [code for name in CODE_OPTIONS for code in references_in(self.config.to_dict().get(name))]
        return RunFailed(
            f"Training reached a NaN or an infinity by step {step:,}. The last good weights, of step "
            f"{self.last.step if self.last else 0:,}, are saved. Try a lower learning rate"
            + (f", and check that {' and '.join(own)} cannot give one." if own else ".")
        )
