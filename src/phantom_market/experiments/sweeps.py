"""`sweep`: how many markets must a policy be trained on before it holds up in a new one?"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from phantom_market import console
from phantom_market.errors import InputError
from phantom_market.experiments.evaluation import score_markets
from phantom_market.experiments.study import RUN_OPTIONS, Outcome, Study, failures, study_options
from phantom_market.files.io import FORMAT, plain, write_json
from phantom_market.market.fields import FIELDS, MAX_MARKETS, NAMED_MARKETS
from phantom_market.options.spec import Option, split_options
from phantom_market.results.scaling import finding, interval_note, scaling_points, scaling_table, specialists_table
from phantom_market.results.stats import paired_difference, summarise
from phantom_market.values import SEED, ListOf, count, switch, tag

_SPECIALIST_EPISODES = 256

OWN_OPTIONS = {
    "n_markets": Option(ListOf(count(1, MAX_MARKETS), distinct=True), "sizes of population", (1, 10, 100, 1000)),
    "seeds": Option(ListOf(SEED, distinct=True), "seeds for each size", (0, 1, 2)),
    "specialists": Option(switch, "also train on each named market, and compare with the generalist there", False),
    "tag": Option(tag, "how the runs' names begin", "scaling"),
    **study_options("runs"),
}
_PASSED = {name: option for name, option in RUN_OPTIONS.items() if name != "seed"}
SWEEP_OPTIONS = OWN_OPTIONS | {name: option for name, option in _PASSED.items() if name not in OWN_OPTIONS}


def sweep(**options: Any) -> dict[str, Any]:
    """Trains one run for each size and seed, at equal steps, and writes and returns `<out>/summary.json`.

    `options` are the flags of `phantom sweep`. Finished runs are skipped. A failed one is listed
    under `"failed"`, and stops nothing.
    """
    own, shared = split_options(options, OWN_OPTIONS, _PASSED)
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
    study = Study(own)
    study.check(general + special)
    with study.locked("summary.json", "sweep"):
        outcomes = study.run_all(general + special)
        finished = [outcomes[run["tag"]] for run in general if outcomes[run["tag"]].status == "finished"]
        points = scaling_points([outcome.run for outcome in finished if outcome.run])
        summary: dict[str, Any] = {
            "format": FORMAT,
            "kind": "sweep",
            "options": {name: own[name] for name in ("n_markets", "seeds", "specialists", "tag")} | shared,
            "finding": finding(points) if points else "No run finished.",
            "note": interval_note(points),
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
    pins = {name: value for name, value in shared.items() if name in FIELDS}

    def scores(run_tag: str, market: str) -> Any:
        return score_markets(study.files(run_tag).policy, market, _SPECIALIST_EPISODES, **pins)["score"][0]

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
