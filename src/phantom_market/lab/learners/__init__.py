"""The learners, which are the algorithms that train a policy, and the table of `train`'s options.

To add a learner, write a subclass of `base.Learner` in a file of this folder, as `apg.py` does, and name it in
`LEARNERS`. Its options then become flags. It must not import JAX until it runs, so that a bad flag is refused at once.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, cast

from phantom_market.common.errors import InputError, suggest
from phantom_market.common.named import (
    Named,
    instance_of,
    is_reference,
    object_name,
    require_named_again,
    sole_instance,
)
from phantom_market.common.options import Option
from phantom_market.common.rules import ListOf, OursOrYours, shown
from phantom_market.common.writes import StrPath
from phantom_market.lab.learners.apg import APG
from phantom_market.lab.learners.base import Learner
from phantom_market.lab.learners.fmq import FlowMapQ
from phantom_market.lab.learners.ppo import A2C, PPO
from phantom_market.lab.learners.q_learning import DQN, QTable
from phantom_market.lab.learners.shared_options import SHARED_OPTIONS
from phantom_market.lab.options.config import COMMON_OPTIONS, Config

_EXPECTED = "a subclass of phantom_market.Learner"

LEARNERS: dict[str, Learner] = {
    name: sole_instance(kind)
    for name, kind in {"ppo": PPO, "a2c": A2C, "dqn": DQN, "qtable": QTable, "fmq": FlowMapQ, "apg": APG}.items()
}


def learner_of(algo: str) -> Learner:
    """Returns the learner for a checked `--algo`, or for a built-in learner's name in a stored run."""
    if isinstance(algo, Named):
        return cast(Learner, algo.target)
    require_named_again({"algo": algo}, {}, "The run")
    if not isinstance(algo, str) or algo not in LEARNERS:
        raise InputError(f"The run's learner is {algo!r}, which this release lacks. Upgrade phantom-market.")
    return LEARNERS[algo]


def data_options_of(config: Config) -> tuple[str, ...]:
    """Returns the options that are passed to compiled code as data, so that changing them compiles nothing.

    A user's learner has none, since it may compile any option in as a constant.
    """
    return () if isinstance(config.algo, Named) else learner_of(config.algo).data_options(config)


def own_learner(label: str, raw: Any) -> Named:
    named = instance_of(Learner, label, raw, _EXPECTED)
    learner = named.target
    for method in ("train", "act"):
        if getattr(type(learner), method) is getattr(Learner, method):
            raise InputError(f"The learner {named} has no {method}, but it needs train and act. Define it.")
    for name, option in learner.options.items():
        if not isinstance(option, Option):
            raise InputError(
                f'The option {name} of {named} is {shown(option)}, but must be like Option(Number(0), "help", 0.5).'
            )
    known = ["steps", *SHARED_OPTIONS, *learner.options]
    if unknown := [name for name in learner.defaults if name not in known]:
        raise InputError(
            f"{named} has a default for {unknown[0]}, which is not among its options. {suggest(unknown[0], known)}"
        )
    return named


def options_of(algo: str) -> dict[str, Option]:
    """Returns a learner's own options, without their defaults, since those depend on the device."""
    options = learner_of(algo).options
    return {
        name: dataclasses.replace(option, default=None, group=f"learner {algo}") for name, option in options.items()
    }


algo_rule = OursOrYours(tuple(LEARNERS), own_learner)

LEARNER_OPTIONS = dict(SHARED_OPTIONS)
for _algo in LEARNERS:  # An option that learners share is listed under the first.
    LEARNER_OPTIONS |= {name: option for name, option in options_of(_algo).items() if name not in LEARNER_OPTIONS}
TRAIN_OPTIONS = {
    **COMMON_OPTIONS,
    "algo": Option(
        algo_rule,
        "the learning algorithm: a built-in one, or your own Learner as module:name",
        "ppo",
        "learner",
        options_of,
    ),
    **LEARNER_OPTIONS,
}
# How a trained policy acts, which an evaluation may change.
ACTING_OPTIONS = {name: LEARNER_OPTIONS[name] for learner in LEARNERS.values() for name in learner.acting}


def applies_to(algo: str, name: str, others: Iterable[str] = ()) -> bool:
    """Returns False if only other learners take this option: the built-in ones, or the `others` of a study."""
    is_a_learners = name in LEARNER_OPTIONS or any(name in learner_of(other).options for other in others)
    return name in learner_of(algo).names or not is_a_learners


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
