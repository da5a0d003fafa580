"""Writes a run's log and checkpoints, and passes them on to its experiment trackers."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import os
import platform
import time
import uuid
from typing import Any

import numpy as np

from phantom_market.common.records import Checkpoint, History, LearnerState, Row, RunLog, Status, make_checkpoint
from phantom_market.common.upgrade import FORMAT
from phantom_market.common.writes import plain, write_json
from phantom_market.lab.learners.snapshot import Snapshot
from phantom_market.lab.options.config import Config
from phantom_market.lab.options.world import brought_by_parts, curve_names
from phantom_market.lab.training.scores import Scores
from phantom_market.lab.training.stopwatch import Stopwatch
from phantom_market.lab.training.trackers import Trackers
from phantom_market.shop.policy_files import write_pickle


def new_history() -> History:
    run_id = os.environ.get("WANDB_RUN_ID") or uuid.uuid4().hex[:16]
    return History(run_id=run_id, log=[], resumes=[], seconds={}, best=None)


def snapshot_in(record: Checkpoint) -> Snapshot:
    learner = record["learner"]
    seen = np.unpackbits(learner["seen"], count=record["n_markets"]).astype(bool)
    return Snapshot(
        record["step"], record["params"], learner["state"], learner["cursors"], seen, learner["diagnostics"]
    )


def _versions(config: Config) -> dict[str, Any]:
    packages = ("phantom-market", "jax", "jaxlib", "brax", "flax", "optax", "numpy")
    found: dict[str, Any] = {"python": platform.python_version(), "observation": config.settings.observation_version}
    for package in packages:
        try:
            found[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:  # Run from its source, as in a Ray job.
            found[package] = None
    return found


@dataclasses.dataclass
class Recorder:
    """Writes a run's files. It is opened only on the first host.

    `test_markets` are the validation and held-out markets of a markets file, stored so that `evaluate` needs no file.
    """

    config: Config
    history: History
    stopwatch: Stopwatch
    fingerprints: dict[str, str]
    test_markets: dict[str, dict[str, Any]] | None

    def __post_init__(self) -> None:
        self._trackers = Trackers(dataclasses.replace(self.config, tracker=()), "", 0)
        self._versions = _versions(self.config)
        self._saved_at = time.monotonic()

    def open(self, step: int) -> None:
        self.write_log("running")
        self._trackers = Trackers(self.config, self.history["run_id"], step)

    @property
    def is_checkpoint_due(self) -> bool:
        return time.monotonic() - self._saved_at >= 60 * self.config.checkpoint_minutes

    def add_row(self, snapshot: Snapshot, measurements: Row, scores: Scores) -> Row:
        """Logs an evaluation, and saves its checkpoint."""
        log, best = self.history["log"], self.history["best"]
        # A run killed just before its end has this step's row already.
        earlier = log.pop() if log and log[-1]["step"] == snapshot.step else {}
        log.append(row := {"step": snapshot.step, **measurements, **earlier, **scores.row})
        if is_best := not best or scores.quick_validation > best["validation_score"]:
            self.history["best"] = {"step": snapshot.step, "validation_score": scores.quick_validation}
        self._trackers.log(row)
        self.save_checkpoint(snapshot, is_best)
        return row

    def save_checkpoint(self, snapshot: Snapshot, is_best: bool = False) -> None:
        path = self.config.files.save_checkpoint(self._checkpoint(snapshot), self.config.keep, is_best)
        self._trackers.store(path, snapshot.step)
        self._saved_at = time.monotonic()

    def finish(self, last: Snapshot, final: dict[str, Any]) -> RunLog:
        write_pickle(self.config.files.policy, self._checkpoint(last))
        document = self.write_log("finished", final | {"best": self.history["best"]})
        self._trackers.close("finished")
        return document

    def abort(self, last: Snapshot | None, status: Status, reason: str | None) -> None:
        try:
            if last:
                self.save_checkpoint(last)
                write_pickle(self.config.files.policy, self._checkpoint(last))
        finally:
            self.write_log(status, error=reason)
            self._trackers.close(status)

    def write_log(self, status: Status, final: dict[str, Any] | None = None, error: str | None = None) -> RunLog:
        document = self.log(status, final)
        if error:
            document["error"] = error
        write_json(self.config.files.log, document)
        return document

    def log(self, status: Status, final: dict[str, Any] | None = None) -> RunLog:
        return RunLog(
            format=FORMAT,
            status=status,
            config=plain(self.config.to_dict()),
            versions=self._versions,
            fingerprints=self.fingerprints,
            resumes=self.history["resumes"],
            log=plain(self.history["log"]),
            final=plain(final),
        )

    def _checkpoint(self, snapshot: Snapshot) -> Checkpoint:
        assert snapshot.seen is not None
        learner = LearnerState(
            state=snapshot.state,
            cursors=list(snapshot.cursors),
            seen=np.packbits(snapshot.seen),
            diagnostics=snapshot.diagnostics,
        )
        record = make_checkpoint(self.config.to_dict(), snapshot.params, snapshot.step, learner)
        self.history["seconds"] = dict(self.stopwatch.seconds)
        record["history"], record["fingerprints"] = self.history, self.fingerprints
        if self.config.parts:
            record["part_options"] = list(brought_by_parts(self.config.parts))
            record["part_curves"] = curve_names(self.config.own_parts)
        if self.test_markets:
            record["test_markets"] = self.test_markets
        return record
