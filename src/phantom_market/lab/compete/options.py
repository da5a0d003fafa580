"""The flags of `compete`, and the sellers that its policies name."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from phantom_market.common.demand import MAX_MARKETS, MAX_SELLERS
from phantom_market.common.errors import InputError
from phantom_market.common.options import Options, option, table_of
from phantom_market.common.rules import SEED, count, switch, text
from phantom_market.lab.evaluation.evaluating import EVALUATE_OPTIONS, PASSED_ON, vary_rule
from phantom_market.lab.evaluation.subjects import Subject, check_code_is_used, find_subject, listed

Q_LEARNER = "baseline:qlearner"
# The policies say how many sellers there are, and who they are.
PASSED_BY_COMPETE = {name: one for name, one in PASSED_ON.items() if name not in ("sellers", "rivals")}
PASSED_BY_COMPETE["population"] = dataclasses.replace(PASSED_BY_COMPETE["population"], default="marketplace")


def _deviate_rule(name: str, raw: Any) -> int | None:
    """A seller's number, or a switch for the first."""
    is_switch = str(raw).lower() in ("true", "false")
    return (1 if switch(name, raw) else None) if is_switch else count(1, MAX_SELLERS)(name, raw)


def _vary_rule(name: str, raw: Any, options: Options) -> dict[str, tuple[Any, ...]]:
    if "sellers" in (varied := vary_rule(name, raw, options)) and "sellers" not in options:
        raise InputError(f"{name} names sellers, but there is one for each policy. Run it again with more policies.")
    return varied


@dataclasses.dataclass(frozen=True)
class CompeteOptions:
    """world: the flags given about the markets. code: those given about how stored policies are loaded and act."""

    markets: str = option(
        EVALUATE_OPTIONS["markets"].rule,
        "marketplaces to play in: heldout, validation, train, a named market such as calvano, or a markets file",
        "heldout",
    )
    n_markets: int | None = option(count(1, MAX_MARKETS), "number of marketplaces (default: the whole set)")
    episodes: int | None = option(count(1, 100_000), "episodes in each marketplace (default: about 256 in all)")
    seed: int = option(SEED, "random seed for the episodes", 0)
    vary: Mapping[str, tuple[Any, ...]] | None = option(
        _vary_rule,
        "also play with a field or setting at these values, as delegated_share=0,0.5,1; repeat for a grid",
        names_others=True,
    )
    deviate: int | None = option(
        _deviate_rule, "check for collusion: force the first seller, or the one of this number, to its best reply once"
    )
    lead_in: int = option(
        count(0, 100_000), "unscored steps, in a random one of which each seller starts; 0 starts them in step", 20
    )
    plot: str | None = option(text, "draw the prices between the two yardsticks in this .png, .svg or .pdf")
    out: str | None = option(text, "write the result to this .json")
    overwrite: bool = option(switch, "replace the --out and --plot files if they exist", False)
    compile_cache: str | None = option(**vars(EVALUATE_OPTIONS["compile_cache"]))
    threads: int | None = option(**vars(EVALUATE_OPTIONS["threads"]))
    world: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    code: Mapping[str, Any] = dataclasses.field(default_factory=dict)


COMPETE_OPTIONS = table_of(CompeteOptions) | PASSED_BY_COMPETE


def find_sellers(policies: Any, options: CompeteOptions) -> list[Subject]:
    """One for each policy. A policy that is given twice is the same object both times."""
    given = [os.fspath(policy) if isinstance(policy, os.PathLike) else policy for policy in listed(policies)]
    if not 2 <= len(given) <= MAX_SELLERS:
        fix = "Give fewer." if len(given) > 1 else "Name it twice to play it against itself, or use phantom evaluate."
        raise InputError(
            f"A marketplace needs 2 to {MAX_SELLERS} policies, one for each seller, but got {len(given)}. {fix}"
        )
    if (options.deviate or 0) > len(given):
        raise InputError(f"--deviate is {options.deviate}, but the sellers are numbered 1 to {len(given)}. Pick one.")
    if any(is_learner := [isinstance(policy, str) and policy.lower() == Q_LEARNER for policy in given]):
        if is_learner != [True, True]:
            raise InputError(f"{Q_LEARNER} learns in a duopoly with another like it. Give it twice, and nothing else.")
        return [Subject(Q_LEARNER, Q_LEARNER)] * 2
    identities = [policy if isinstance(policy, str) else id(policy) for policy in given]
    found = {
        key: find_subject(policy, options.code) for key, policy in dict(zip(identities, given, strict=True)).items()
    }
    check_code_is_used(options.code, list(found.values()))
    return [found[key] for key in identities]
