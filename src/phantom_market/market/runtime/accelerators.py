"""Finds GPUs and TPUs, and shares them out between processes.

It does so without starting JAX, which would take the devices for the current process.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import re
import subprocess
from collections.abc import Iterator, Mapping

from phantom_market.common.console import warn

# The module that each platform's plugin installs, and our extra that brings it.
PLUGINS = {"gpu": ("jax_plugins", "cuda"), "tpu": ("libtpu", "tpu")}
PLATFORM_SETTINGS = ("JAX_PLATFORMS", "JAX_PLATFORM_NAME")
# The second is deprecated, and JAX refuses to start if both are set.
_MEMORY_SETTINGS = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")
_USUAL_MEMORY_SHARE = 0.75


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def has_plugin(platform: str) -> bool:
    return importlib.util.find_spec(PLUGINS[platform][0]) is not None


def likely_platform() -> str:
    """Where JAX will compute unless told otherwise, judged by its plugins."""
    if os.environ.get("JAX_PLATFORMS", "").partition(",")[0] == "cpu":
        return "cpu"
    return next(filter(has_plugin, PLUGINS), "cpu")


def visible_gpus() -> list[str]:
    """The GPUs' names, as `CUDA_VISIBLE_DEVICES` takes them."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in map(str.strip, chosen.split(",")) if name and name != "-1"]
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [str(index) for index in range(len(re.findall(r"^GPU \d", listing, re.MULTILINE)))]


def memory_share(share: float, environment: Mapping[str, str]) -> dict[str, str]:
    """Environment variables that limit a process to `share` of a GPU's memory, unless it has a limit already."""
    if share >= 1 or environment.keys() & set(_MEMORY_SETTINGS):
        return {}
    return {_MEMORY_SETTINGS[0]: f"{_USUAL_MEMORY_SHARE * share:.4g}"}


def gpus_for_slot(slot: int, slots: int, devices: int | None = None) -> dict[str, str]:
    """The environment of one of `slots` runs side by side: GPUs of its own, or else its share of one."""
    if not (gpus := visible_gpus()):
        return memory_share(1 / slots, os.environ)
    each = min(devices or max(1, len(gpus) // slots), len(gpus))
    dealt = [[gpus[(run * each + i) % len(gpus)] for i in range(each)] for run in range(slots)]
    sharers = max(sum(gpu in other for other in dealt) for gpu in dealt[slot])
    return {"CUDA_VISIBLE_DEVICES": ",".join(dealt[slot]), **memory_share(1 / sharers, os.environ)}


def gpus_of_task() -> list[int] | None:
    """Under Slurm or Open MPI, this task's part of its node's GPUs. JAX would take one, however many are free."""
    found = os.environ
    if "JAX_LOCAL_DEVICE_IDS" in found:
        return None
    if "OMPI_COMM_WORLD_LOCAL_SIZE" in found:
        task, tasks = int(found["OMPI_COMM_WORLD_LOCAL_RANK"]), int(found["OMPI_COMM_WORLD_LOCAL_SIZE"])
    elif "SLURM_STEP_TASKS_PER_NODE" in found:  # Such as 2(x3),1.
        groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", found["SLURM_STEP_TASKS_PER_NODE"])
        on_nodes = [int(n) for n, repeats in groups for _ in range(int(repeats or 1))]
        task, tasks = int(found["SLURM_LOCALID"]), on_nodes[int(found["SLURM_NODEID"])]
    else:
        return None
    gpus = len(visible_gpus())
    if "SLURM_GPUS_PER_TASK" in found or gpus < tasks:  # It sees only its own.
        return list(range(gpus)) or None
    return list(range(task * (gpus // tasks), (task + 1) * (gpus // tasks)))


@contextlib.contextmanager
def leaving_accelerators_free() -> Iterator[None]:
    """Within it, this process computes on its CPU. Otherwise it would take most of a GPU, or a whole TPU."""
    if likely_platform() == "cpu":
        yield
        return
    import jax
    from jax._src import xla_bridge
    from jax.extend.backend import clear_backends

    if xla_bridge.backends_are_initialized():
        if jax.default_backend() != "cpu":
            warn(
                "This process is already using the GPU or TPU, so the runs that it starts may find it busy. Use a "
                "fresh process."
            )
        yield
        return
    before = jax.config.values["jax_platforms"]
    jax.config.update("jax_platforms", "cpu")  # Not in the environment, which the runs inherit.
    try:
        yield
    finally:
        jax.config.update("jax_platforms", before)
        clear_backends()  # So that whatever this process does next finds the accelerator.
