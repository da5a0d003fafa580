"""Provides `sweep`, which finds how many markets a policy must train on to do well in new ones."""

from __future__ import annotations

import dataclasses
import glob
from collections.abc import Mapping
from typing import Any

from phantom_market.common import console, rules
from phantom_market.common.caveats import caveats_of
from phantom_market.common.demand import MAX_MARKETS
from phantom_market.common.errors import InputError
from phantom_market.common.options import check_options, documented, option, table_of
from phantom_market.common.rules import SEED, ListOf, count, switch
from phantom_market.common.upgrade import FORMAT
from phantom_market.common.writes import plain, write_json
from phantom_market.lab.evaluation.evaluating import score_markets
from phantom_market.lab.options.world import parts_called_for, parts_of, pins_of, with_markets_in_memory
from phantom_market.lab.studies.earlier import stored_study, with_stored_options
from phantom_market.lab.studies.study import RUN_OPTIONS, Outcome, Study, StudyOptions, code_in, failures
from phantom_market.market.declarations import oracle_caveat
from phantom_market.market.populations.classic import NAMED_MARKETS
from phantom_market.results.scaling import finding, interval_note, scaling_points, scaling_table, specialists_table
from phantom_market.results.stats import paired_difference, summarise

_SPECIALIST_EPISODES = 256


@dataclasses.dataclass(frozen=True)
class SweepOptions(StudyOptions):
    n_markets: tuple[int, ...] = option(
        ListOf(count(1, MAX_MARKETS), distinct=True), "numbers of training markets to compare", (1, 10, 100, 1000)
    )
    seeds: tuple[int, ...] = option(
        ListOf(SEED, distinct=True), "random seeds; each number of markets is trained once with each seed", (0, 1, 2)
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

    def generalist(self, n_markets: int, seed: int) -> dict[str, Any]:
        """The flags of the run on `n_markets` markets."""
        return {**self.shared, "n_markets": n_markets, "seed": seed, "tag": f"{self.tag}_n{n_markets}_s{seed}"}

    def specialist(self, market: str, seed: int) -> dict[str, Any]:
        """The flags of the run on one named market."""
        return {**self.shared, "mode": f"test:{market}", "seed": seed, "tag": f"{self.tag}_{market}_s{seed}"}


_PASSED = {name: RUN_OPTIONS[name] for name in RUN_OPTIONS if name not in ("seed", *table_of(SweepOptions))}
SWEEP_OPTIONS = table_of(SweepOptions) | _PASSED


@documented(SWEEP_OPTIONS)
def sweep(**flags: Any) -> dict[str, Any]:
    """Trains one run for each number of markets and each seed, and returns a summary as a dict.

    Every run gets the same number of steps, and the summary is also written to `<out>/summary.json`. In the folder of
    an earlier sweep it continues that sweep: finished runs are skipped, and options that are not given keep their
    values. A failed run is listed under `"failed"`, and does not stop the others.
    """
    given = check_options(with_markets_in_memory(flags), SWEEP_OPTIONS)
    out = given.get("out", SweepOptions.out)
    stored = stored_study({"tag": SweepOptions.tag} | given, out, "summary.json", "sweep").get("options", {})
    options = SweepOptions.of(with_stored_options(given, stored, SWEEP_OPTIONS, out), _PASSED)
    general = [options.generalist(n, seed) for seed in options.seeds for n in options.n_markets]
    named_markets = NAMED_MARKETS if options.specialists else {}
    special = [options.specialist(market, seed) for seed in options.seeds for market in named_markets]
    study = Study(options, ("n_markets", "seed", "mode"), f"{glob.escape(options.tag)}_n*_s*" if stored else None)
    study.check(runs := study.continued(general + special))
    chosen = options.to_record("n_markets", "seeds", "specialists", "tag")
    with study.locked("summary.json", "sweep", chosen):
        outcomes = study.run_all(runs)
        finished = [outcomes[run["tag"]] for run in general if outcomes[run["tag"]].status == "finished"]
        points = scaling_points([outcome.run for outcome in finished if outcome.run])
        summary: dict[str, Any] = {
            "format": FORMAT,
            "kind": "sweep",
            "options": chosen,
            "finding": finding(points) if points else "No run finished.",
            "note": f"{interval_note(points)} {oracle_caveat(parts_called_for(options.shared))}".strip()
            + caveats_of(outcome.run["final"] for outcome in finished if outcome.run),
            "points": points,
            "specialists": _compare_specialists(study, options, outcomes) if special else [],
            "failed": failures(outcomes),
        }
        write_json(study.out / "summary.json", summary)
    tables = [scaling_table(points), *([specialists_table(summary["specialists"])] if special else [])]
    study.say(
        "\n\n".join(["", *(console.table(*table) for table in tables), f"{summary['finding']}\n{summary['note']}"])
    )
    study.say(f"Wrote {study.out / 'summary.json'}. For the plots: phantom report {study.out}")
    return plain(summary)


def _compare_specialists(study: Study, options: SweepOptions, outcomes: Mapping[str, Outcome]) -> list[dict[str, Any]]:
    """The largest population's policies against each named market's own, on the same episodes."""
    shared = options.shared
    again: dict[str, Any] = pins_of(shared, parts_of(shared)) | code_in(shared) | {"population": None}

    def scores(run_tag: str, market: str) -> Any:
        return score_markets(study.files(run_tag).policy, market, _SPECIALIST_EPISODES, **again)["score"][0]

    rows, n_markets = [], max(options.n_markets)
    for market in NAMED_MARKETS:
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
