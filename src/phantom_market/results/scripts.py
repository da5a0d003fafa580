"""Provides the command line that the plotting scripts in `analysis/` share."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from phantom_market.common.console import say
from phantom_market.common.errors import InputError
from phantom_market.common.exits import exit_status
from phantom_market.common.reading import read_json
from phantom_market.results.plots import save


def run_script(
    about: str | None, draw: Callable[[Path], Figure], name: str, find: Callable[[], Path] | None = None
) -> None:
    """Draws the file or folder on the command line, or else the one that `find` gives, and saves it beside that."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("source", type=Path, nargs="?" if find else None)
    parser.add_argument("--out", type=Path, help="a .png, .svg or .pdf (default: a .png beside the source)")
    arguments = parser.parse_args()

    def work() -> None:
        source: Path = find() if find and not arguments.source else arguments.source
        beside = (
            source / f"{name}.png" if source.is_dir() else source.with_name(f"{source.stem}{name and '_'}{name}.png")
        )
        say(f"Wrote {save(draw(source), arguments.out or beside)}")

    sys.exit(exit_status(work))


def read_result(path: Path, kind: str) -> dict[str, Any]:
    """The JSON that `phantom <kind>` wrote; for a study, `path` may be its folder."""
    path = path / ("benchmark.json" if kind == "benchmark" else "summary.json") if path.is_dir() else path
    data = read_json(path, "result")
    if not isinstance(data, dict) or data.get("kind") != kind:
        raise InputError(f"{path} is not the result of a {kind}, which this plot needs. Give such a file.")
    return data
