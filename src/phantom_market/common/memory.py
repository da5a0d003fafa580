"""Refuses work that would not fit in the machine's memory."""

from __future__ import annotations

from pathlib import Path

import psutil

from phantom_market.common.errors import InputError


def host_memory() -> int:
    """Bytes, within a container's limit if there is one."""
    limit = Path("/sys/fs/cgroup/memory.max")
    allowed = limit.read_text().strip() if limit.exists() else ""
    return min(psutil.virtual_memory().total, int(allowed) if allowed.isdigit() else 2**63)


def check_memory(needs: dict[str, float], available: float | None = None, holder: str = "the machine") -> None:
    available = available or host_memory()
    if (total := sum(needs.values())) > available:
        raise InputError(
            f"This needs about {total / 2**30:,.1f} GiB of memory, but {holder} has {available / 2**30:,.1f} GiB. "
            f"Lower {max(needs, key=needs.__getitem__)}."
        )
