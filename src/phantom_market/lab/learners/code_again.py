"""Lets a user name again the custom network or learner that a stored policy was trained with.

Loading a policy file never imports code, so the user must supply that code with `--network` or `--algo`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from phantom_market.common.named import is_reference, object_name, require_named_again
from phantom_market.common.options import Option
from phantom_market.common.rules import ListOf
from phantom_market.common.writes import StrPath
from phantom_market.lab.learners import TRAIN_OPTIONS, algo_rule, learner_of, options_of

_GROUP = "code of yours that a stored policy was trained with, as module:name"


def _acting_options(algos: Iterable[str]) -> dict[str, Option]:
    return {name: options_of(algo)[name] for algo in algos for name in learner_of(algo).acting}


# Lists, since the policies of one evaluation may each have their own.
CODE_AGAIN = {
    "network": Option(
        ListOf(TRAIN_OPTIONS["network"].rule),
        "your own network that the stored policy was trained with, as module:name",
        None,
        _GROUP,
    ),
    "algo": Option(
        ListOf(algo_rule),
        "your own learner that the stored policy was trained with, as module:name",
        None,
        _GROUP,
        _acting_options,
    ),
}


def with_code_again(stored: Mapping[str, Any], given: Mapping[str, Any], source: StrPath) -> dict[str, Any]:
    """A run's `stored` options, with the objects that the user has `given` for the code that they name."""
    found = {
        name: code
        for name in CODE_AGAIN
        for code in given.get(name, ())
        if is_reference(stored.get(name)) and object_name(code) == object_name(stored[name])
    }
    require_named_again(stored, found, source, CODE_AGAIN)
    return {**stored, **found}
