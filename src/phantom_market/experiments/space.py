"""Search spaces: TOML files that say what varies, what is fixed, and how trials are judged."""

from __future__ import annotations

import dataclasses
import itertools
import math
import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phantom_market.baselines import BASELINES
from phantom_market.errors import InputError, suggest
from phantom_market.experiments.benchmarking import tier_rule
from phantom_market.experiments.study import RUN_OPTIONS
from phantom_market.experiments.subjects import ACTION_SETTINGS
from phantom_market.files.io import StrPath
from phantom_market.market.fields import FIELDS
from phantom_market.options.config import JUDGING_SETTINGS, WORLD_OPTIONS
from phantom_market.options.resolve import applies_to
from phantom_market.options.spec import Option, check_options, read_toml, with_defaults
from phantom_market.values import ListOf, Number, choice, count, switch, table, text

SHIPPED = Path(__file__).with_name("spaces")
KINDS = ("train", "benchmark", "ppo_calibration", "ppo_block_a", "ppo_shift_screen", "ppo_rl_study")
METHOD = choice("random", "grid", "bayes")
RUN_CAP = count(1, 100_000)

SEARCHABLE = {name: option for name, option in RUN_OPTIONS.items() if name not in ("tag", "eval_with")} | {
    "tier": Option(tier_rule, "a baseline or a learner")
}
_KEYS = {
    "about": Option(text, "", ""),
    "method": Option(METHOD, "", "bayes"),
    "run_cap": Option(RUN_CAP, ""),
    "metric": Option(choice("score", "revenue"), "", "score"),
    "fixed": Option(table, "", {}),
    "parameters": Option(table, "", {}),
    "judge": Option(table, "", {}),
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
    """`judge` holds the values at which each field is tested. The fields in `follow` take the trial's own."""

    about: str
    method: str
    run_cap: int | None
    metric: str
    fixed: dict[str, Any]
    parameters: dict[str, Parameter]
    judge: dict[str, tuple[float, ...]]
    follow: tuple[str, ...]

    def with_options(self, given: Mapping[str, Any]) -> Space:
        """What the user gives is fixed, even if the space would have searched it."""
        taken = {*given, *(("tier",) if "algo" in given else ())}
        fixed = self.fixed | dict(given)
        parameters = {name: p for name, p in self.parameters.items() if name not in taken}
        if not {"algo", "tier"} & parameters.keys():
            parameters = {name: p for name, p in parameters.items() if applies_to(fixed.get("algo", "ppo"), name)}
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
        options = self.fixed | dict(params)
        return str(options.get("tier", options.get("algo", "ppo"))).removeprefix("baseline:")

    def applicable(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """`params` less those that the trial's learner or baseline would ignore."""
        tier = self.tier_of(params)
        if tier in BASELINES:
            return {name: value for name, value in params.items() if name in ("tier", *WORLD_OPTIONS)}
        return {name: value for name, value in params.items() if applies_to(tier, name)}

    def options(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """A trial's options for `train`. Its learning curve is measured where it is first judged."""
        options = check_options(self.applicable(self.fixed | dict(params)), SEARCHABLE)
        options.pop("tier", None)
        return options | {"algo": self.tier_of(params), "eval_with": self.judgings(params)[0]}

    def judgings(self, params: Mapping[str, Any]) -> list[dict[str, Any]]:
        """The pins under which a trial is tested. What a trial varies does not change them, unless followed."""
        base = {name: value for name, value in self.fixed.items() if name in (*FIELDS, *JUDGING_SETTINGS)}
        base |= {name: WORLD_OPTIONS[name].default for name in JUDGING_SETTINGS if name in self.parameters}
        base |= {name: params[name] for name in self.follow if name in params}
        return [base | dict(zip(self.judge, values, strict=True)) for values in itertools.product(*self.judge.values())]


def shipped_space(kind: str, profile: str | None = None) -> Path:
    if profile and kind != "train":
        raise InputError(f"--profile is {profile}, but only --kind train has profiles. Leave one of them out.")
    return SHIPPED / f"{profile or kind}.toml"


def read_space(path: StrPath) -> Space:
    data = read_toml(path, "search space")
    try:
        if unknown := [key for key in data if key not in _KEYS]:
            raise InputError(f"{unknown[0]!r} is not part of a search space. {suggest(unknown[0], _KEYS)}")
        keys = with_defaults(data, _KEYS)
        if not keys["parameters"]:
            raise InputError("there is nothing to search. Add a [parameters] table, with lines like seed = [0, 1].")
        judge = dict(keys["judge"])
        judged = (*FIELDS, *JUDGING_SETTINGS)
        keys |= {
            "fixed": check_options(keys["fixed"], SEARCHABLE),
            "parameters": {name.replace("-", "_"): _parameter(name, spec) for name, spec in keys["parameters"].items()},
            "follow": ListOf(choice(*judged), may_be_empty=True)("follow", judge.pop("follow", ())),
            "judge": {
                choice(*judged)("A name in [judge]", name): ListOf(WORLD_OPTIONS[name].rule)(name, values)
                for name, values in judge.items()
            },
        }
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return Space(**keys)


def _parameter(name: str, spec: Any) -> Parameter:
    check_options({name: None}, SEARCHABLE)
    name = name.replace("-", "_")
    rule = SEARCHABLE[name].rule
    if name in (*WORLD_OPTIONS, "markets", "holdout") and name not in (*FIELDS, *JUDGING_SETTINGS, *ACTION_SETTINGS):
        raise InputError(
            f"{name} would change the test markets too, so trials could not be compared. Move it to [fixed]."
        )
    values = spec.get("values") if isinstance(spec, dict) and len(spec) == 1 else spec
    if isinstance(values, list) and values:
        # Optuna and W&B take only plain choices, so a list of layers travels as text.
        values = [",".join(map(str, value)) if isinstance(value, list) else value for value in values]
        for value in values:
            rule(name, value)
        return Parameter(values=tuple(dict.fromkeys(values)))
    number = getattr(rule, "item", rule) if name in FIELDS else rule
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
