"""Configures JAX to spend less time compiling.

It sets JAX's threads and compiler flags, and keeps compiled code in a cache on disk for later processes.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import re
import zlib
from pathlib import Path
from types import ModuleType
from typing import Any

import platformdirs

from phantom_market.common.console import warn
from phantom_market.common.errors import RunFailed
from phantom_market.common.writes import replacing
from phantom_market.market.runtime.accelerators import usable_cores
from phantom_market.market.runtime.compile_turns import wait_for_turn
from phantom_market.market.runtime.patches import patch_target, with_environment
from phantom_market.market.runtime.xla_flags import cpu_flags, users_flags

OFF = "off"
MOST_BYTES = 2**29
# An entry under JAX's key, or what a killed run left of one. The folder may hold the user's files too.
_ENTRY = re.compile(r".+-[0-9a-f]{64}\.code(\.\d+\.partial|\.lock)?")

_chosen: list[str | None] = []


class CompiledCode:
    """JAX's cache, for a folder that runs share and may be killed in: writes are atomic, and a bad entry is a miss."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._drop_oldest()

    def get(self, key: str) -> bytes | None:
        if (found := self._read(key)) is not None:
            return found
        wait_for_turn(self._path / f"{key}.code.lock")
        return self._read(key)

    def _read(self, key: str) -> bytes | None:
        try:
            stored = (self._path / f"{key}.code").read_bytes()
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(self._path / f"{key}.code")
        return stored[4:] if stored[:4] == _checksum(stored[4:]) and stored[4:] else None

    def put(self, key: str, value: bytes) -> None:
        # The checksum stands in for waiting on the disk.
        with contextlib.suppress(RunFailed), replacing(self._path / f"{key}.code", sync=False) as partial:
            partial.write_bytes(_checksum(value) + value)
        if len(value) > 2**16:
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        with contextlib.suppress(OSError):  # Another run may be doing the same.
            own = [path for path in self._path.iterdir() if _ENTRY.fullmatch(path.name)]
            entries = sorted(((path.stat(), path) for path in own), key=lambda entry: -entry[0].st_mtime)
            total = 0
            for stat, path in entries:
                if (total := total + stat.st_size) > MOST_BYTES:
                    path.unlink()


def _checksum(value: bytes) -> bytes:
    return zlib.crc32(value).to_bytes(4)


class _ForTheseThreads(CompiledCode):
    """XLA compiles its number of threads into a program for the CPU, but JAX leaves that out of its keys."""

    def get(self, key: str) -> bytes | None:
        return super().get(f"t{thread_count()}-{key}")

    def put(self, key: str, value: bytes) -> None:
        super().put(f"t{thread_count()}-{key}", value)


def thread_count() -> int:
    """The size of XLA's pool of threads, by XLA's own rule."""
    given = os.environ.get("PJRT_NPROC", os.environ.get("NPROC", ""))
    return int(given) if given.isdecimal() else usable_cores()


def _use_threads(threads: int) -> None:
    from jax._src import xla_bridge

    if not xla_bridge.backends_are_initialized():
        os.environ["PJRT_NPROC"] = str(threads)
    elif threads != thread_count():
        warn(
            f"--threads is {threads}, but JAX has already started with {thread_count()} threads, and that cannot be "
            "changed. Use a fresh process."
        )


def prepare_jax(cache: str | None = None, threads: int | None = None) -> None:
    """Call it before JAX first computes. `cache` is a folder or `OFF`. Without one, an earlier choice stands."""
    if threads:
        _use_threads(threads)
    if _chosen and cache in (None, _chosen[-1]):
        return

    import jax
    from jax._src import compilation_cache
    from jaxlib import xla_client

    # XLA reads its flags once. They are not left in the environment, which other machines' workers inherit.
    flags = [users_flags(), *(f"--{name}={value}" for name, value in cpu_flags().items())]
    with with_environment({"XLA_FLAGS": " ".join(flags).strip()}):
        xla_client.CompileOptions()
    place = (
        cache
        or os.environ.get("PHANTOM_COMPILE_CACHE")
        or jax.config.values["jax_compilation_cache_dir"]
        or _users_own()
    )
    folder = None if place.lower() in (OFF, "false", "no", "none", "0") else os.path.expanduser(place)
    compilation_cache.reset_cache()
    if folder:
        _open_caches_by_threads(compilation_cache)
    jax.config.update("jax_compilation_cache_dir", folder)
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    _chosen.append(cache)


def _open_caches_by_threads(compilation_cache: ModuleType) -> None:
    """Has JAX use our cache in a folder. A bucket is left to JAX's own, with a subfolder for each number of threads."""
    jaxs_own = inspect.unwrap(patch_target(compilation_cache, "get_file_cache"))

    @functools.wraps(jaxs_own)
    def open_cache(path: str) -> Any:
        return jaxs_own(f"{path.rstrip('/')}/t{thread_count()}") if "://" in path else (_ForTheseThreads(path), path)

    vars(compilation_cache)["get_file_cache"] = open_cache


def _users_own() -> str:
    """The default folder. Whoever can write to it can run code as this user, so nobody else may."""
    folder = platformdirs.user_cache_path("phantom-market") / "compiled"
    try:
        for own in (folder.parent, folder):
            own.mkdir(0o700, parents=True, exist_ok=True)
            if hasattr(os, "getuid") and own.stat().st_uid != os.getuid():
                raise PermissionError(0, "it is another user's")
            own.chmod(0o700)
    except OSError as error:
        warn(
            f"Compiled code will not be cached, because {folder} cannot be used: {error.strerror}. Set "
            "PHANTOM_COMPILE_CACHE to another folder."
        )
        return OFF
    return str(folder)
