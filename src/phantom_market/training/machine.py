"""The devices and hosts of a run."""

from __future__ import annotations

import atexit
import functools
import os
import zlib
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from phantom_market.core.compiling import prepare_jax
from phantom_market.core.errors import InputError, RunFailed
from phantom_market.files import pickles
from phantom_market.options.config import Config

if TYPE_CHECKING:
    from phantom_market.learners.context import Snapshot

_JOIN_SECONDS, _HEARTBEAT_SECONDS = 300, 30


def start_jax(config: Config, platform: str | None, devices: int | None) -> tuple[str, int]:
    """Joins the other hosts, if any, and returns the platform and how many local devices to use."""
    prepare_jax(config.compile_cache, config.threads)
    before = jax.config.values["jax_platforms"]
    if platform:
        jax.config.update("jax_platforms", {"cpu": "cpu", "gpu": "cuda,cpu", "tpu": "tpu,cpu"}[platform])
    if config.coordinator:
        _join(config, config.coordinator)
    try:
        found = jax.default_backend()
    except (RuntimeError, AssertionError):
        if not platform:
            raise
        found = None
        jax.config.update("jax_platforms", before)
    if platform and found != platform:
        fix = f'Install the extra with pip install ".[{"cuda" if platform == "gpu" else platform}]", or leave it out.'
        raise InputError(
            f"--platform is {platform}, but JAX "
            + (
                f"already runs on {found}. Set JAX_PLATFORMS before Python starts."
                if platform == "cpu"
                else f"finds none. {fix}"
            )
        )
    available = jax.local_device_count()
    if (devices or 0) > available:
        raise InputError(
            f"--devices is {devices}, but this host has {available}. Use --devices {available}; on a CPU, "
            f"JAX_NUM_CPU_DEVICES={devices} makes virtual ones."
        )
    if devices not in (None, available) and jax.process_count() > 1:
        raise InputError(
            f"--devices is {devices}, but several hosts each use all of theirs ({available}). Leave it out."
        )
    return str(found), devices or available


def _join(config: Config, coordinator: str) -> None:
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
            jax.distributed.initialize(num_processes=config.num_processes, process_id=config.process_id, **timeouts)
            return
        # Unless told, JAX listens on every interface and asks a cloud's metadata server where it is.
        is_loopback = coordinator.startswith(("127.", "localhost:", "[::1]"))
        if is_loopback:
            _keep_collectives_on_loopback()
        jax.distributed.initialize(
            coordinator,
            config.num_processes,
            config.process_id,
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

    _jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")


def abandon_hosts(status: int) -> None:
    """After a failure, exit without waiting for the others. They fail in turn when they miss us."""
    if jax.distributed.is_initialized():
        atexit.register(os._exit, status)


def from_first_host(value: Any) -> Any:
    """The first host's `value`, of built-in types and NumPy arrays, on every host."""
    if jax.process_count() == 1:
        return value
    data = np.frombuffer(pickles.dumps(value), np.uint8)
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(data))))
    shared = multihost_utils.broadcast_one_to_all(data if jax.process_index() == 0 else np.zeros(size, np.uint8))
    return pickles.loads(np.asarray(shared, np.uint8).tobytes())


def any_hosts_signal(signal: int) -> int:
    """A signal that any host has caught, or 0. All get the same answer, and so stop together."""
    return signal if jax.process_count() == 1 else int(multihost_utils.process_allgather(np.int32(signal)).max())


def across_hosts(snapshot: Snapshot) -> tuple[list[int], np.ndarray]:
    """Every device's cursor, and the markets that any host has seen."""
    assert snapshot.seen is not None
    if jax.process_count() == 1:
        return list(snapshot.cursors), snapshot.seen
    checksum = zlib.crc32(b"".join(leaf.tobytes() for leaf in jax.tree.leaves(snapshot.params))) >> 1
    mine = np.array([checksum, *snapshot.cursors], np.int32), np.packbits(snapshot.seen)
    numbers, seen = multihost_utils.process_allgather(mine)
    if len(set(numbers[:, 0])) > 1:
        raise RunFailed("The hosts' weights differ. Start every host with the same flags and the same release.")
    union = np.unpackbits(np.bitwise_or.reduce(seen), count=len(snapshot.seen)).astype(bool)
    return numbers[:, 1:].ravel().tolist(), union


def device_memory(statistic: str) -> int | None:
    """Bytes of the first device's `bytes_limit` or `peak_bytes_in_use`; None on a CPU."""
    return (jax.local_devices()[0].memory_stats() or {}).get(statistic)
