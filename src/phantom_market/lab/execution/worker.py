"""Trains a study's runs one after another in a process of their own.

The local and Ray executors both start it, as `python -m phantom_market.lab.execution.worker`, so a run gives the same
numbers under either, and a crash affects nothing else. Each run arrives as a line on standard input, and the process
ends when that input closes, so no run outlives the process that started it. After a successful run the process waits
for another, keeping its imports and compiled programs; after any other it ends, so that no run inherits what a failure
left behind.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Mapping
from typing import Any, NamedTuple

import psutil

from phantom_market.common.exits import end_process, exit_status
from phantom_market.common.reading import shipped_files
from phantom_market.common.signals import watch_signals
from phantom_market.common.writes import to_json
from phantom_market.lab.execution.user_code import Code, forget_learner, receive

_THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS")
# JAX settles these once for a process.
_PROCESS_OPTIONS = ("threads", "platform", "compile_cache")
# Runs of many shapes fill JAX's caches, so a process makes way for a fresh one once it has grown by this much.
_MOST_GROWTH = 2**29
_EXIT_SECONDS = 3
# The characters of a run's output that are kept to explain its end.
LAST_WORDS = 2000


class _Run(NamedTuple):
    """A line for the process. If it is to stay, it prints `done` once the run has gone well."""

    options: dict[str, Any]
    files: dict[str, str]
    code: Code
    environment: Mapping[str, str] = {}
    done: str | None = None


class Worker:
    """A handle on a worker process. `files` locates the input files. The option `threads` also limits NumPy's.

    It begins its first run at once. If it `stays`, it may take another after that: see `can_take`.
    """

    def __init__(
        self,
        options: Mapping[str, Any],
        environment: Mapping[str, str],
        files: Mapping[str, str] = {},
        *,
        code: Code,
        stays: bool = False,
    ) -> None:
        limits = dict.fromkeys(_THREAD_SETTINGS, str(options["threads"])) if options.get("threads") else {}
        self._setup = _setup(options, environment, code)
        # A process that has joined other hosts cannot leave them.
        self._stays = stays and not options.get("coordinator")
        self._output = tempfile.NamedTemporaryFile()  # noqa: SIM115  (It lives as long as the process.)
        self.process = subprocess.Popen(
            # Without -P, the checkout's own env.py or train.py could shadow a library's module.
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            env={**os.environ, **limits, **self._setup["environment"]},
            start_new_session=True,  # A Ctrl-C reaches the study, which stops its runs in order.
        )
        self.begin(options, environment, files, code=code)

    def can_take(self, options: Mapping[str, Any], environment: Mapping[str, str], code: Code) -> bool:
        """Whether it waits for a run, in a process that is set up as this run's would be."""
        return self._is_waiting() and self._setup == _setup(options, environment, code)

    def begin(
        self, options: Mapping[str, Any], environment: Mapping[str, str], files: Mapping[str, str] = {}, *, code: Code
    ) -> None:
        self._printed_before, self._done = os.path.getsize(self._output.name), f"done {uuid.uuid4()}"
        done = self._done if self._stays else None
        run = _Run(dict(options), dict(files or shipped_files), code, _of_one_run(environment), done)
        self._send(to_json(list(run), indent=None))

    def poll(self) -> int | None:
        """The run's exit status, or None while it goes on. It is negative if the process was killed."""
        status = self.process.poll()
        return 0 if self._done in self._printed() else status

    def stop(self) -> None:
        """Asks the run to save and end. The signal may come after its end, so the process takes no other."""
        self._stays = False
        self.process.terminate()

    def output(self) -> str:
        """All that the run has printed so far."""
        return self._printed().partition(self._done)[0]

    def last_words(self) -> str:
        return self.output().strip()[-LAST_WORDS:]

    def close(self) -> str:
        """Ends the process if it still runs, and returns the end of what the run printed."""
        assert self.process.stdin is not None
        if self._is_waiting():  # An empty line lets it end in order, with the user's own exit handlers.
            self._send("")
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(_EXIT_SECONDS)
        self.process.kill()
        self.process.wait()
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        with self._output:
            return self.last_words()

    def _is_waiting(self) -> bool:
        return self._stays and self.process.poll() is None and self.poll() == 0

    def _send(self, line: str) -> None:
        assert self.process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # It has died, which `poll` will say.
            self.process.stdin.write(f"{line}\n".encode())
            self.process.stdin.flush()

    def _printed(self) -> str:
        with open(self._output.name, "rb") as file:
            file.seek(self._printed_before)
            return file.read().decode(errors="replace")


def _of_one_run(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that give a run its place in W&B. All others are read when a process starts."""
    return {name: value for name, value in environment.items() if name.startswith("WANDB_")}


def _setup(options: Mapping[str, Any], environment: Mapping[str, str], code: Code) -> dict[str, Any]:
    """What a process cannot change from one run to the next."""
    own = _of_one_run(environment)
    return {
        "options": [options.get(name) for name in (*_PROCESS_OPTIONS, "coordinator")],
        "environment": {name: value for name, value in environment.items() if name not in own},
        "folders": code["folders"],
    }


def main() -> None:
    from phantom_market.market.runtime.programs import keeping_programs

    gc.set_threshold(200_000)  # Importing and tracing make millions of objects, and little garbage.
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        # Not through `sys.stdin`, whose lock this thread would hold when Python shuts down.
        with open(0, "rb", closefd=False) as pipe:
            for line in pipe:
                lines.put(line)
        os._exit(143)

    threading.Thread(target=listen, daemon=True).start()
    signalled, inherited, memory = watch_signals(), _of_one_run(os.environ), []
    with keeping_programs():
        while (line := lines.get()).strip():
            run = _Run(*json.loads(line))
            for name in _of_one_run(os.environ):
                del os.environ[name]
            os.environ.update({**inherited, **run.environment})
            status = exit_status(functools.partial(_train, run))
            memory.append(psutil.Process().memory_info().rss)
            if status or not run.done or signalled.is_set() or memory[-1] - memory[0] > _MOST_GROWTH:
                end_process(status)
            _leave_nothing_behind(run.options)
            print(run.done, flush=True)
    end_process(0)


def _train(run: _Run) -> None:
    from phantom_market.lab.training.train import train

    shipped_files.clear()
    shipped_files.update(run.files)
    receive(run.code)
    train(**run.options)


def _leave_nothing_behind(options: Mapping[str, Any]) -> None:
    """Clears this run's state, so that the next run behaves and warns as it would in a fresh process."""
    from phantom_market.market.populations.solved import forget_warnings

    forget_warnings()
    forget_learner(options)
    if wandb := sys.modules.get("wandb"):
        # It has read this run's environment, and would keep to that. It exits if its service has failed, which
        # would make a finished run look lost.
        with contextlib.suppress(SystemExit):
            wandb.teardown()
    gc.collect()  # Frees the run's arrays, on an accelerator too.


if __name__ == "__main__":
    main()
