"""Caches the planner's results on disk, so that later runs need not plan the same episodes again.

The files are kept beside the cache of compiled code.
"""

from __future__ import annotations

import contextlib
import hashlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from phantom_market.common.errors import RunFailed
from phantom_market.common.writes import replacing


def plans_file(program: str, inputs: Any) -> Path | None:
    """Named by the planner's whole `program`, so that a changed part, setting or release finds no stale result.

    None where the cache is off, or is not a local folder.
    """
    folder = jax.config.values["jax_compilation_cache_dir"]
    if not folder or "://" in folder:
        return None
    digest = hashlib.sha256(f"{jax.default_backend()} {program}".encode())
    for leaf in jax.tree.leaves(inputs):
        digest.update(np.asarray(leaf).tobytes())
    return Path(folder, "plans", f"{digest.hexdigest()[:40]}.npy")


def read_plans(path: Path | None, n_markets: int) -> NDArray:
    """(n_markets, episodes), with no episodes if the file is missing or damaged."""
    with contextlib.suppress(OSError, ValueError, EOFError):
        if path and (found := np.load(path, allow_pickle=False)).shape[:-1] == (n_markets,):
            return found
    return np.zeros((n_markets, 0))


def write_plans(path: Path | None, objectives: NDArray) -> None:
    """A cache that cannot be written costs only time."""
    if path:
        with contextlib.suppress(OSError, RunFailed):
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as partial, partial.open("wb") as file:
                np.save(file, objectives)
