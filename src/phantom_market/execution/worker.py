"""One run of a study, in a process of its own: `python -m phantom_market.execution.worker`.

Local and Ray executors both start this, so a run gives the same numbers under either, and a crash
takes nothing else with it. The options come on standard input, and the process ends when that
closes, so no run outlives whoever started it.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from typing import Any

from phantom_market.core.writes import to_json
from phantom_market.execution.user_code import Code, receive
from phantom_market.files.reading import shipped_files

_THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS")


class Worker:
    """The starting side. `files` says where named files lie. The option `threads` caps NumPy's pool too."""

    def __init__(
        self, options: Mapping[str, Any], environment: Mapping[str, str], files: Mapping[str, str] = {}, *, code: Code
    ) -> None:
        limits = dict.fromkeys(_THREAD_SETTINGS, str(options["threads"])) if options.get("threads") else {}
        self._output = tempfile.NamedTemporaryFile()  # noqa: SIM115  (It lives as long as the process.)
        self.process = subprocess.Popen(
            # Without -P, the checkout's own env.py or train.py could shadow a library's module.
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            env={**os.environ, **limits, **environment},
            start_new_session=True,  # A Ctrl-C reaches the study, which stops its runs in order.
        )
        assert self.process.stdin is not None
        self.process.stdin.write(
            to_json([dict(options), dict(files or shipped_files), code], indent=None).encode() + b"\n"
        )
        self.process.stdin.flush()

    def output(self) -> str:
        """All that it has printed so far."""
        with open(self._output.name, "rb") as file:
            return file.read().decode(errors="replace")

    def close(self) -> str:
        """Ends the process if it still runs, and returns the end of what it printed."""
        assert self.process.stdin is not None
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()
        with self._output:
            return self.output().strip()[-2000:]


def main() -> None:
    from phantom_market.core.exits import end_process, exit_status
    from phantom_market.core.signals import watch_signals
    from phantom_market.training.api import train

    options, files, code = json.loads(sys.stdin.buffer.readline())
    shipped_files.update(files)

    def end_with_parent() -> None:
        os.read(0, 1)
        os._exit(143)

    def work() -> None:
        receive(code)
        train(**options)

    threading.Thread(target=end_with_parent, daemon=True).start()
    watch_signals()
    end_process(exit_status(work))


if __name__ == "__main__":
    main()
