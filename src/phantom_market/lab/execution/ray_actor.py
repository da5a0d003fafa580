"""Defines the Ray actor that hosts a run on a cluster's node.

The actor starts the worker process, and hands back the files that the worker writes.
"""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from phantom_market.common.writes import write_bytes
from phantom_market.lab.execution.user_code import Code
from phantom_market.lab.execution.worker import Worker


class News(NamedTuple):
    """`files` are new or changed, in the order in which to write them. `status` is None while the run goes on."""

    files: list[tuple[str, bytes]]
    output: str
    status: int | None


class RemoteRun:
    """It holds a run's resources, and the worker ends when it does. No disk is shared with the driver.

    After one run has ended, `start` begins another, in the same worker if that can take it.
    """

    def __init__(self) -> None:
        self._worker: Worker | None = None
        self._sources: Mapping[str, bytes] = {}
        self._code_folders: list[str] = []

    def start(
        self,
        options: dict[str, Any],
        environment: dict[str, str],
        earlier: Mapping[str, bytes],
        code: Code,
        sources: Mapping[str, bytes],
        **inputs: tuple[str, str, bytes],
    ) -> None:
        """`earlier` holds the run's files so far, and `sources` the user's modules.

        Each of `inputs` is (the user's path, a file name, its content).
        """
        self._folder = Path(tempfile.mkdtemp(prefix="phantom-run-"))
        self._out, shipped = self._folder / "out", {}
        for name, data in earlier.items():
            write_bytes(self._out / name, data)
        for key, (given, name, data) in inputs.items():
            write_bytes(self._folder / key / name, data)
            shipped[given] = str(self._folder / key / name)
        self._sent = {path: _stamp(path) for path in self._written(is_over=False)}
        self._printed = 0
        options, code = options | {"out": str(self._out)}, Code(folders=self._keep(sources), objects=code["objects"])
        if self._worker and self._worker.can_take(options, environment, code):
            self._worker.begin(options, environment, shipped, code=code)
        else:
            self._end_worker()
            self._worker = Worker(options, environment, shipped, code=code, stays=True)

    def poll(self) -> News:
        assert self._worker is not None
        status, files = self._worker.poll(), []
        for path in self._written(is_over=status is not None):
            try:
                if (stamp := _stamp(path)) != self._sent.get(path):
                    files.append((path.relative_to(self._out).as_posix(), path.read_bytes()))
                    self._sent[path] = stamp
            except FileNotFoundError:  # A checkpoint that was pruned meanwhile.
                continue
        output = self._worker.output()
        news, self._printed = News(files[::-1], output[self._printed :], status), len(output)
        if status is not None:
            shutil.rmtree(self._folder, ignore_errors=True)
        return news

    def stop(self) -> None:
        if self._worker:
            self._worker.stop()

    def close(self) -> None:
        """Frees the node's devices and its disk."""
        self._end_worker()
        self._keep({})

    def _end_worker(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None

    def _keep(self, sources: Mapping[str, bytes]) -> list[str]:
        """The folder of these modules, if there are any. Other modules get another, and so another worker."""
        if sources != self._sources:
            for folder in self._code_folders:
                shutil.rmtree(folder, ignore_errors=True)
            self._sources, self._code_folders = sources, [tempfile.mkdtemp(prefix="phantom-code-")] if sources else []
            for name, data in sources.items():
                write_bytes(Path(self._code_folders[0], name), data)
        return self._code_folders

    def _written(self, is_over: bool) -> list[Path]:
        """The log first, so that it is never newer than the checkpoints that go with it."""
        trackers = ("tensorboard/**/*", "wandb/offline-run-*/**/*") if is_over else ()
        found = [
            path
            for pattern in ("*.json", "*.pkl", "checkpoints/*/*.pkl", *trackers)
            for path in self._out.glob(pattern)
        ]
        return [path for path in found if path.is_file()]


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns
