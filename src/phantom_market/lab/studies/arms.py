"""Turns a sweep's `--vary` into arms, one for each combination of values, and summarises their runs."""

from __future__ import annotations

import hashlib
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from phantom_market.common.errors import InputError
from phantom_market.common.options import Options, assignments, flag, suggest
from phantom_market.common.records import BOOKKEEPING
from phantom_market.common.rules import ListOf
from phantom_market.common.writes import plain
from phantom_market.lab.evaluation.comparable import by_test_markets
from phantom_market.results.groups import Run, described
from phantom_market.results.scaling import scaling_points
from phantom_market.results.stats import paired_difference

Varied = Mapping[str, tuple[Any, ...]]
_MOST_ARMS = 200
_LONGEST_SLUG = 60
_OWN_FLAGS = {"n_markets": "--n_markets", "seed": "--seeds", "seeds": "--seeds", "mode": "--specialists"}


def vary_rule(name: str, raw: Any, options: Options, fixed: Sequence[str]) -> Varied:
    """`learning_rate=0.001,0.003`, several of those, or a table of lists. `fixed` options are the study's own."""
    variable = [option for option in options if option not in (*fixed, *BOOKKEEPING)]
    varied = {}
    for option, values in assignments(name, raw).items():
        if option in _OWN_FLAGS:
            raise InputError(f"{name} names {option}, but a sweep has a flag for that. Use {_OWN_FLAGS[option]}.")
        if option not in variable:
            raise InputError(
                f"{name} names {option!r}, which is no option that changes what a run learns. "
                f"{suggest(option, variable)}"
            )
        are_lists = isinstance(values, str) and ";" in values
        items = [value for value in values.split(";") if value.strip()] if are_lists else values
        varied[option] = ListOf(_rule_of(option, options), distinct=True)(f"{option} in {name}", items)
    if (arms := math.prod(map(len, varied.values()))) > _MOST_ARMS:
        raise InputError(f"{name} makes {arms:,} arms, but the limit is {_MOST_ARMS}. Give fewer, or use a search.")
    return varied


def _rule_of(name: str, options: Options) -> Any:
    option = options[name]
    return (lambda said, raw: option.rule(said, raw, options)) if option.names_others else option.rule


def check_not_given(varied: Varied, shared: Mapping[str, Any]) -> None:
    for name in varied.keys() & shared.keys():
        raise InputError(f"{flag(name)} is given, but --vary gives it values too. Drop one of them.")


def arms_of(varied: Varied) -> list[dict[str, Any]]:
    """With nothing varied, there is one arm, which sets nothing."""
    return [dict(zip(varied, values, strict=True)) for values in itertools.product(*varied.values())]


def slug(arm: Mapping[str, Any]) -> str:
    """The arm's part of a tag. It depends on no other arm, so that a sweep can go on with more values."""
    words = "_".join(f"{name}-{value}" for name, value in sorted(plain(dict(arm)).items()))
    if re.fullmatch(r"[\w.+-]*", words, re.ASCII) and len(words) <= _LONGEST_SLUG:
        return words
    readable = re.sub(r"[^\w.]+", "-", words, flags=re.ASCII)[:_LONGEST_SLUG].strip("-")
    return f"{readable}-{hashlib.sha256(words.encode()).hexdigest()[:6]}"


def summarise_arms(arms: Sequence[tuple[Mapping[str, Any], list[Run]]]) -> list[dict[str, Any]]:
    """Each arm's scaling points, from its finished runs.

    A point also has its paired `difference` from the first arm that was scored on the same markets.
    """
    finished = [(arm, runs) for arm, runs in arms if runs]
    worlds = by_test_markets(runs[0] for _, runs in finished)
    first_of: dict[str, tuple[Mapping[str, Any], list[Run]]] = {}
    summaries = []
    for arm, runs in finished:
        world = next(label for label, firsts in worlds.items() if runs[0] in firsts)
        reference, their_runs = first_of.setdefault(world, (arm, runs))
        points = scaling_points(runs)
        for point in points:
            ours, theirs = (_finals(some, point["n_markets"]) for some in (runs, their_runs))
            point["validation"] = float(np.mean([final["validation"]["mean"] for final in ours.values()]))
            if reference is not arm and (seeds := sorted(ours.keys() & theirs.keys())):
                own, other = ([finals[seed]["scores"]["heldout"] for seed in seeds] for finals in (ours, theirs))
                point["difference"] = {"from": described(plain(dict(reference))), **paired_difference(own, other)}
        summaries.append({"set": plain(dict(arm)), "test_markets": world, "points": points})
    return summaries


def _finals(runs: Sequence[Run], n_markets: int) -> dict[int, Any]:
    return {run["config"]["seed"]: run["final"] for run in runs if run["config"]["n_markets"] == n_markets}
