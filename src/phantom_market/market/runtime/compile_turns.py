"""Lets a study's workers take turns to compile, so that each program is compiled only once.

The workers all need the same programs at the same moment. One compiles under a file lock, and the others then read the
result from the cache.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

# A process that dies gives up its lock. This limit is for one that is suspended.
_MOST_SECONDS = 180
_COMPILED = "/jax/core/compile/backend_compile_duration"

# Within `taking_turns`: the lock that each thread holds while it compiles.
_held: list[dict[int, filelock.BaseFileLock]] = []


@contextlib.contextmanager
def taking_turns() -> Iterator[None]:
    """Within this block, processes take turns to compile.

    Do not use it for the hosts of one run, which may have to compile together.
    """
    import jax

    # JAX does not store every program, but it always says when it has done with one.
    def release(event: str, *_: Any, **__: Any) -> None:
        if event == _COMPILED:
            _end_turn()

    _held.append({})
    jax.monitoring.register_event_time_span_listener(release)
    try:
        yield
    finally:
        jax.monitoring.unregister_event_time_span_listener(release)
        _held.pop()


def wait_for_turn(path: Path) -> None:
    """Waits while another process compiles the program that the lock file `path` stands for, and then locks it."""
    if not _held:
        return
    _end_turn()
    lock = filelock.FileLock(path)
    with contextlib.suppress(OSError):  # A timeout too. The program is then compiled twice.
        lock.acquire(_MOST_SECONDS, poll_interval=0.02)
        _held[-1][threading.get_ident()] = lock


def _end_turn() -> None:
    if _held and (lock := _held[-1].pop(threading.get_ident(), None)):
        with contextlib.suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()
