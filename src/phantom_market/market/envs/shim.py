"""Import this before Brax: it loads Brax quietly and restores a function that Brax needs from JAX."""

from __future__ import annotations

import contextlib
import importlib
import io
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def shard_over(stacked: Any, devices: Sequence[Any]) -> Any:
    """Puts row i of every leaf on device i, as `pmap` expects its arguments."""
    return jax.device_put(stacked, NamedSharding(Mesh(np.array(devices), ("i",)), PartitionSpec("i")))


def device_put_replicated(tree: Any, devices: Sequence[Any]) -> Any:
    """One copy of `tree` on each device, along a new leading axis. JAX 0.10 dropped its own."""
    return shard_over(jax.tree.map(lambda leaf: np.stack([leaf] * len(devices)), tree), devices)


if not hasattr(jax, "device_put_replicated"):
    setattr(jax, "device_put_replicated", device_put_replicated)  # noqa: B010  (Type checkers know it is gone.)

# MJX prints that its optional Warp backend is missing, which would spoil JSON on standard output.
with contextlib.redirect_stdout(io.StringIO()):
    importlib.import_module("brax.envs")
