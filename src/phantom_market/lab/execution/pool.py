"""Defines `Pool`, the interface through which a study starts, watches and stops its runs.

Wherever the runs execute, their files appear in the study's folder as they are written.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol


class Launch(NamedTuple):
    """A run to start: `train`'s options, with `tag` and `out`. `name` is the tag, unless several share a run."""

    name: str
    options: Mapping[str, Any]
    environment: Mapping[str, str] = {}
    node: str | None = None


class Exit(NamedTuple):
    """A run has ended. A negative `status` means that its process was killed or lost."""

    name: str
    status: int
    output: str


class Pool(Protocol):
    slots: int

    def start(self, launch: Launch) -> None: ...

    def poll(self) -> list[Exit]:
        """The runs that have ended since the last call."""

    def stop(self, name: str) -> None:
        """Asks a run to save and end."""
