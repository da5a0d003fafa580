"""Computes the tables on the wide market that docs/results.md reports.

Run `python -m benchmarks.lab.wide_tables [TABLE ...]`. The runs that the tables need are trained into runs/wide, unless
they are there already.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import phantom_market as pm
from benchmarks.lab import shifted
from phantom_market.results.stats import paired_difference, summarise, with_interval

CLASSIC = "runs/published/scaling_n100_s0.pkl"
# The policy of the tables that have only one.
STUDIED = "pretrained:dynamic"
Rows = Iterator[list[str]]


def trained(tag: str, **options: Any) -> str:
    options |= {"population": "wide", "n_markets": 1000, "robust_training": "adversary", "threads": 1}
    pm.train(**options, out="runs/wide", tag=tag, resume=True, quiet=True)
    return f"runs/wide/{tag}.pkl"


def scores(policy: str, population: Any = "wide", **options: Any) -> NDArray:
    result = pm.evaluate(policy, population=population, worst_share=False, **{"episodes": 4} | options)
    return np.array([market["score"] for market in result["markets"]])


def policies() -> Rows:
    held = scores("baseline:static").mean()
    learners = {"`--algo apg`": trained("apg", algo="apg"), "PPO": trained("ppo")}
    rules = {
        f"`baseline:{name}`": f"baseline:{name}"
        for name in ("climb", "bayes", "thompson", "linear", "surge", "informed", "static")
    }
    yield ["Policy", "Score", "p10", "Share of the gap closed"]
    for name, policy in {
        "`pretrained`": "pretrained",
        "`pretrained:dynamic`": "pretrained:dynamic",
        "`pretrained:wide`": "pretrained:wide",
        **learners,
        **rules,
        "PPO trained on classic markets": CLASSIC,
    }.items():
        summary = summarise(scores(policy))
        yield [name, with_interval(summary), f"{summary['p10']:.3f}", f"{(summary['mean'] - held) / (1 - held):.0%}"]


def elsewhere() -> Rows:
    rivals = {
        "`pretrained:dynamic`": STUDIED,
        "`climb`": "baseline:climb",
        "`bayes`": "baseline:bayes",
        "Classic PPO": CLASSIC,
        "`static`": "baseline:static",
    }
    yield ["Population", *rivals]
    for population in ("classic", shifted.unlike_products, shifted.tight_bounds, shifted.few_buyers):
        name = getattr(population, "__name__", "classic").replace("_", " ")
        yield [name, *(f"{scores(policy, population, episodes=1).mean():.3f}" for policy in rivals.values())]


def records() -> Rows:
    found = {level: scores(STUDIED, records=level) for level in ("sales", "visits", "clicks")}
    yield ["The shop records", "Score", "Gain on sales alone"]
    for level, own in found.items():
        yield [
            level,
            with_interval(summarise(own)),
            "" if level == "sales" else with_interval(paired_difference(own, found["sales"]), True),
        ]


def agents() -> Rows:
    calm = {"agent_waves": 0.0, "agent_stealth": 0.0}
    both = {"with them": trained("apg", algo="apg"), "without": trained("apg_calm", algo="apg", **calm)}
    usual = {name: scores(policy, records="clicks", **calm) for name, policy in both.items()}
    yield ["Tested with", *(f"Trained {name}" for name in both)]
    yield ["neither (the score)", *(with_interval(summarise(own)) for own in usual.values())]
    waves, disguise = {"agent_waves": 0.02}, {"agent_stealth": 1.0}
    for name, pins in {"waves": waves, "all agents in disguise": disguise, "both": waves | disguise}.items():
        changes = (paired_difference(scores(both[key], records="clicks", **calm | pins), usual[key]) for key in both)
        yield [name, *(with_interval(change, True) for change in changes)]


def later() -> Rows:
    def total(length: int) -> tuple[NDArray, ...]:
        options: dict[str, Any] = {"episode_length": length, "episodes": 2, "worst_share": False}
        markets = pm.evaluate(STUDIED, population="wide", **options)["markets"]
        return tuple(length * np.array([market[name] for market in markets]) for name in ("objective", "oracle"))

    first, two, three = map(total, (100, 200, 300))
    early, late = first[0] / first[1], (three[0] - two[0]) / (three[1] - two[1])
    yield ["Steps", "Score"]
    yield ["1 to 100", with_interval(summarise(early))]
    yield ["201 to 300", with_interval(summarise(late))]
    yield ["1 to 100, after `--history 60`", with_interval(summarise(scores(STUDIED, history=60, episodes=2)))]


def print_tables(*tables: Callable[[], Rows]) -> None:
    """Those that the command line names, or all, in Markdown."""
    for table in tables:
        if table.__name__ in (sys.argv[1:] or [table.__name__]):
            for index, row in enumerate(table()):
                print(f"| {' | '.join(row)} |", flush=True)
                if index == 0:
                    print(f"{'|---' * len(row)}|")
            print()


if __name__ == "__main__":
    print_tables(policies, elsewhere, records, agents, later)
