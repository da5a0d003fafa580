"""Times whole commands, each in a process of its own."""

from __future__ import annotations

import dataclasses
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
MAIN_JOB = "train --mode scaling --n_markets 100"


@dataclasses.dataclass(frozen=True)
class Checkout:
    """The package under `root`, run in `folder`."""

    root: Path
    folder: Path

    def seconds(self, command: str, cache: str, **environment: str) -> float:
        """The time that `phantom COMMAND` takes. `cache` names a cache of compiled code, which starts empty."""
        own = {"PYTHONPATH": str(self.root / "src"), "PHANTOM_COMPILE_CACHE": str(self.folder / "caches" / cache)}
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "phantom_market", *command.split()],
            env=os.environ | own | environment,
            cwd=self.folder,
            stdout=subprocess.DEVNULL,
            check=True,
        )
        return time.perf_counter() - start

    def read(self, name: str) -> Any:
        return json.loads((self.folder / name).read_text())

    def score(self, tag: str) -> float:
        return float(self.read(f"runs/{tag}.json")["final"]["heldout"]["mean"])

    def steps_per_second(self, tag: str) -> float:
        return float(statistics.median(row["sps"] for row in self.read(f"runs/{tag}.json")["log"]))
