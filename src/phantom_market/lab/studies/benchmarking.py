"""Provides `benchmark`, which compares baselines and learners as the agents' share of visits grows.

Each baseline or learner in the comparison is called a tier. Learners can be trained with and without robust training,
in which the agents' share moves within a radius of the one that is tested.
"""

from __future__ import annotations

import csv
import dataclasses
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from phantom_market.common import console
from phantom_market.common.caveats import caveats_of
from phantom_market.common.errors import InputError
from phantom_market.common.named import Named, load, object_name
from phantom_market.common.options import Option, check_options, documented, flag, option, table_of
from phantom_market.common.progress import progress_bar
from phantom_market.common.rules import SEED, SHARE, ListOf, OursOrYours, count, switch
from phantom_market.common.upgrade import FORMAT
from phantom_market.common.writes import plain, write_bytes, write_json
from phantom_market.lab.evaluation.collecting import collect
from phantom_market.lab.evaluation.evaluating import score_markets
from phantom_market.lab.evaluation.splits import check_splits
from phantom_market.lab.evaluation.subjects import own_policy
from phantom_market.lab.learners import LEARNERS, applies_to, learner_of, options_of, own_learner
from phantom_market.lab.learners.base import Learner
from phantom_market.lab.learners.resolve import resolve
from phantom_market.lab.options.world import parts_called_for, parts_of, pins_of, world_of
from phantom_market.lab.policies.baselines import BASELINES
from phantom_market.lab.studies.earlier import stored_study, with_stored_options
from phantom_market.lab.studies.study import (
    RUN_OPTIONS,
    Study,
    StudyOptions,
    code_in,
    failures,
    out_option,
)
from phantom_market.market.declarations import oracle_caveat
from phantom_market.results import robustness
from phantom_market.results.stats import ONE_SEED_NOTE, paired_difference, summarise
from phantom_market.shop.settings import POLICY_SETTINGS, SETTING_RULES

ROBUST_RADIUS = 0.2
# Without --dataset, a tier that needs logs learns from this much of the surge rule's logs.
_LOGGED_EPISODES, _SMOKE_EPISODES, _LOGGED_NOISE = 1000, 20, 0.3
_FIGURES = ("score", "revenue", "profit", "coi_leakage", "volatility")


def _own_tier(label: str, raw: Any) -> Named:
    target = (named := load(label, raw, "a policy or a Learner")).target
    is_learner = isinstance(target, Learner) or (isinstance(target, type) and issubclass(target, Learner))
    return own_learner(label, named) if is_learner else own_policy(label, named)


def tier_rule(name: str, raw: Any) -> str:
    ours = raw.removeprefix("baseline:") if type(raw) is str else raw
    return cast(str, OursOrYours((*BASELINES, *LEARNERS), _own_tier)(name, ours))


def is_learner(tier: str) -> bool:
    return isinstance(tier.target, Learner) if isinstance(tier, Named) else tier in LEARNERS


def policy_of_tier(tier: str) -> str:
    """What `evaluate` takes for a tier that is not trained."""
    return tier if isinstance(tier, Named) else f"baseline:{tier}"


def learners_options(tiers: Iterable[str]) -> dict[str, Option]:
    return {name: own for tier in filter(is_learner, tiers) for name, own in options_of(tier).items()}


@dataclasses.dataclass(frozen=True)
class BenchmarkOptions(StudyOptions):
    tiers: tuple[str, ...] = option(
        ListOf(tier_rule, True),
        "the baselines and learners to compare: built-in names, or your own as module:name",
        ("static", "surge", "linear", "qtable", "ppo"),
        brings=learners_options,
    )
    alpha_values: tuple[float, ...] = option(
        ListOf(SHARE, True),
        "values of alpha, the AI agents' share of the visits, to test at",
        (0.0, 0.1, 0.25, 0.4, 0.6, 0.8),
    )
    seeds: tuple[int, ...] = option(
        ListOf(SEED, True), "random seeds for training and for the test episodes", (0, 1, 2)
    )
    episodes: int = option(count(1, 10_000), "test episodes in each held-out market", 12)
    compare_robust: bool = option(
        switch,
        "train each learner three ways: robustly, plainly, and once over the whole range of --alpha_values",
        False,
    )
    robust_radius: float | None = option(
        SHARE,
        f"how far the agents' share moves in training (default: {ROBUST_RADIUS} with --compare_robust, or 0)",
    )
    robust_points: int = option(
        SETTING_RULES["robust_points"][0],
        "number of values that the agents' share takes in robust training",
        7,
    )
    train_alpha: float | None = option(
        SHARE, "train at this one value of alpha, and test at every one of --alpha_values"
    )
    out: str = out_option("runs/benchmark")

    @property
    def learners(self) -> list[str]:
        return [tier for tier in self.tiers if is_learner(tier)]

    @property
    def cells(self) -> list[Cell]:
        arms = robustness.ARMS if self.compare_robust else ["robust" if self.robust_radius else "plain"]
        cells = itertools.starmap(Cell, itertools.product(self.tiers, self.alpha_values, arms, self.seeds))
        return [cell for cell in cells if is_learner(cell.tier) or cell.arm != "all_alphas"]


# The flags of `train` that the benchmark sets for each run, or that make no sense in it.
_SET_HERE = (
    *("algo", "seed", "tag", "mode", "markets", "holdout", "jitter"),
    *("alpha", "alpha_range", "robust_radius_range", "eval_with"),
)
_VARIED = ("seed", "alpha", "alpha_range", "robust_radius", "eval_with")
_RECORDED = [name for name in table_of(BenchmarkOptions) if name not in table_of(StudyOptions)]
_PASSED = {name: RUN_OPTIONS[name] for name in RUN_OPTIONS if name not in (*_SET_HERE, *table_of(BenchmarkOptions))}
BENCHMARK_OPTIONS = table_of(BenchmarkOptions) | _PASSED


class Cell(NamedTuple):
    """One tier at one test share and seed. `arm` is one of `robustness.ARMS`."""

    tier: str
    alpha: float
    arm: str
    seed: int


class _Played(NamedTuple):
    """A cell's mean figures, each (markets,), the indices of those markets, and the markets that were left out."""

    means: dict[str, NDArray]
    indices: NDArray
    left_out: Sequence[dict[str, str]]


@documented(BENCHMARK_OPTIONS)
def benchmark(**flags: Any) -> dict[str, Any]:
    """Trains and scores each baseline and learner in `tiers` at each share of agents, and returns the results.

    It writes `<out>/benchmark.json` and `<out>/benchmark.csv`, and returns the JSON's content as a dict. Like `sweep`,
    it continues an earlier study in the same folder, and lists a failed run under `"failed"` without stopping.
    """
    given = check_options(flags, BENCHMARK_OPTIONS)
    out = given.get("out", BenchmarkOptions.out)
    stored = stored_study(given, out, "benchmark.json", "benchmark").get("options", {})
    if stored.get("robust_radius") == _usual_radius(stored.get("compare_robust", False)):
        del stored["robust_radius"]  # That is its default, which follows the switch.
    options = BenchmarkOptions.of(with_stored_options(given, stored, BENCHMARK_OPTIONS, out), _PASSED)
    if options.robust_radius is None:
        options = dataclasses.replace(options, robust_radius=_usual_radius(options.compare_robust))
    _check(options)
    runs = {cell: _run_of(cell, options) for cell in options.cells if is_learner(cell.tier)}
    distinct = list({run["tag"]: run for run in runs.values()}.values())

    varied = _VARIED if "dataset" in options.shared else (*_VARIED, "dataset")
    study = Study(options, varied, "*_s*" if stored else None)
    needing_logs = [run for run in distinct if "dataset" in learner_of(run["algo"]).names and "dataset" not in run]
    study.check(ready := study.continued([run for run in distinct if run not in needing_logs]))
    for run in needing_logs:
        resolve(run)
    chosen = options.to_record(*_RECORDED)
    with study.locked("benchmark.json", "benchmark", chosen):
        for run in needing_logs:
            run["dataset"] = _surge_logs(study, run)
        study.check(from_logs := study.continued(needing_logs))
        outcomes = study.run_all(ready + from_logs) if distinct else {}
        policies = {
            cell: study.files(runs[cell]["tag"]).policy if cell in runs else policy_of_tier(cell.tier)
            for cell in options.cells
            if cell not in runs or outcomes[runs[cell]["tag"]].status == "finished"
        }
        document: dict[str, Any] = {
            "format": FORMAT,
            "kind": "benchmark",
            "options": chosen,
            "note": "Intervals are 95%. "
            + ("They are over seeds and markets." if len(options.seeds) > 1 else ONE_SEED_NOTE)
            + f" {oracle_caveat(parts_called_for(options.shared))}".rstrip(),
            "untrained": [tier for tier in options.tiers if not is_learner(tier)],
            **_results(_play(study, options, policies)),
            "failed": failures(outcomes),
        }
        document["note"] += caveats_of(document["cells"])
        write_json(study.out / "benchmark.json", document)
        write_bytes(study.out / "benchmark.csv", _as_csv(document["rows"]))
    tables = [console.table(*table) for table in robustness.tables(document).values()]
    study.say("\n\n".join(["", *tables, f"{robustness.finding(document)}\n{document['note']}"]))
    study.say(f"Wrote {study.out / 'benchmark.json'} and .csv. For the plots: phantom report {study.out}")
    return plain(document)


def _usual_radius(compare_robust: bool) -> float:
    return ROBUST_RADIUS if compare_robust else 0.0


def _check(options: BenchmarkOptions) -> None:
    learners, shared = options.learners, options.shared
    for name in shared:
        if learners and not any(applies_to(algo, name, learners) for algo in learners):
            raise InputError(
                f"{flag(name)} is {shared[name]}, but no tier ({', '.join(options.tiers)}) uses it. Leave it out."
            )
    if options.compare_robust and not (options.robust_radius and options.robust_points > 1):
        raise InputError(
            f"--robust_radius is {options.robust_radius:g} and --robust_points {options.robust_points}, but "
            "--compare_robust needs a share that can move. Raise them, or leave them out."
        )
    check_splits(resolve(world_of(shared)))
    stems = [_stem(tier) for tier in learners]
    if len(set(stems)) < len(stems):
        raise InputError(
            f"The learners {', '.join(learners)} would share their runs' names. Give each class its own name."
        )


def _stem(tier: str) -> str:
    return re.sub(r"\W", "", object_name(tier).rpartition(".")[2]).lower()


def _run_of(cell: Cell, options: BenchmarkOptions) -> dict[str, Any]:
    """The arms differ in nothing but the radius, so they train on the same random numbers."""
    run = {name: value for name, value in options.shared.items() if applies_to(cell.tier, name, options.learners)}
    run |= {"algo": cell.tier, "seed": cell.seed, "robust_points": options.robust_points}
    run["robust_radius"] = options.robust_radius if cell.arm == "robust" else 0.0
    if cell.arm == "all_alphas":
        shares = min(options.alpha_values), max(options.alpha_values)
        return run | {"alpha_range": shares, "tag": f"{_stem(cell.tier)}_all_alphas_s{cell.seed}"}
    alpha = cell.alpha if options.train_alpha is None else options.train_alpha
    scored_with = pins_of(run, parts_of(run)) | {"alpha": alpha, "robust_radius": 0.0}
    return run | {
        "alpha": alpha,
        "eval_with": scored_with,
        "tag": f"{_stem(cell.tier)}_a{alpha:g}_{cell.arm}_s{cell.seed}",
    }


def _surge_logs(study: Study, run: Mapping[str, Any]) -> str:
    path = study.out / "datasets" / f"{run['tag']}.npz"
    if not path.exists() or study.options.overwrite:
        world = study.kept_world | world_of(run) | {name: run.get(name) for name in ("n_markets", "seed")}
        episodes = _SMOKE_EPISODES if run.get("smoke") else _LOGGED_EPISODES
        collect("baseline:surge", **world, episodes=episodes, noise=_LOGGED_NOISE, out=path, overwrite=True)
    return str(path)


def _play(study: Study, options: BenchmarkOptions, policies: Mapping[Cell, Any]) -> dict[Cell, _Played]:
    world = study.kept_world | world_of(options.shared) | {"robust_points": options.robust_points}

    def play(cell: Cell, policy: Any) -> _Played:
        flags = dict(world)
        if is_learner(cell.tier):
            flags = {name: value for name, value in world.items() if name not in POLICY_SETTINGS}
            flags |= code_in(_run_of(cell, options))
        flags |= {"alpha": cell.alpha, "robust_radius": 0.0}
        results = score_markets(policy, "heldout", options.episodes, cell.seed, **flags)
        means = {name: results[name].mean(axis=1) for name in (*_FIGURES, "ended_early")}
        return _Played(means, results["indices"], results["left_out"])

    found: dict[tuple[Any, float, int], _Played] = {}
    study.say(f"Scoring {console.counted(len(policies), 'cell')} on the held-out markets")
    with progress_bar(len(policies), "Scoring", options.quiet) as show:
        for done, (cell, policy) in enumerate(policies.items(), start=1):
            if (key := (policy, cell.alpha, cell.seed)) not in found:  # A baseline serves both arms.
                found[key] = play(cell, policy)
            show(done, "scoring")
    return {cell: found[policy, cell.alpha, cell.seed] for cell, policy in policies.items()}


def _results(played: Mapping[Cell, _Played]) -> dict[str, Any]:
    """The rows and the summaries over seeds, on the markets that no cell leaves out."""
    from phantom_market.market.populations.solved import scored_in_all

    in_all: Any = scored_in_all(one.indices for one in played.values()) if played else []
    left_out = {market["name"]: market for one in played.values() for market in one.left_out}
    rows: dict[str, list[dict[str, Any]]] = {"rows": [], "all_alphas": []}
    scores: defaultdict[tuple[str, float, str], dict[int, Any]] = defaultdict(dict)
    early: defaultdict[tuple[str, float, str], list[float]] = defaultdict(list)
    for cell, one in played.items():
        figures = {name: values[np.isin(one.indices, in_all)] for name, values in one.means.items()}
        early[cell.tier, cell.alpha, cell.arm].append(figures.pop("ended_early").mean())
        scores[cell.tier, cell.alpha, cell.arm][cell.seed] = figures["score"]
        row = {"tier": cell.tier, "alpha": cell.alpha, "robust": cell.arm == "robust", "seed": cell.seed}
        row |= {name: float(values.mean()) for name, values in figures.items()}
        rows["all_alphas" if cell.arm == "all_alphas" else "rows"].append(row)

    def effect(tier: str, alpha: float, arm: str) -> dict[str, Any]:
        treated, control = scores[tier, alpha, arm], scores.get((tier, alpha, "plain"), {})
        seeds = [seed for seed in treated if seed in control]
        if arm == "plain" or not is_learner(tier) or not seeds:
            return {}
        return {"effect": paired_difference([treated[seed] for seed in seeds], [control[seed] for seed in seeds])}

    cells = [
        {
            "tier": tier,
            "alpha": alpha,
            "arm": arm,
            "score": summarise(list(by_seed.values())),
            **effect(tier, alpha, arm),
            "ended_early": np.mean(early[tier, alpha, arm]),
            "left_out": list(left_out.values()),
        }
        for (tier, alpha, arm), by_seed in scores.items()
    ]
    return {**rows, "cells": cells}


def _as_csv(rows: list[dict[str, Any]]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, ["tier", "alpha", "robust", "seed", *_FIGURES], lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()
