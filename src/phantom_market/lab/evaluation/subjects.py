"""Finds and loads the policies that a user names for testing: stored runs, baselines or their own code."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from phantom_market.common.errors import InputError
from phantom_market.common.named import Named, instance_of, is_reference, load, wrong_kind
from phantom_market.common.options import Options, Typed, flag, split_options, table_of
from phantom_market.common.reading import shipped_files
from phantom_market.common.records import Checkpoint
from phantom_market.common.rules import choice
from phantom_market.lab.learners import CODE_AGAIN, LEARNERS, learner_of, with_code_again
from phantom_market.lab.options.world import with_markets_in_memory, world_of
from phantom_market.lab.policies.baselines import BASELINES, baseline
from phantom_market.shop.policy_files import is_shipped, read_policy_file
from phantom_market.shop.settings import POLICY_SETTINGS, Settings

if TYPE_CHECKING:
    from phantom_market.lab.policies.base import Policy

EXPECTED = "a subclass of phantom_market.Policy, an instance of one, or a JAX function of one observation"


@dataclasses.dataclass(frozen=True)
class Subject:
    """A policy that has been found and checked, but not yet loaded into JAX.

    source: a baseline's name, or a user's object. record: a stored run's. code: what was given of
    `CODE_AGAIN` and `ACTING_OPTIONS`.
    """

    name: str
    source: Any = None
    record: Checkpoint | None = None
    code: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def options(self) -> dict[str, Any]:
        """The options that it was trained with, if it was."""
        return with_code_again(self.record["config"], self.code, self.name) if self.record else {}

    @property
    def is_ours(self) -> bool:
        """Whether it runs none of a user's code."""
        return isinstance(self.source, str) or bool(
            self.record and not any(map(is_reference, map(self.options.get, CODE_AGAIN)))
        )

    def load(self) -> Policy:
        from phantom_market.lab.learners.trained import policy_of, stored_spec
        from phantom_market.lab.policies.base import FunctionPolicy, Policy

        if self.record:
            return policy_of(self.record, stored_spec(self.record, self.code, self.name), self.name)
        if isinstance(self.source, str):
            return baseline(self.source)
        if isinstance(self.source, type):
            return cast(Policy, instance_of(Policy, "The policy", Named(self.name, self.source), EXPECTED).target)
        if not isinstance(self.source, Policy) and not callable(self.source):
            raise wrong_kind("The policy", Named(self.name, self.source), EXPECTED)
        return self.source if isinstance(self.source, Policy) else FunctionPolicy(self.source)


def own_policy(label: str, raw: Any) -> Named:
    named = load(label, raw, EXPECTED)
    has_methods = hasattr(named.target, "act") and hasattr(named.target, "start")
    if not has_methods and (isinstance(named.target, type) or not callable(named.target)):
        raise wrong_kind(label, named, EXPECTED)
    return named


def names_code(policy: Any) -> bool:
    """Whether a policy's name is `module:name`, and neither a baseline nor a path."""
    if isinstance(policy, Named) or not is_reference(policy):
        return isinstance(policy, Named)
    is_path = os.path.exists(policy) or policy in shipped_files or policy.endswith((".pkl", ".json"))
    return not is_path and not is_shipped(policy) and not policy.lower().startswith("baseline:")


def listed(policies: Any) -> list[Any]:
    """One policy or several: a list, or names with commas between."""
    if isinstance(policies, list | tuple):
        return [one for policy in policies for one in listed(policy)]
    is_one = type(policies) is not str or os.path.exists(policies) or policies in shipped_files
    return [policies] if is_one else [name.strip() for name in policies.split(",")]


def find_subjects(policies: Any, code: Mapping[str, Any] = {}) -> list[Subject]:
    """Finds the listed policies, which are treated as one method trained with several seeds."""
    subjects = [find_subject(policy, code) for policy in listed(policies)]
    if not subjects:
        raise InputError("The list of policies is empty, but at least one is needed. Name one.")
    paths = [os.path.realpath(subject.name) for subject in subjects if subject.record]
    if twice := [path for path in paths if paths.count(path) > 1]:
        raise InputError(
            f"{Path(twice[0]).name} is given twice, which would narrow the interval falsely. Give each seed once."
        )
    return subjects


def find_subject(policy: Any, code: Mapping[str, Any] = {}) -> Subject:
    """`policy` is a `.pkl`, `baseline:<name>`, or a user's own, as an object or as `module:name`."""
    if names_code(policy):
        named = own_policy("The policy", policy)
        return Subject(str(named), named.target)
    if not isinstance(policy, str | os.PathLike):
        return Subject(getattr(policy, "__name__", type(policy).__name__), own_policy("The policy", policy).target)
    name = os.fspath(policy)
    if name.lower().startswith("baseline:"):
        return Subject(name, choice(*BASELINES)("The baseline", name.partition(":")[2]))
    if name in BASELINES and not os.path.exists(name):
        raise InputError(f"The policy {name!r} is not a file. For the baseline, write baseline:{name}.")
    if name.endswith(".json") and os.path.exists(beside := name.removesuffix(".json") + ".pkl"):
        name = beside
    return Subject(name, None, read_policy_file(name), code)


def split_code(flags: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of the checked `flags` that are about the markets, and those that are about stored policies."""
    world = world_of(flags)
    return world, {name: value for name, value in flags.items() if name not in world}


def read_options(kind: type[Typed], flags: Mapping[str, Any], passed: Options) -> Typed:
    """The options of a command that plays policies. Those that it has `passed` on become its `world` and `code`."""
    own, others = split_options(with_markets_in_memory(flags), table_of(kind), passed)
    world, code = split_code(others)
    return kind(**own | {"world": world, "code": code})


def check_code_is_used(code: Mapping[str, Any], subjects: Sequence[Subject]) -> None:
    stored = [subject.options for subject in subjects]
    for name, value in code.items():
        if name in CODE_AGAIN:
            if unused := [item for item in value if item not in [options.get(name) for options in stored]]:
                raise InputError(f"{flag(name)} is {unused[0]}, but no policy here was trained with it. Leave it out.")
        elif not any(options and name in learner_of(options["algo"]).acting for options in stored):
            users = (
                " or ".join(algo for algo, learner in LEARNERS.items() if name in learner.acting) or "another learner"
            )
            raise InputError(f"{flag(name)} is {value}, but only a policy of {users} uses it. Leave it out.")


def own_settings(policy: Policy, settings: Settings) -> Settings:
    """`settings`, with the actions and the observation that `policy` was trained for, if it was."""
    if not isinstance(trained := getattr(getattr(policy, "spec", None), "settings", None), Settings):
        if not policy.observation_version:
            return settings
        return dataclasses.replace(settings, observation_version=policy.observation_version, part_features=None)
    return dataclasses.replace(settings, **{name: getattr(trained, name) for name in POLICY_SETTINGS})
