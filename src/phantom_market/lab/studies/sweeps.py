"""Provides `sweep`, which finds how many markets a policy must train on to do well in new ones."""

from __future__ import annotations

import glob
from collections.abc import Mapping
from typing import Any

from phantom_market.common import console
from phantom_market.common.caveats import caveats_of
from phantom_market.common.demand import MAX_MARKETS
from phantom_market.common.errors import InputError
from phantom_market.common.options import Option, check_options, documented, split_options
from phantom_market.common.rules import SEED, ListOf, count, switch, tag
from phantom_market.common.upgrade import FORMAT
from phantom_market.common.writes import plain, write_json
from phantom_market.lab.evaluation.evaluating import score_markets
from phantom_market.lab.options.world import parts_called_for, parts_of, pins_of, with_markets_in_memory
from phantom_market.lab.studies.earlier import stored_study, with_stored_options
from phantom_market.lab.studies.study import RUN_OPTIONS, Outcome, Study, code_in, failures, study_options
from phantom_market.market.declarations import oracle_caveat
from phantom_market.market.populations.modes import NAMED_MARKETS
from phantom_market.results.scaling import finding, interval_note, scaling_points, scaling_table, specialists_table
from phantom_market.results.stats import paired_difference, summarise

_SPECIALIST_EPISODES = 256

OWN_OPTIONS = {
    "n_markets": Option(
        ListOf(count(1, MAX_MARKETS), distinct=True), "numbers of training markets to compare", (1, 10, 100, 1000)
    ),
    "seeds": Option(
        ListOf(SEED, distinct=True), "random seeds; each number of markets is trained once with each seed", (0, 1, 2)
    ),
    "specialists": Option(
        switch, "also train a policy on each named market alone, and compare it there with one trained on many", False
    ),
    "tag": Option(tag, "prefix of the runs' names", "scaling"),
    **study_options("runs"),
}
_PASSED = {name: option for name, option in RUN_OPTIONS.items() if name != "seed"}
SWEEP_OPTIONS = OWN_OPTIONS | {name: option for name, option in _PASSED.items() if name not in OWN_OPTIONS}


@documented(SWEEP_OPTIONS)
def sweep(**options: Any) -> dict[str, Any]:
    """Trains one run for each number of markets and each seed, and returns a summary as a dict.

    Every run gets the same number of steps, and the summary is also written to `<out>/summary.json`. In the folder of
    an earlier sweep it continues that sweep: finished runs are skipped, and options that are not given keep their
    values. A failed run is listed under `"failed"`, and does not stop the others.
    """
    given = check_options(with_markets_in_memory(options), SWEEP_OPTIONS)
    out = given.get("out", OWN_OPTIONS["out"].default)
    stored = stored_study({"tag": OWN_OPTIONS["tag"].default} | given, out, "summary.json", "sweep").get("options", {})
    own, shared = split_options(with_stored_options(given, stored, SWEEP_OPTIONS, out), OWN_OPTIONS, _PASSED)
    if shared.get("mode", "scaling") != "scaling":
        raise InputError(f"--mode is {shared['mode']}, but a sweep varies a population. Use --specialists instead.")
    if own["specialists"] and "markets" in shared:
        raise InputError("--specialists compares on the named markets, and --markets trains on others. Drop one.")
    general = [
        shared | {"n_markets": n, "seed": seed, "tag": f"{own['tag']}_n{n}_s{seed}"}
        for seed in own["seeds"]
        for n in own["n_markets"]
    ]
    special = [
        shared | {"mode": f"test:{name}", "seed": seed, "tag": f"{own['tag']}_{name}_s{seed}"}
        for seed in own["seeds"]
        for name in (NAMED_MARKETS if own["specialists"] else ())
    ]
    study = Study(own, ("n_markets", "seed", "mode"), f"{glob.escape(own['tag'])}_n*_s*" if stored else None, shared)
    study.check(runs := study.continued(general + special))
    chosen = {name: own[name] for name in ("n_markets", "seeds", "specialists", "tag")} | shared
    with study.locked("summary.json", "sweep", chosen):
        outcomes = study.run_all(runs)
        finished = [outcomes[run["tag"]] for run in general if outcomes[run["tag"]].status == "finished"]
        points = scaling_points([outcome.run for outcome in finished if outcome.run])
        summary: dict[str, Any] = {
            "format": FORMAT,
            "kind": "sweep",
            "options": chosen,
            "finding": finding(points) if points else "No run finished.",
            "note": f"{interval_note(points)} {oracle_caveat(parts_called_for(shared))}".strip()
            + caveats_of(outcome.run["final"] for outcome in finished if outcome.run),
            "points": points,
            "specialists": _compare_specialists(study, own, shared, outcomes) if special else [],
            "failed": failures(outcomes),
        }
        write_json(study.out / "summary.json", summary)
    tables = [scaling_table(points), *([specialists_table(summary["specialists"])] if special else [])]
    study.say(
        "\n\n".join(["", *(console.table(*table) for table in tables), f"{summary['finding']}\n{summary['note']}"])
    )
    study.say(f"Wrote {study.out / 'summary.json'}. For the plots: phantom report {study.out}")
    return plain(summary)


def _compare_specialists(
    study: Study, own: Mapping[str, Any], shared: Mapping[str, Any], outcomes: Mapping[str, Outcome]
) -> list[dict[str, Any]]:
    """The largest population's policies against each named market's own, on the same episodes."""
    again: dict[str, Any] = pins_of(shared, parts_of(shared)) | code_in(shared) | {"population": None}

    def scores(run_tag: str, market: str) -> Any:
        return score_markets(study.files(run_tag).policy, market, _SPECIALIST_EPISODES, **again)["score"][0]

    rows, n_markets = [], max(own["n_markets"])
    for market in NAMED_MARKETS:
        pairs = [(f"{own['tag']}_n{n_markets}_s{seed}", f"{own['tag']}_{market}_s{seed}") for seed in own["seeds"]]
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
