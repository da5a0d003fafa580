"""Makes JAX compile less: XLA's quickest settings on a CPU, and a cache of compiled code that outlives the process."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import platformdirs

from phantom_market.core.accelerators import likely_platform
from phantom_market.core.console import warn
from phantom_market.core.errors import RunFailed
from phantom_market.core.patches import with_environment
from phantom_market.core.writes import replacing

OFF = "off"
MOST_BYTES = 2**29
# An entry under JAX's key, or a killed run's part of one. The folder may hold the user's files too.
_ENTRY = re.compile(r".+-[0-9a-f]{64}\.code(\.\d+\.partial)?")
_CPU_FLAGS = {
    # These two halve the time to compile, and cost PPO a tenth of its speed: see `run_long`.
    "xla_cpu_use_fusion_emitters": "false",
    "xla_backend_optimization_level": "2",
    # Otherwise XLA fuses our thin layers into loops of half the speed.
    "xla_cpu_experimental_ynn_fusion_type": "individual_dot",
}
# XLA aborts on a flag that it does not know, so they go only to the releases that they were measured on.
_FLAGS_FOR = ("0.10.2",)

_chosen: list[str | None] = []


class CompiledCode:
    """JAX's cache, for a folder that runs share and may be killed in: writes are atomic, and a bad entry is a miss."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._drop_oldest()

    def get(self, key: str) -> bytes | None:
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


def prepare_jax(cache: str | None = None, threads: int | None = None) -> None:
    """Call it before JAX first computes. `cache` is a folder or `OFF`. Without one, an earlier choice stands."""
    if threads:
        os.environ["PJRT_NPROC"] = str(threads)
    if _chosen and cache in (None, _chosen[-1]):
        return
    _chosen.append(cache)

    import jax
    from jax._src import compilation_cache
    from jaxlib import xla_client

    # XLA reads its flags once. They are not left in the environment, which other machines' workers inherit.
    flags = [os.environ.get("XLA_FLAGS", ""), *(f"--{name}={value}" for name, value in _our_flags().items())]
    with with_environment({"XLA_FLAGS": " ".join(flags).strip()}):
        xla_client.CompileOptions()
    cache = (
        cache
        or os.environ.get("PHANTOM_COMPILE_CACHE")
        or jax.config.values["jax_compilation_cache_dir"]
        or _users_own()
    )
    folder = None if cache.lower() in (OFF, "false", "no", "none", "0") else os.path.expanduser(cache)
    compilation_cache.reset_cache()
    if folder and "://" not in folder:  # A bucket is left to JAX.
        compilation_cache.get_file_cache = lambda path: (CompiledCode(path), path)  # type: ignore[assignment,return-value]
    jax.config.update("jax_compilation_cache_dir", folder)
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)


def _our_flags() -> dict[str, str]:
    """Those that the user has not set, on a machine that will compute on its CPU."""
    if importlib.metadata.version("jaxlib") not in _FLAGS_FOR or likely_platform() != "cpu":
        return {}
    return {name: value for name, value in _CPU_FLAGS.items() if name not in os.environ.get("XLA_FLAGS", "")}


def run_long(program: Any) -> Callable[..., Any]:
    """A `pmap` that will run for long enough to repay slower compiling. Its arguments must keep their types."""
    if "xla_cpu_use_fusion_emitters" not in _our_flags():
        return cast(Callable[..., Any], program)
    compiled: list[Any] = []

    def call(*arguments: Any) -> Any:
        if not compiled:
            compiled.append(program.lower(*arguments).compile({"xla_cpu_use_fusion_emitters": True}))
        return compiled[0](*arguments)

    return call


def run_once(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` for a program that would take longer to optimise than to run."""
    import jax
    from jax._src.core import trace_state_clean as is_outermost

    quick = jax.jit(function, compiler_options={"xla_backend_optimization_level": 0}, **options)
    # Within another program, that one's options hold, and JAX refuses any others.
    return lambda *arguments: (quick if is_outermost() else function)(*arguments)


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
        warn(f"Compiled code is not kept, since {folder} cannot be used: {error.strerror}. Set PHANTOM_COMPILE_CACHE.")
        return OFF
    return str(folder)
