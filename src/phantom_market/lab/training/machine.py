"""Starts JAX on a run's devices, and keeps the machines (hosts) of a distributed run in step."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax._src import xla_bridge
from jax.experimental import multihost_utils

from phantom_market.common.errors import InputError, RunFailed
from phantom_market.lab.learners.resolve import Hardware
from phantom_market.lab.learners.snapshot import Snapshot
from phantom_market.lab.options.flags import Flags, RunOptions
from phantom_market.market.runtime.accelerators import PLUGINS, gpus_of_task, has_plugin
from phantom_market.market.runtime.compiling import prepare_jax, thread_count
from phantom_market.market.runtime.patches import patch_target
from phantom_market.shop import policy_files

_JOIN_SECONDS, _HEARTBEAT_SECONDS = 300, 30
# Devices may share a core, so that a run from a larger machine can be repeated exactly.
_MOST_CPU_DEVICES = 64
# JAX's index of the host that has the run's files.
_first_host = 0


def start_jax(flags: Flags) -> Hardware:
    """Joins the other hosts, if any, and returns the devices that the run is to use."""
    platform, devices = flags.platform, flags.devices
    prepare_jax(flags.compile_cache, flags.threads)
    before = jax.config.values["jax_platforms"]
    if platform:  # Left to itself, JAX takes a GPU of any make.
        jax.config.update("jax_platforms", {"cpu": "cpu", "gpu": "", "tpu": "tpu,cpu"}[platform])
    if flags.coordinator:
        _join(flags, flags.coordinator)
    try:
        found = jax.default_backend()
        if platform not in (None, "cpu", found):
            jax.devices(platform)  # It raises, with JAX's reason.
    except (RuntimeError, AssertionError) as error:
        jax.config.update("jax_platforms", before)
        raise _no_devices(platform, error) from error
    if platform not in (None, found):
        raise InputError(
            f"--platform is {platform}, but JAX already runs on {found}. Set JAX_PLATFORMS before Python starts."
        )
    available = jax.local_device_count()
    makes_devices = (found, available, jax.process_count()) == ("cpu", 1, 1)
    cores = thread_count() if makes_devices else 1
    if (devices or 0) > (most := _MOST_CPU_DEVICES if makes_devices else available):
        raise InputError(f"--devices is {devices}, but this host has at most {most}. Give fewer, or leave it out.")
    if devices not in (None, available) and jax.process_count() > 1:
        raise InputError(
            f"--devices is {devices}, but several hosts each use all of theirs ({available}). Leave it out."
        )
    return Hardware(str(found), devices or available, jax.process_count(), 1 if devices else cores)


def _no_devices(platform: str | None, error: Exception) -> InputError:
    if platform in PLUGINS and not has_plugin(platform):
        install = f'pip install ".[{PLUGINS[platform][1]}]"'
        if platform == "gpu":
            install += ", or [cuda13] for CUDA 13"
        return InputError(
            f"--platform is {platform}, but JAX finds none. Install the extra with {install}, or leave it out."
        )
    # A plugin that may fail quietly leaves its reason here.
    quiet = [reason for name, reason in xla_bridge._backend_errors.items() if (name == "tpu") == (platform == "tpu")]
    return InputError(
        f"JAX cannot start {f'the {platform.upper()}' if platform else 'its devices'}: "
        f"{'; '.join(dict.fromkeys([str(error) or 'it finds none', *quiet])).rstrip('.')}. "
        "Check the driver, and that no other process holds the device, or use --platform cpu."
    )


def _join(flags: RunOptions, coordinator: str) -> None:
    if jax.distributed.is_initialized():
        return
    # JAX's own preemption service would take SIGTERM for itself.
    jax.config.update("jax_enable_preemption_service", False)
    timeouts: dict[str, Any] = {
        "initialization_timeout": _JOIN_SECONDS,
        "heartbeat_timeout_seconds": _HEARTBEAT_SECONDS,
    }
    try:
        if coordinator == "auto":
            jax.distributed.initialize(
                num_processes=flags.num_processes,
                process_id=flags.process_id,
                local_device_ids=gpus_of_task(),
                **timeouts,
            )
            return
        # Unless told, JAX listens on every interface and asks a cloud's metadata server where it is.
        is_loopback = coordinator.startswith(("127.", "localhost:", "[::1]"))
        if is_loopback:
            _keep_collectives_on_loopback()
        jax.distributed.initialize(
            coordinator,
            flags.num_processes,
            flags.process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator if is_loopback else None,
            **timeouts,
        )
    except ValueError as error:
        raise InputError(f"--coordinator is {coordinator}, but no cluster was found. Give host:port.") from error
    except RuntimeError as error:
        raise RunFailed(f"Cannot join the hosts at {coordinator}: {error}") from error


def _keep_collectives_on_loopback() -> None:
    """Gloo, which joins CPUs, listens on the address of the host's name, and JAX has no setting for that."""
    from jaxlib import _jax

    make = patch_target(_jax, "make_gloo_tcp_collectives")
    _jax.make_gloo_tcp_collectives = functools.partial(make, hostname="127.0.0.1")


def abandon_hosts(status: int) -> None:
    """After a failure, exit without waiting for the others. They fail in turn when they miss us."""
    if jax.distributed.is_initialized():
        atexit.register(os._exit, status)


@contextlib.contextmanager
def abandoning_hosts_on_bad_input() -> Iterator[None]:
    """For checks that may fail on this host alone."""
    try:
        yield
    except InputError:
        abandon_hosts(2)
        raise


def choose_first_host(newest_step: int, process_id: int | None) -> None:
    """Chooses the host that writes the run's files: the one with the newest checkpoint, or else process 0.

    On TPUs, `jax.process_index()` follows the chips' wiring and not `--process_id`, so it cannot say where they are.
    """
    global _first_host
    place = jax.process_index() if process_id is None else process_id
    mine = np.array([*divmod(newest_step, 2**30), -place], np.int32)
    claims = multihost_utils.process_allgather(mine).reshape(-1, len(mine)).tolist()
    _first_host = claims.index(max(claims))


def is_first_host() -> bool:
    return jax.process_index() == _first_host


def from_first_host(value: Any) -> Any:
    """The first host's `value`, of built-in types and NumPy arrays, on every host."""
    if jax.process_count() == 1:
        return value
    data = np.frombuffer(policy_files.dumps(value), np.uint8)
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(data)), is_first_host()))
    shared = multihost_utils.broadcast_one_to_all(
        data if is_first_host() else np.zeros(size, np.uint8), is_first_host()
    )
    return policy_files.loads(np.asarray(shared, np.uint8).tobytes())


def any_hosts_signal(signal: int) -> int:
    """A signal that any host has caught, or 0. All get the same answer, and so stop together."""
    return signal if jax.process_count() == 1 else int(multihost_utils.process_allgather(np.int32(signal)).max())


def across_hosts(snapshot: Snapshot) -> tuple[list[int], np.ndarray]:
    """Every device's cursor, and the markets that any host has seen. Fails unless all have the same weights."""
    assert snapshot.seen is not None
    checksums = snapshot.checksums()
    if len(set(checksums)) > 1:
        raise RunFailed(
            f"The devices' weights differ at step {snapshot.step:,}. A learner must average its gradients over them, "
            "with jax.lax.pmean(gradients, context.axis). Add that, or use --devices 1."
        )
    if jax.process_count() == 1:
        return list(snapshot.cursors), snapshot.seen
    mine = np.array([checksums[0] >> 1, *snapshot.cursors], np.int32), np.packbits(snapshot.seen)
    numbers, seen = multihost_utils.process_allgather(mine)
    if len(set(numbers[:, 0])) > 1:
        raise RunFailed("The hosts' weights differ. Start every host with the same flags and the same release.")
    union = np.unpackbits(np.bitwise_or.reduce(seen), count=len(snapshot.seen)).astype(bool)
    return numbers[:, 1:].ravel().tolist(), union


def device_memory(statistic: str) -> int | None:
    """Bytes of the first device's `bytes_limit` or `peak_bytes_in_use`; None on a CPU."""
    return (jax.local_devices()[0].memory_stats() or {}).get(statistic)
