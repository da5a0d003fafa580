"""Defines the options that say where a study's runs execute, and opens the local or Ray executor."""

from __future__ import annotations

import contextlib
import importlib.util
import math
from collections.abc import Iterator, Mapping
from typing import Any

from phantom_market.common.errors import InputError, missing_extra
from phantom_market.common.memory import host_memory
from phantom_market.common.options import Option, flag
from phantom_market.common.rules import Number, choice, count, text
from phantom_market.lab.execution.local_pool import LocalPool
from phantom_market.lab.execution.pool import Pool
from phantom_market.market.runtime.accelerators import likely_platform, usable_cores

_PROCESS_BYTES = 1.5 * 2**30  # JAX, Brax and the compiler, before any array.
_GROUP = "executor"


def _gpus(name: str, raw: Any) -> float:
    if 0 < (amount := float(Number(0, 64)(name, raw))) < 0.0001 or (amount > 1 and amount % 1):
        raise InputError(f"{name} is {raw}, but Ray takes a share from 0.0001 to 1, or a whole number. Round it.")
    return amount


def _tpu_chips(name: str, raw: Any) -> int:
    if (chips := int(count(0, 64)(name, raw))) not in (0, 1, 2, 4, 8):
        raise InputError(f"{name} is {raw}, but a run can have 1, 2, 4 or 8 of a host's chips. Choose one of those.")
    return chips


EXECUTOR_OPTIONS = {
    "executor": Option(
        choice("local", "ray"), "where the runs execute: in processes on this machine, or on Ray", "local", _GROUP
    ),
    "max_parallel": Option(
        count(1, 10_000), "most runs to train at the same time (default: as many as fit)", None, _GROUP
    ),
    "threads": Option(count(1, 1024), "threads for each run (default: 1 on a CPU, or --worker_cpus)", None, _GROUP),
    "retries": Option(count(0, 100), "number of times that a run is restarted if its process dies", 2, _GROUP),
    "address": Option(
        text,
        "the Ray cluster to use, as host:port or auto (default: start a private Ray on this machine)",
        None,
        _GROUP,
    ),
    "worker_cpus": Option(Number(0.0001, 4096), "CPUs that each run asks Ray for (default: 1)", None, _GROUP),
    "gpus_per_task": Option(
        _gpus, "GPUs that each run asks Ray for; a fraction lets several runs share one", None, _GROUP
    ),
    "tpus_per_task": Option(_tpu_chips, "TPU chips that each run asks Ray for", None, _GROUP),
}
_RAY_ONLY = ("address", "worker_cpus", "gpus_per_task", "tpus_per_task")


def check_executor(options: Mapping[str, Any]) -> None:
    if options["executor"] != "ray" and (given := [name for name in _RAY_ONLY if options[name] is not None]):
        raise InputError(f"{flag(given[0])} is {options[given[0]]}, but only Ray uses it. Add --executor ray.")
    if options["executor"] == "ray" and importlib.util.find_spec("ray") is None:
        raise missing_extra("ray", "ray")


def resources_for(run: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """The request to Ray that a run's `--platform` implies, where the executor's `options` make none."""
    if (platform := run.get("platform", "cpu")) == "cpu":
        return {}
    name = f"{platform}s_per_task"
    if options.get(name) is None and platform == "tpu" and "devices" not in run:
        raise InputError("--platform is tpu, but Ray must be told how many chips. Add --tpus_per_task, such as 4.")
    if options.get(name) == 0:
        raise InputError(f"--platform is {platform}, but {flag(name)} is 0. Leave one out.")
    if options.get(other := "tpus_per_task" if platform == "gpu" else "gpus_per_task"):
        raise InputError(f"--platform is {platform}, but {flag(other)} is {options[other]:g}. Leave one out.")
    if run.get("devices", 1) > math.ceil(options.get(name) or run.get("devices", 1)):
        raise InputError(f"--devices is {run['devices']}, but {flag(name)} is {options[name]:g}. Ask for as many.")
    return {name: options.get(name) or EXECUTOR_OPTIONS[name].rule("--devices", run.get("devices", 1))}


def requested_platform(options: Mapping[str, Any]) -> str | None:
    """The accelerator that each run asks Ray for."""
    return next((platform for platform in ("gpu", "tpu") if options.get(f"{platform}s_per_task")), None)


def threads_per_run(options: Mapping[str, Any]) -> int | None:
    """One thread for each of several runs is quicker than all for one, and gives the same numbers on any executor."""
    on_accelerator = requested_platform(options) if options["executor"] == "ray" else likely_platform() != "cpu"
    return options["threads"] or (None if on_accelerator else max(1, int(options["worker_cpus"] or 1)))


def _local_slots(options: Mapping[str, Any], run_bytes: float) -> int:
    if likely_platform() != "cpu":
        return 1
    by_cores = usable_cores() // (threads_per_run(options) or 1)
    return max(1, min(by_cores, int(host_memory() // (_PROCESS_BYTES + run_bytes))))


@contextlib.contextmanager
def open_pool(options: Mapping[str, Any], run_bytes: float = 0.0) -> Iterator[Pool]:
    """`options` holds every one of `EXECUTOR_OPTIONS`. `run_bytes` is what the largest run needs."""
    if options["executor"] == "ray":
        from phantom_market.lab.execution.ray_pool import open_ray_pool

        with open_ray_pool(options) as pool:
            yield pool
    else:
        with contextlib.closing(
            LocalPool(options["max_parallel"] or options.get("agents_per_node") or _local_slots(options, run_bytes))
        ) as local:
            yield local
