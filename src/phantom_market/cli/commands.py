"""The commands. Each is one Python call, and imports what it needs only when it is chosen."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from phantom_market.cli.parser import Command


def _train() -> Command:
    """Train one pricing policy on a population of markets."""
    from phantom_market.options.config import TRAIN_OPTIONS
    from phantom_market.training.api import train

    def run(options: dict[str, Any]) -> None:
        train(**options)

    return Command(TRAIN_OPTIONS, run)


COMMANDS: dict[str, Callable[[], Command]] = {
    "train": _train,
}
