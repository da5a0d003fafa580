"""Reads the options for `--config FILE`, from a TOML file or from a stored run."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phantom_market.common.errors import InputError
from phantom_market.common.named import CODE_OPTIONS, require_named_again
from phantom_market.common.reading import read_json, read_toml
from phantom_market.common.records import KERNELS, NOT_REPEATED
from phantom_market.common.writes import StrPath


def read_config(path: StrPath, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options in the file, with those `given` on top. A stored run gives neither its name and place, nor code."""
    if Path(path).suffix.lower() != ".json":
        found = read_toml(path, "config file")
    else:
        found = read_json(path, "config file")
        if not isinstance(found, dict):
            raise InputError(f"The config file {path} must hold a table of options. Write it as name: value pairs.")
        if isinstance(found.get("config"), dict):
            found = {name: value for name, value in found["config"].items() if name not in NOT_REPEATED}
            # No run has these, and the file that they name could name code.
            found = {name: value for name, value in found.items() if name.lower() not in ("space", "kind")}
    found = {name.lower().replace("-", "_"): value for name, value in found.items()}
    if Path(path).suffix.lower() != ".toml":  # Only TOML is sure to be the user's own writing.
        require_named_again(found, given, path, (*CODE_OPTIONS, "tiers", "against"))
    replaced = [kernels for file, kernels in KERNELS.items() if file in given]
    return {name: value for name, value in found.items() if name not in replaced} | dict(given)
