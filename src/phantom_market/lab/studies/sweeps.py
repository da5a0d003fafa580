"""Provides `sweep`, which compares numbers of training markets, and values of any other option of `train`."""

from __future__ import annotations

import dataclasses
import glob
from collections.abc import Mapping, Sequence
from typing import Any

from phantom_market.common import console, rules
from phantom_market.common.caveats import caveats_of
from phantom_market.common.demand import MAX_MARKETS
from phantom_market.common.errors import InputError
from phantom_market.common.named import CODE_OPTIONS, references_in
from phantom_market.common.options import Options, check_options, documented, option, table_of
from phantom_market.common.rules import SEED, ListOf, count, switch
from phantom_market.common.upgrade import FORMAT
from phantom_market.common.writes import plain, write_json
from phantom_market.lab.evaluation.evaluating import score_markets
from phantom_market.lab.options.config import Config
from phantom_market.lab.options.world import parts_called_for, parts_of, pins_of, with_markets_in_memory
from phantom_market.lab.studies.arms import Varied, arms_of, check_not_given, slug, summarise_arms, vary_rule
from phantom_market.lab.studies.earlier import stored_study, with_stored_options
from phantom_market.lab.studies.study import RUN_OPTIONS, Outcome, Study, StudyOptions, code_in, failures
from phantom_market.market.declarations import oracle_caveat
from phantom_market.market.populations.named import CLASSIC_MARKETS
from phantom_market.results import arms
from phantom_market.results.groups import Run
from phantom_market.results.scaling import finding, interval_note, scaling_points, scaling_table, specialists_table
from phantom_market.results.stats import paired_difference, summarise

_SPECIALIST_EPISODES = 256


def _vary_rule(name: str, raw: Any, options: Options) -> Varied:
    return vary_rule(name, raw, options, fixed=list(table_of(SweepOptions)))


@dataclasses.dataclass(frozen=True)
class SweepOptions(StudyOptions):
    n_markets: tuple[int, ...] = option(
        ListOf(count(1, MAX_MARKETS), distinct=True),
        "numbers of training markets to compare; with --vary, only 100 unless given",
        (1, 10, 100, 1000),
    )
    seeds: tuple[int, ...] = option(
        ListOf(SEED, distinct=True), "random seeds; each number of markets is trained once with each seed", (0, 1, 2)
    )
    vary: Varied | None = option(
        _vary_rule,
        "train with each of these values of an option of train, as learning_rate=0.002,0.007; repeat for a grid",
        names_others=True,
    )
    specialists: bool = option(
        switch, "also train a policy on each named market alone, and compare it there with one trained on many", False
    )
    tag: str = option(rules.tag, "prefix of the runs' names", "scaling")

    def __post_init__(self) -> None:
        if (mode := self.shared.get("mode", "scaling")) != "scaling":
            raise InputError(f"--mode is {mode}, but a sweep varies a population. Use --specialists instead.")
        if self.specialists and "markets" in self.shared:
            raise InputError("--specialists compares on the named markets, and --markets trains on others. Drop one.")
        if self.specialists and self.vary:
            raise InputError("--specialists compares with one kind of policy, and --vary trains several. Drop one.")
        check_not_given(self.vary or {}, self.shared)

    def generalist(self, n_markets: int, seed: int, arm: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The flags of the run on `n_markets` markets."""
        stem = f"{self.tag}_{slug(arm)}" if arm else self.tag
        return {
            **self.shared,
            **(arm or {}),
            "n_markets": n_markets,
            "seed": seed,
            "tag": f"{stem}_n{n_markets}_s{seed}",
        }

    def specialist(self, market: str, seed: int) -> dict[str, Any]:
        """The flags of the run on one named market."""
        return {**self.shared, "mode": f"test:{market}", "seed": seed, "tag": f"{self.tag}_{market}_s{seed}"}


_PASSED = {name: RUN_OPTIONS[name] for name in RUN_OPTIONS if name not in ("seed", *table_of(SweepOptions))}
SWEEP_OPTIONS = table_of(SweepOptions) | _PASSED


@documented(SWEEP_OPTIONS)
def sweep(**flags: Any) -> dict[str, Any]:
    """Trains one run for each number of markets, each seed and each value in `vary`, and returns a summary dict.

    The summary is also written to `<out>/summary.json`. In the folder of an earlier sweep it continues that sweep:
    finished runs are skipped, and options that are not given keep their values.
    A failed run is listed under `"failed"`, and does not stop the others.
    """
    options, is_continued = _options_of(flags)
    runs_of_arms = [
        (arm, [options.generalist(n, seed, arm) for seed in options.seeds for n in options.n_markets])
        for arm in arms_of(options.vary or {})
    ]
    named_markets = CLASSIC_MARKETS if options.specialists else {}
    special = [options.specialist(market, seed) for seed in options.seeds for market in named_markets]
    earlier_runs = f"{glob.escape(options.tag)}_n[0-9]*_s*" if is_continued and not options.vary else None
    study = Study(options, ("n_markets", "seed", "mode", *(options.vary or ())), earlier_runs)
    # Each arm goes on from its own runs, since what it sets may move the defaults of other options.
    study.check(runs := [run for _, some in runs_of_arms for run in study.continued(some + special)])
    chosen = options.to_record("n_markets", "seeds", "specialists", "tag", *(["vary"] if options.vary else []))
    with study.locked("summary.json", "sweep", chosen):
        outcomes = study.run_all(runs)
        summary: dict[str, Any] = {
            "format": FORMAT,
            "kind": "sweep",
            "options": chosen,
            **_results(options, [(arm, _finished(some, outcomes)) for arm, some in runs_of_arms]),
            "specialists": _compare_specialists(study, options, outcomes) if special else [],
            "failed": failures(outcomes),
        }
        write_json(study.out / "summary.json", summary)
    tables = [arms.table(summary["arms"]) if options.vary else scaling_table(summary["points"])]
    tables += [specialists_table(summary["specialists"])] if special else []
    study.say(
        "\n\n".join(["", *(console.table(*table) for table in tables), f"{summary['finding']}\n{summary['note']}"])
    )
    study.say(f"Wrote {study.out / 'summary.json'}. For the plots: phantom report {study.out}")
    return plain(summary)


def _options_of(flags: Mapping[str, Any]) -> tuple[SweepOptions, bool]:
    """The sweep's options, and whether it goes on from an earlier one."""
    given = check_options(with_markets_in_memory(flags), SWEEP_OPTIONS)
    out, varied = given.get("out", SweepOptions.out), given.get("vary", {})
    stored = stored_study({"tag": SweepOptions.tag} | given, out, "summary.json", "sweep").get("options", {})
    if not varied and isinstance(stored.get("vary"), dict) and references_in([*map(stored["vary"].get, CODE_OPTIONS)]):
        raise InputError(f"The sweep in {out} varied your own code, which no stored file may load. Give --vary again.")
    kept = {name: value for name, value in stored.items() if name not in varied}
    one_size = {"n_markets": (Config.n_markets,)} if varied else {}
    return SweepOptions.of(one_size | with_stored_options(given, kept, SWEEP_OPTIONS, out), _PASSED), bool(stored)


def _finished(runs: Sequence[Mapping[str, Any]], outcomes: Mapping[str, Outcome]) -> list[Run]:
    found = [outcomes[run["tag"]] for run in runs]
    return [outcome.run for outcome in found if outcome.status == "finished" and outcome.run]


def _results(options: SweepOptions, finished: Sequence[tuple[Mapping[str, Any], list[Run]]]) -> dict[str, Any]:
    """A sweep that varies an option has `arms`, each with its own `points`."""
    if options.vary:
        found = summarise_arms(finished)
        results = {"finding": found and arms.finding(found), "points": [], "arms": found}
        points = [point for arm in found for point in arm["points"]]
    else:
        points = scaling_points(finished[0][1])
        results = {"finding": points and finding(points), "points": points}
    oracles = dict.fromkeys(oracle_caveat(parts_called_for({**options.shared, **arm})) for arm, _ in finished)
    note = " ".join(filter(None, [interval_note(points), *oracles]))
    note += caveats_of(run["final"] for _, runs in finished for run in runs)
    return results | {"finding": results["finding"] or "No run finished.", "note": note}


def _compare_specialists(study: Study, options: SweepOptions, outcomes: Mapping[str, Outcome]) -> list[dict[str, Any]]:
    """The largest population's policies against each named market's own, on the same episodes."""
    shared = options.shared
    again: dict[str, Any] = pins_of(shared, parts_of(shared)) | code_in(shared) | {"population": None}

    def scores(run_tag: str, market: str) -> Any:
        return score_markets(study.files(run_tag).policy, market, _SPECIALIST_EPISODES, **again)["score"][0]

    rows, n_markets = [], max(options.n_markets)
    for market in CLASSIC_MARKETS:
        pairs = [
            (options.generalist(n_markets, seed)["tag"], options.specialist(market, seed)["tag"])
            for seed in options.seeds
        ]
        pairs = [pair for pair in pairs if all(outcomes[run_tag].status == "finished" for run_tag in pair)]
        if pairs:
            generalist, specialist = ([scores(pair[side], market) for pair in pairs] for side in (0, 1))
            rows.append(
                {
                    "market": market,
                    "n_markets": n_markets,
                    "generalist": summarise(generalist),
                    "specialist": summarise(specialist),
                    "difference": paired_difference(generalist, specialist),
                }
            )
    return rows
