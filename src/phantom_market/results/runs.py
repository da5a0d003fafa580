"""Says where a run's log, policy and checkpoints are stored, and lets only one process write them."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast, get_args

from phantom_market.common.errors import InputError
from phantom_market.common.locks import InUse, hold
from phantom_market.common.reading import read_json
from phantom_market.common.records import Checkpoint, RunLog, Status
from phantom_market.common.upgrade import NewerFormat
from phantom_market.common.writes import StrPath, remove_partials, write_bytes
from phantom_market.shop.policy_files import Forbidden, dumps, read_policy_file

STATUSES = get_args(Status)


def is_run(data: Any) -> bool:
    """Whether parsed JSON is a run's log."""
    return (
        isinstance(data, dict)
        and "final" in data
        and data.get("status") in STATUSES
        and isinstance(data.get("config"), dict)
        and isinstance(data.get("log"), list)
    )


def load_run(path: StrPath) -> RunLog:
    """A run's JSON log, as a dict."""
    data = read_json(path, "run log")
    if not is_run(data):
        raise InputError(f"{path} is not a run's log: it needs status, config, log and final. Give runs/<tag>.json.")
    return cast(RunLog, data)


@dataclasses.dataclass(frozen=True)
class RunFiles:
    """The files of the run `tag` in the folder `out`."""

    out: Path
    tag: str

    @property
    def log(self) -> Path:
        return self.out / f"{self.tag}.json"

    @property
    def policy(self) -> Path:
        return self.out / f"{self.tag}.pkl"

    @property
    def folder(self) -> Path:
        return self.out / "checkpoints" / self.tag

    @property
    def best(self) -> Path:
        return self.folder / "best.pkl"

    @property
    def tensorboard(self) -> Path:
        return self.out / "tensorboard" / self.tag

    def checkpoint(self, step: int) -> Path:
        return self.folder / f"step_{step:015d}.pkl"

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.folder.glob("step_*.pkl"))

    def exists(self) -> bool:
        return self.log.exists() or self.policy.exists() or bool(self.checkpoints())

    def read_log(self) -> RunLog | None:
        """The log, or None if it is missing or torn."""
        try:
            return load_run(self.log)
        except NewerFormat:
            raise
        except InputError:
            return None

    def save_checkpoint(self, record: Checkpoint, keep: int, is_best: bool = False) -> Path:
        path, data = self.checkpoint(record["step"]), dumps(record)
        # The best goes first, so that no checkpoint claims a best score whose weights were not kept.
        if is_best:
            write_bytes(self.best, data)
        write_bytes(path, data)
        for old in [earlier for earlier in self.checkpoints() if earlier <= path][:-keep]:
            old.unlink()
        return path

    def newest_checkpoint(self, warn: Callable[[str], None]) -> Checkpoint | None:
        """The newest whole checkpoint, or None if the run has saved nothing."""
        candidates = [*reversed(self.checkpoints()), *(path for path in (self.policy, self.best) if path.exists())]
        for path in candidates:
            try:
                return read_policy_file(path)
            except (NewerFormat, Forbidden):
                raise
            except InputError:
                warn(f"The checkpoint {path} is torn (incomplete or damaged), so the one before it is tried.")
        if candidates:
            raise InputError(f"No checkpoint of {self.tag!r} is whole. Restore one, or start again with --overwrite.")
        return None

    def clear(self) -> None:
        """Removes an earlier run of this tag, but not the lock."""
        for path in (self.log, self.policy, self.best, *self.checkpoints()):
            path.unlink(missing_ok=True)
        shutil.rmtree(self.tensorboard, ignore_errors=True)

    @contextlib.contextmanager
    def locked(self) -> Iterator[RunFiles]:
        """Holds the tag against other processes."""
        created = [folder for folder in (self.folder, self.folder.parent, self.out) if not folder.exists()]
        with hold(self.folder / ".lock", f"the run {self.tag!r}", "--tag"):
            for path in (self.log, self.policy):
                remove_partials(path)
            for partial in self.folder.glob(".*.partial"):
                partial.unlink()
            try:
                yield self
            finally:
                # A refused run leaves nothing behind.
                if created and not self.exists():
                    with contextlib.suppress(OSError):
                        (self.folder / ".lock").unlink()
                        for folder in created:
                            folder.rmdir()


def claim_new_tag(stack: contextlib.ExitStack, out: Path, stem: str) -> RunFiles:
    """Locks, for the life of `stack`, the first of stem, stem-2, ... that no run has or is taking."""
    for number in itertools.count(1):
        files = RunFiles(out, stem if number == 1 else f"{stem}-{number}")
        with contextlib.suppress(InUse), contextlib.ExitStack() as attempt:
            if not files.exists() and not attempt.enter_context(files.locked()).exists():
                stack.push(attempt.pop_all())
                return files
    raise AssertionError("unreachable")
