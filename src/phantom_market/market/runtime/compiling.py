"""Configures JAX to spend less time compiling.

It sets JAX's threads and compiler flags, and has JAX keep compiled code on disk for later processes.
"""

from __future__ import annotations

import os

import platformdirs

from phantom_market.common.console import warn
from phantom_market.market.runtime.accelerators import usable_cores
from phantom_market.market.runtime.patches import with_environment
from phantom_market.market.runtime.xla_flags import cpu_flags, users_flags

OFF = "off"
# The size of JAX's cache.
_MOST_BYTES, _NO_LIMIT = 2**29, -1

_chosen: list[str | None] = []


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
    from jaxlib import xla_client

    # XLA reads its flags once. They are not left in the environment, which other machines' workers inherit.
    flags = [users_flags(), *(f"--{name}={value}" for name, value in cpu_flags().items())]
    with with_environment({"XLA_FLAGS": " ".join(flags).strip()}):
        xla_client.CompileOptions()
    _cache_in(
        cache
        or os.environ.get("PHANTOM_COMPILE_CACHE")
        or jax.config.values["jax_compilation_cache_dir"]
        or _users_own()
    )
    _chosen.append(cache)


def _cache_in(place: str) -> None:
    """Points JAX's own cache at a folder or a bucket. JAX's environment variables come before our choices.

    Each number of threads gets a subfolder, because XLA compiles that number into a program for the CPU and JAX leaves
    it out of its keys.
    """
    import jax
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    reset_cache()
    if place.lower() in (OFF, "false", "no", "none", "0"):
        jax.config.update("jax_compilation_cache_dir", None)
        return
    jax.config.update("jax_compilation_cache_dir", f"{os.path.expanduser(place).rstrip('/')}/t{thread_count()}")
    choices = {
        "jax_persistent_cache_min_compile_time_secs": 0.0,
        # A limit needs a lock file, which a bucket cannot hold.
        "jax_compilation_cache_max_size": _NO_LIMIT if "://" in place else _MOST_BYTES,
    }
    for name, value in choices.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)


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
