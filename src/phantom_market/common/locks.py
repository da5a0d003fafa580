"""Locks that let only one process at a time write a run, a study or a ledger."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from phantom_market.common.errors import InputError


class InUse(InputError):
    """Another live process holds the lock."""


@contextlib.contextmanager
def hold(path: Path, what: str, flag: str, place: str = "--out") -> Iterator[None]:
    """An operating-system lock, which goes when its process does, however that ends."""
    lock = filelock.FileLock(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0.5)
    except filelock.Timeout:
        raise InUse(
            f"Another process is writing {what}, and only one may. Wait for it, stop it, or use another {flag}."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot write in {path.parent}: {error.strerror}. Choose another {place}.") from error
    try:
        yield
    finally:
        lock.release()
