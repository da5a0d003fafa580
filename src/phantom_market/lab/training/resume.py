"""Decides which options a resumed run may change, and which a run takes from `--init_from`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from phantom_market.common.errors import InputError
from phantom_market.common.named import CODE_OPTIONS, is_reference, object_name, references_in, require_named_again
from phantom_market.common.options import flag
from phantom_market.common.records import KERNELS, NOT_REPEATED
from phantom_market.common.writes import plain
from phantom_market.lab.learners import learner_of
from phantom_market.lab.options.config import Config
from phantom_market.lab.options.world import parts_of, world_of
from phantom_market.market.declarations import feature_names

# The options that fix the shapes or the meaning of the weights, beside those that a learner lists.
_SHAPES = (
    "algo",
    "network",
    "hidden",
    "value_hidden",
    "activation",
    "action",
    "action_levels",
    "observation_version",
    "part_features",
)
# Beside the world's own options. Files may move, so what they hold is compared instead.
_MARKETS = ("seed", "mode", "n_markets", "holdout", "jitter", "eval_with")
_OF_THIS_START = (*NOT_REPEATED, "platform", "devices", "threads")


def is_same(name: str, first: Any, second: Any) -> bool:
    """Whether an option has one value. A user's code is the same if its name is, wherever its module now lies."""
    if name in CODE_OPTIONS and references_in(first) and references_in(second):
        return _object_names(first) == _object_names(second)
    return bool(plain(first) == plain(second))


def _object_names(value: Any) -> list[str]:
    return list(map(object_name, value if isinstance(value, list | tuple) else [value]))


def _shapes(stored: Mapping[str, Any], given: Mapping[str, Any]) -> tuple[str, ...]:
    algo = stored.get("algo", "ppo")
    return (*_SHAPES, *learner_of(given["algo"] if is_reference(algo) else algo).shapes)


def inherited_options(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The `stored` options that a resumed run keeps. Refuses `given` ones that would make it another run."""
    require_named_again(stored, given, f"The run {stored.get('tag')!r}")
    files = {kernels: file for file, kernels in KERNELS.items()}
    for name in (*_shapes(stored, given), *_MARKETS, *world_of(given)):
        if name in given and name not in KERNELS and not is_same(name, given[name], stored.get(name)):
            raise InputError(
                f"{flag(files.get(name, name))} is {_shown(given[name])}, but the run "
                f"{stored.get('tag')!r} has {_shown(stored.get(name))}, and a resumed run must keep its model and "
                "markets. Leave the flag out, or start a new run with another --tag and --init_from."
            )
    return {name: value for name, value in stored.items() if name not in _OF_THIS_START}


def check_fingerprints(stored: Mapping[str, str], found: Mapping[str, str], tag: str) -> None:
    """Refuses input files that differ from those that the run was trained on."""
    for name, now in found.items():
        if now != stored.get(name):
            raise InputError(
                f"The file given to {flag(name)} has the fingerprint {now}, but the run {tag!r} was trained on "
                f"{stored.get(name, 'no file')}. Restore the file, or start a new run with another --tag "
                "and --init_from."
            )


def shape_options(source: Mapping[str, Any], given: Mapping[str, Any], path: str) -> dict[str, Any]:
    """The options that `--init_from` takes from its run. Refuses `given` ones that its weights do not fit."""
    require_named_again(source, given, path, ("network", "algo"))
    names = _shapes(source, given)
    if source.get("network") == "mlp":
        names += ("n_products",)
    for name in names:
        if (
            name in given
            and not is_same(name, given[name], source.get(name))
            and not (name == "algo" and _share_weights(source["algo"], given["algo"]))
        ):
            raise InputError(
                f"{flag(name)} is {_shown(given[name])}, but {path} has {_shown(source.get(name))}, "
                "so its weights do not fit. Leave the flag out."
            )
    # Weights that read no part's features must not be given those of the new run's parts.
    blind = {"part_features": ()} if feature_names(parts_of(given)) else {}
    return blind | {name: source[name] for name in names if source.get(name) is not None}


def _share_weights(stored: str, given: str) -> bool:
    weights = learner_of(given).weights
    return weights is not None and not is_reference(stored) and weights == learner_of(stored).weights


def changes(stored: Mapping[str, Any], config: Config) -> dict[str, list[Any]]:
    """`{option: [before, now]}`."""
    before, now = plain(dict(stored)), plain(config.to_dict())
    names = [name for name in {**before, **now} if name not in NOT_REPEATED]
    return {name: [before.get(name), now.get(name)] for name in names if before.get(name) != now.get(name)}


def _shown(value: Any) -> str:
    if value in (None, [], ()):
        return "none"
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return "other kernels" if isinstance(value, dict) and "person" in value else str(value)
