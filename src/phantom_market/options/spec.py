"""One description of an option serves its flag, its config-file key and its Python argument."""

from __future__ import annotations

import dataclasses
import shlex
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phantom_market.errors import InputError, suggest
from phantom_market.files.io import StrPath, read_json, read_text
from phantom_market.values import Rule, shown


@dataclasses.dataclass(frozen=True)
class Option:
    """`default` is None where there is none, or where it depends on the device or the learner."""

    rule: Rule
    help: str
    default: Any = None
    group: str = "options"


Options = Mapping[str, Option]


def flag(name: str) -> str:
    return f"--{name}"


def check_options(given: Mapping[str, Any], options: Options) -> dict[str, Any]:
    """The given options, each checked alone. `None` counts as not given."""
    checked = {}
    for key, raw in given.items():
        name = str(key).replace("-", "_")
        if name not in options:
            hint = suggest(flag(name), map(flag, options))
            raise InputError(f"{flag(name)} is not an option here. {hint if hint[0] == 'D' else 'See --help.'}")
        if raw is not None:
            checked[name] = options[name].rule(flag(name), raw)
    return checked


def with_defaults(given: Mapping[str, Any], options: Options) -> dict[str, Any]:
    """Every one of `options`, checked."""
    return {name: option.default for name, option in options.items()} | check_options(given, options)


def split_options(given: Mapping[str, Any], own: Options, passed: Options) -> tuple[dict[str, Any], dict[str, Any]]:
    """A command's `own` options with their defaults, and the given ones that it passes on."""
    checked = check_options(given, {**passed, **own})
    mine = {name: checked.pop(name, option.default) for name, option in own.items()}
    return mine, checked


def read_toml(path: StrPath, what: str) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, what))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"The {what} {path} is not valid TOML: {error}. Write each line as name = value.") from error


def read_config(path: StrPath) -> dict[str, Any]:
    """The options in a TOML file, or those of a stored run (`<tag>.json`) less its name and place."""
    if Path(path).suffix.lower() != ".json":
        found = read_toml(path, "config file")
    else:
        found = read_json(path, "config file")
        if not isinstance(found, dict):
            raise InputError(f"The config file {path} must hold a table of options. Write it as name: value pairs.")
        if isinstance(found.get("config"), dict):
            found = {name: value for name, value in found["config"].items() if name not in NOT_REPEATED}
    return {name.lower().replace("-", "_"): value for name, value in found.items()}


# What belongs to one start of one run, rather than to the experiment.
NOT_REPEATED = (
    "tag",
    "out",
    "resume",
    "overwrite",
    "quiet",
    "compile_cache",
    "coordinator",
    "num_processes",
    "process_id",
)

# What changes how a run is kept and watched, but not what it learns.
BOOKKEEPING = (
    *NOT_REPEATED,
    *("num_evals", "checkpoint_minutes", "keep", "tracker", "project", "entity", "threads", "smoke"),
)


def assignments(name: str, raw: Any) -> dict[str, str]:
    """A table, or the text `a=1,b=2`. Commas that no name follows stay in the value: `a=1,2,b=3`."""
    if isinstance(raw, Mapping):
        return {str(key).replace("-", "_"): value for key, value in raw.items()}
    found: dict[str, str] = {}
    key = None
    for part in ",".join(map(str, raw) if isinstance(raw, list | tuple) else [str(raw)]).split(","):
        if "=" in part:
            key, value = (side.strip() for side in part.split("=", 1))
            key = key.replace("-", "_")
            if key in found:
                raise InputError(f"{name} sets {key} twice, but each name may come once. Join the values.")
            found[key] = value
        elif key is not None:
            found[key] += f",{part}"
        elif part.strip():
            raise InputError(f"{name} is {shown(raw)}, but it must name what it sets. Write it like alpha=0.4.")
    return found


def as_flags(options: Mapping[str, Any]) -> list[str]:
    """The command-line words that give `options`."""

    def word(value: Any) -> str:
        if isinstance(value, Mapping):
            return ",".join(f"{key}={word(item)}" for key, item in value.items())
        if isinstance(value, list | tuple):
            return ",".join(map(word, value))
        return str(value).lower() if isinstance(value, bool) else str(value)

    words = []
    for name, value in options.items():
        if value is True:
            words.append(flag(name))
        elif value is not None:
            words += [f"{flag(name)}={word(value)}"] if word(value).startswith("-") else [flag(name), word(value)]
    return words


def as_command(command: str, options: Mapping[str, Any]) -> str:
    """A shell command in which every value stays text."""
    return shlex.join(["phantom", *command.split(), *as_flags(options)])
