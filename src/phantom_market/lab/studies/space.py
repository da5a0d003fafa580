"""Reads search spaces: TOML files that say what a search varies and fixes, and how trials are scored."""

from __future__ import annotations

import dataclasses
import itertools
import math
import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phantom_market.common.errors import InputError, suggest
from phantom_market.common.named import CODE_OPTIONS, Named, named_in, references_in, require_named_again
from phantom_market.common.options import Option, Options, check_options, extended, with_defaults
from phantom_market.common.reading import read_toml
from phantom_market.common.rules import ListOf, Number, choice, count, switch, table, text
from phantom_market.common.upgrade import upgrade
from phantom_market.common.writes import StrPath
from phantom_market.lab.learners import applies_to
from phantom_market.lab.options.world import FIELD_GROUP, RANGE_GROUP, WORLD_OPTIONS, pinnable, world_of
from phantom_market.lab.studies.benchmarking import is_learner, learners_options, tier_rule
from phantom_market.lab.studies.study import RUN_OPTIONS
from phantom_market.shop.settings import POLICY_SETTINGS, SCORING_SETTINGS

SHIPPED = Path(__file__).with_name("shipped_spaces")
KINDS = ("train", "benchmark", "ppo_calibration", "ppo_block_a", "ppo_shift_screen", "ppo_rl_study")
METHOD = choice("random", "grid", "bayes")
RUN_CAP = count(1, 100_000)

SEARCHABLE = {name: option for name, option in RUN_OPTIONS.items() if name not in ("tag", "eval_with")} | {
    "tier": Option(
        tier_rule, "the baseline or learner that a trial tests", brings=lambda tier: learners_options([tier])
    )
}
_CODE = (*CODE_OPTIONS, "tier")
_KEYS = {
    "about": Option(text, "", ""),
    "method": Option(METHOD, "", "bayes"),
    "run_cap": Option(RUN_CAP, ""),
    "metric": Option(choice("score", "revenue"), "", "score"),
    "fixed": Option(table, "", {}),
    "parameters": Option(table, "", {}),
    "eval_with": Option(table, "", {}),
}


@dataclasses.dataclass(frozen=True)
class Parameter:
    """Either `values`, or a range from `low` to `high`, of which a grid takes `points`."""

    values: tuple[Any, ...] = ()
    low: float = 0.0
    high: float = 0.0
    log: bool = False
    whole: bool = False
    points: int = 3

    def grid(self) -> tuple[Any, ...]:
        if self.values:
            return self.values
        shares = [i / (self.points - 1) for i in range(self.points)]
        ratio, width = self.high / self.low if self.log else 1.0, self.high - self.low
        found = [self.low * ratio**share if self.log else self.low + width * share for share in shares]
        return tuple(
            dict.fromkeys(round(x) if self.whole else min(max(float(f"{x:.6g}"), self.low), self.high) for x in found)
        )


@dataclasses.dataclass(frozen=True)
class Space:
    """`eval_with` holds the values at which each field is tested. The fields in `follow` take the trial's own."""

    about: str
    method: str
    run_cap: int | None
    metric: str
    fixed: dict[str, Any]
    parameters: dict[str, Parameter]
    eval_with: dict[str, tuple[float, ...]]
    follow: tuple[str, ...]

    @classmethod
    def from_definition(cls, stored: Mapping[str, Any], given: Mapping[str, Any], about: str, source: Any) -> Space:
        """From a search's journal. Code that it names must be `given` again."""
        fixed = stored["fixed"]
        require_named_again(fixed, given, source, _CODE)
        if any(references_in(stored["parameters"].get(name, {}).get("values")) for name in _CODE):
            raise InputError(
                f"{source} tries code of yours, and a stored file never imports code. Give its --space again."
            )
        again = {name: given[name] for name in (*CODE_OPTIONS, "markets") if name in given and name in fixed}
        fixed = check_options(fixed | again, SEARCHABLE)
        is_tested = choice(*pinnable(extended(SEARCHABLE, fixed)))
        return cls(
            about,
            stored["method"],
            None,
            stored["metric"],
            fixed,
            {
                name: Parameter(**spec | {"values": tuple(spec["values"])})
                for name, spec in stored["parameters"].items()
            },
            {is_tested(f"A name in {source}", name): tuple(values) for name, values in stored["eval_with"].items()},
            ListOf(is_tested, may_be_empty=True)(f"A name in {source}", stored["follow"]),
        )

    @property
    def code(self) -> list[Named]:
        """All of the user's code that a trial may run."""
        tried = [
            SEARCHABLE[name].rule(name, value)
            for name in _CODE
            if name in self.parameters
            for value in self.parameters[name].values
        ]
        return named_in([self.fixed, tried])

    @property
    def learners(self) -> list[str]:
        tiers = [
            self.tier_of({name: value})
            for name in ("tier", "algo")
            if name in self.parameters
            for value in self.parameters[name].values
        ]
        return list(filter(is_learner, tiers or [self.tier_of({})]))

    def with_options(self, given: Mapping[str, Any]) -> Space:
        """What the user gives is fixed, even if the space would have searched it."""
        taken = {*given, *(("tier",) if "algo" in given else ())}
        fixed = self.fixed | dict(given)
        parameters = {name: p for name, p in self.parameters.items() if name not in taken}
        if not {"algo", "tier"} & parameters.keys():
            parameters = {
                name: p for name, p in parameters.items() if applies_to(fixed.get("algo", "ppo"), name, self.learners)
            }
        if not parameters:
            raise InputError(
                f"The flags fix every parameter ({', '.join(self.parameters)}). Leave one out to search it."
            )
        return dataclasses.replace(self, fixed=fixed, parameters=parameters)

    def grid_size(self) -> int:
        return math.prod(len(parameter.grid()) for parameter in self.parameters.values())

    def grid(self, seed: int) -> list[dict[str, Any]]:
        """Each distinct trial once, shuffled so that a cap takes a fair sample."""
        if (size := self.grid_size()) > RUN_CAP.high:
            raise InputError(f"The grid has {size:,} points, but the limit is {RUN_CAP.high:,}. Use --method random.")
        points = itertools.product(*(parameter.grid() for parameter in self.parameters.values()))
        used = (self.applicable(dict(zip(self.parameters, point, strict=True))) for point in points)
        distinct = list({repr(point): point for point in used}.values())
        random.Random(seed).shuffle(distinct)
        return distinct

    def tier_of(self, params: Mapping[str, Any]) -> str:
        for name in _CODE:  # `params` may be a journal's or W&B's, and those do not get to choose what is imported.
            if references_in(params.get(name)) and params[name] not in (
                self.fixed.get(name),
                *self.parameters.get(name, Parameter()).values,
            ):
                raise InputError(
                    f"A trial has {name} {params[name]}, which is not in the search space. Choose another --out."
                )
        options = self.fixed | dict(params)
        return tier_rule("tier", options.get("tier", options.get("algo", "ppo")))

    def applicable(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """`params` less those that the trial's learner or baseline would ignore."""
        tier = self.tier_of(params)
        if not is_learner(tier):
            world = world_of({"parts": self.fixed.get("parts"), **params})
            return {name: value for name, value in params.items() if name in ("tier", *world)}
        return {name: value for name, value in params.items() if applies_to(tier, name, self.learners)}

    def options(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """A trial's options for `train`. Its learning curve is measured where it is first tested."""
        options = self.applicable(self.fixed | dict(params)) | {"tier": None, "algo": self.tier_of(params)}
        return check_options(options, SEARCHABLE) | {"eval_with": self.conditions(params)[0]}

    def conditions(self, params: Mapping[str, Any]) -> list[dict[str, Any]]:
        """The pins under which a trial is tested. What a trial varies does not change them, unless followed."""
        base = {name: value for name, value in self.fixed.items() if name in pinnable(extended(SEARCHABLE, self.fixed))}
        base |= {name: WORLD_OPTIONS[name].default for name in SCORING_SETTINGS if name in self.parameters}
        base |= {name: params[name] for name in self.follow if name in params}
        return [
            base | dict(zip(self.eval_with, values, strict=True))
            for values in itertools.product(*self.eval_with.values())
        ]


def shipped_space(kind: str, profile: str | None = None) -> Path:
    if profile and kind != "train":
        raise InputError(f"--profile is {profile}, but only --kind train has profiles. Leave one of them out.")
    return SHIPPED / f"{profile or kind}.toml"


def read_space(path: StrPath, given: Mapping[str, Any] = {}) -> Space:
    """Parts or a learner among the `given` flags bring options that the file may use."""
    data = upgrade(read_toml(path, "search space"), path)
    try:
        if unknown := [key for key in data if key not in _KEYS]:
            raise InputError(f"{unknown[0]!r} is not part of a search space. {suggest(unknown[0], _KEYS)}")
        keys = with_defaults(data, _KEYS)
        if not keys["parameters"]:
            raise InputError("there is nothing to search. Add a [parameters] table, with lines like seed = [0, 1].")
        code = {name: given[name] for name in CODE_OPTIONS if name in given}
        options, tested = extended(SEARCHABLE, keys["fixed"] | code), dict(keys["eval_with"])
        for name in ("tier", "algo"):
            tiers = [tier_rule(name, value) for value in _choices(keys["parameters"].get(name))]
            options = {**options, **learners_options(tiers)}
        is_tested = choice(*pinnable(options))
        keys |= {
            "fixed": check_options(keys["fixed"], options),
            "parameters": {
                name.replace("-", "_"): _parameter(name, spec, options) for name, spec in keys["parameters"].items()
            },
            "follow": ListOf(is_tested, may_be_empty=True)("follow", tested.pop("follow", ())),
            "eval_with": {
                is_tested("A name in [eval_with]", name): ListOf(options[name].rule)(name, values)
                for name, values in tested.items()
            },
        }
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return Space(**keys)


def _choices(spec: Any) -> list[Any]:
    values = spec.get("values") if isinstance(spec, dict) and len(spec) == 1 else spec
    return values if isinstance(values, list) else []


def _parameter(name: str, spec: Any, options: Options) -> Parameter:
    check_options({name: None}, options)
    name = name.replace("-", "_")
    rule, is_field = options[name].rule, options[name].group == FIELD_GROUP
    is_world = name in (*WORLD_OPTIONS, "markets", "holdout") or options[name].group == RANGE_GROUP
    if is_world and not is_field and name not in (*SCORING_SETTINGS, *POLICY_SETTINGS):
        raise InputError(
            f"{name} would change the test markets too, so trials could not be compared. Move it to [fixed]."
        )
    if values := _choices(spec):
        # Optuna and W&B take only plain choices, so a list of layers travels as text.
        values = [",".join(map(str, value)) if isinstance(value, list) else value for value in values]
        for value in values:
            rule(name, value)
        return Parameter(values=tuple(dict.fromkeys(values)))
    number = getattr(rule, "item", rule) if is_field else rule
    if not (isinstance(spec, dict) and {"low", "high"} <= spec.keys() <= {"low", "high", "log", "points"}):
        raise InputError(
            f"{name} is {spec!r}, but a parameter is a list of values or {{low = ..., high = ..., log = true}}."
        )
    if not isinstance(number, Number):
        raise InputError(f"{name} has a range, but it is not a number. Give a list of values.")
    low, high, log = number(name, spec["low"]), number(name, spec["high"]), switch("log", spec.get("log", False))
    if low >= high or (log and low <= 0):
        raise InputError(
            f"{name} is {low:g} to {high:g}, but low must be below high, and above 0 with log. Change them."
        )
    return Parameter((), low, high, log, number.whole, count(2, 1000)("points", spec.get("points", 3)))
