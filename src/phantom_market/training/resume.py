"""What a run may change when it goes on, and what it may take from another run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from phantom_market.errors import InputError
from phantom_market.files.io import plain
from phantom_market.options.config import TRAIN_OPTIONS, Config
from phantom_market.options.spec import NOT_REPEATED, flag

# The options that fix the shapes or the meaning of the weights.
SHAPES = (
    "algo",
    "network",
    "hidden",
    "value_hidden",
    "activation",
    "normalize_observations",
    "bins",
    "action",
    "action_levels",
)
_MARKET_GROUPS = ("markets", "market fields", "environment", "ranges")
# Files may move. What they hold is compared instead.
_PATHS = ("markets", "behaviour")
_MARKETS = (
    "seed",
    *(name for name, option in TRAIN_OPTIONS.items() if option.group.startswith(_MARKET_GROUPS) and name not in _PATHS),
)
_OF_THIS_START = (*NOT_REPEATED, "platform", "devices", "threads")


def inherited_options(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The `stored` options that a resumed run keeps. Refuses `given` ones that would make it another run."""
    for name in (*SHAPES, *_MARKETS):
        if name in given and plain(given[name]) != plain(stored.get(name)):
            raise InputError(
                f"{flag('behaviour' if name == 'kernels' else name)} is {_shown(given[name])}, but the run "
                f"{stored.get('tag')!r} has {_shown(stored.get(name))}, and a resumed run keeps its shapes and "
                "markets. Leave the flag out, or start a new run with another --tag and --init_from."
            )
    return {name: value for name, value in stored.items() if name not in _OF_THIS_START}


def check_fingerprints(stored: Mapping[str, str], found: Mapping[str, str], tag: str) -> None:
    """Refuses input files that differ from those that the run was trained on."""
    for name, now in found.items():
        if now != stored.get(name):
            raise InputError(
                f"The file of {flag(name)} has the fingerprint {now}, but the run {tag!r} was trained on "
                f"{stored.get(name, 'no file')}. Restore the file, or start a new run with another --tag "
                "and --init_from."
            )


def check_phases(record: Mapping[str, Any], config: Config) -> None:
    """FMQ's offline phase can change only while the run is still in it."""
    step, before = record["step"], record["config"].get("offline_steps")
    if config.offline_steps != before and step > min(before, config.offline_steps):
        raise InputError(
            f"--offline_steps is {config.offline_steps}, but the run has {before} and is at step {step}, so that "
            "phase can no longer end there. Leave the flag out, and extend the run with --online_steps."
        )


def shape_options(source: Mapping[str, Any], given: Mapping[str, Any], path: str) -> dict[str, Any]:
    """The options that `--init_from` takes from its run. Refuses `given` ones that its weights do not fit."""
    names = (*SHAPES, "n_products") if source.get("network") == "mlp" else SHAPES
    for name in names:
        same_weights = name == "algo" and {given.get(name), source.get(name)} == {"ppo", "a2c"}
        if name in given and plain(given[name]) != plain(source.get(name)) and not same_weights:
            raise InputError(
                f"{flag(name)} is {_shown(given[name])}, but {path} has {_shown(source.get(name))}, "
                "so its weights do not fit. Leave the flag out."
            )
    return {name: source[name] for name in names if source.get(name) is not None}


def changes(stored: Mapping[str, Any], config: Config) -> dict[str, list[Any]]:
    """`{option: [before, now]}`."""
    before, now = plain(dict(stored)), plain(config.to_dict())
    names = [name for name in {**before, **now} if name not in NOT_REPEATED]
    return {name: [before.get(name), now.get(name)] for name in names if before.get(name) != now.get(name)}


def _shown(value: Any) -> str:
    if value is None:
        return "none"
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return "other kernels" if isinstance(value, dict) and "person" in value else str(value)
