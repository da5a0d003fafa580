"""Provides `evaluate`, which measures how well a policy prices, overall and in each market."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from phantom_market.common.caveats import caveats_of, ended_early_note, left_out_note
from phantom_market.common.demand import MAX_MARKETS
from phantom_market.common.errors import InputError, suggest
from phantom_market.common.options import (
    Options,
    assignments,
    check_options,
    documented,
    option,
    table_of,
)
from phantom_market.common.rules import SEED, ListOf, count, switch, text
from phantom_market.common.upgrade import FORMAT
from phantom_market.common.writes import output_file, plain, write_json
from phantom_market.lab.evaluation.chosen_markets import Chosen, choose_markets
from phantom_market.lab.evaluation.splits import repeats_for
from phantom_market.lab.evaluation.subjects import (
    Subject,
    check_code_is_used,
    find_subject,
    find_subjects,
    read_options,
    split_code,
)
from phantom_market.lab.evaluation.text import as_table
from phantom_market.lab.learners import ACTING_OPTIONS, CODE_AGAIN
from phantom_market.lab.options.config import COMMON_OPTIONS, Config
from phantom_market.lab.options.world import SETTING_OPTIONS, WORLD_OPTIONS, pinnable
from phantom_market.market.declarations import is_planned, oracle_caveat
from phantom_market.market.fields import Parts
from phantom_market.market.files.reading import markets_rule
from phantom_market.market.populations.streams import TEST_MARKETS
from phantom_market.market.runtime.compiling import prepare_jax
from phantom_market.results import exports
from phantom_market.results.stats import ONE_MARKET_NOTE, ONE_SEED_NOTE
from phantom_market.shop.settings import POLICY_SETTINGS

_MOST_CELLS, _MOST_EPISODES = 1000, 20_000_000


def vary_rule(name: str, raw: Any, options: Options) -> dict[str, tuple[Any, ...]]:
    """`alpha=0,0.4,0.8`, or several of those, or a table of lists."""
    variable = {**pinnable(options), **SETTING_OPTIONS, "n_products": WORLD_OPTIONS["n_products"]}
    varied = {}
    for field, values in assignments(name, raw).items():
        if field not in variable:
            raise InputError(f"{name} names {field!r}, which is not a field or setting. {suggest(field, variable)}")
        varied[field] = ListOf(variable[field].rule, distinct=True)(f"{field} in {name}", values)
    if (cells := math.prod(map(len, varied.values()))) > _MOST_CELLS:
        raise InputError(f"{name} makes {cells:,} combinations, but the limit is {_MOST_CELLS:,}. Give fewer values.")
    return varied


def cells_of(vary: Mapping[str, tuple[Any, ...]] | None) -> list[dict[str, Any]]:
    """Each combination of the values in `vary`."""
    return [dict(zip(vary, values, strict=True)) for values in itertools.product(*vary.values())] if vary else []


@dataclasses.dataclass(frozen=True)
class EvaluateOptions:
    """world: the flags given about the markets. code: those given about how stored policies are loaded and act."""

    markets: str = option(
        markets_rule, "markets to score on: heldout, validation, train, a named market, or a markets file", "heldout"
    )
    n_markets: int | None = option(
        count(1, MAX_MARKETS),
        "number of markets to score on (default: the whole set, which is 512 for drawn held-out markets)",
    )
    episodes: int | None = option(
        count(1, 100_000), "episodes in each market (default: 4, and more where markets are few)"
    )
    seed: int = option(SEED, "random seed for the episodes", 0)
    vary: Mapping[str, tuple[Any, ...]] | None = option(
        vary_rule,
        "also evaluate with a field or setting at these values, as alpha=0,0.4,0.8; repeat for a grid",
        names_others=True,
    )
    against: Any = option(
        lambda _, policy: policy, "a second policy, or several seeds of one, to compare with on the same episodes"
    )
    worst_share: bool | None = option(
        switch,
        "also score at each share of agents in alpha ± robust_radius (default: yes, unless that needs the planner)",
    )
    trace: int | None = option(count(0), "record one episode's prices in the market with this index, counting from 0")
    out: str | None = option(
        text, "write the result to this .json, or its table (by market, or by --vary value) to a .csv or .tex"
    )
    overwrite: bool = option(switch, "replace the --out file if it exists", False)
    compile_cache: str | None = option(**vars(COMMON_OPTIONS["compile_cache"]))
    threads: int | None = option(**vars(COMMON_OPTIONS["threads"]))
    world: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    code: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def markets_for(self, subject: Subject, cell: Mapping[str, Any] = {}) -> Chosen:
        return choose_markets(subject, self.markets, self.n_markets, {**self.world, **cell})


# The flags about the markets and about stored policies, which every command that plays policies takes.
PASSED_ON = CODE_AGAIN | ACTING_OPTIONS | WORLD_OPTIONS
EVALUATE_OPTIONS = table_of(EvaluateOptions) | PASSED_ON


@documented(EVALUATE_OPTIONS)
def evaluate(policy: Any, **flags: Any) -> dict[str, Any]:
    """Scores a policy in simulated markets, and returns the dict that `phantom evaluate --json` prints.

    `policy` is a `.pkl` file, `baseline:<name>`, `module:name`, a `Policy`, or a JAX function of one observation. A
    list of policies is treated as one method trained with several seeds, and the interval then also covers the spread
    between them. `markets` may also be a `Market`. Amounts of money are per step, and every policy meets the same
    random numbers.
    """
    options = read_options(EvaluateOptions, flags, PASSED_ON)
    out = output_file(options.out, options.overwrite, [".json", *exports.ENDINGS]) if options.out else None
    subjects = find_subjects(policy, options.code)
    rivals = _rivals(options, len(subjects))
    chosen = options.markets_for(subjects[0])
    varied = [options.markets_for(subjects[0], cell) for cell in cells_of(options.vary)]
    for subject in subjects[1:]:
        _check_same_markets(subjects[0], chosen, subject, options.markets_for(subject))
    check_code_is_used(options.code, subjects + rivals)
    if options.trace is not None and chosen.settings.sellers > 1:
        raise InputError("--trace follows a lone seller, but these markets have several. Use phantom compete --plot.")
    if (options.trace or 0) >= len(chosen):
        raise InputError(f"--trace is {options.trace}, but the markets are numbered 0 to {len(chosen) - 1}. Pick one.")

    document = _evaluation(options, subjects, rivals, chosen, varied)
    if out:
        _write(out, document)
    return plain(document)


def score_markets(
    policy: Any, markets: str, episodes: int | None = None, seed: int = 0, **flags: Any
) -> dict[str, Any]:
    """The figures behind `evaluate`, each (markets, episodes), for studies that pair and pool them.

    With them come the markets' `indices`, and those that were `left_out`.
    """
    world, code = split_code(check_options(flags, PASSED_ON))
    subject = find_subject(policy, code)
    chosen = choose_markets(subject, markets, None, world)
    solved = chosen.solved()
    from phantom_market.lab.evaluation.methods import Method

    method = Method([subject], episodes or _usual_episodes(subject, len(solved), chosen.all_parts), seed)
    results = {name: values[0] for name, values in method.play(solved, chosen.settings).items()}
    return results | {"indices": solved.indices, "left_out": solved.left_out}


def _rivals(options: EvaluateOptions, n_subjects: int) -> list[Subject]:
    if options.against is None:
        return []
    # A flag that changes how a policy acts is for the one being evaluated, so that it can be held against itself.
    rivals = find_subjects(options.against, {name: value for name, value in options.code.items() if name in CODE_AGAIN})
    if n_subjects > 1 and len(rivals) not in (1, n_subjects):
        raise InputError(
            f"--against has {len(rivals)} policies, but they must pair with the {n_subjects} being evaluated. "
            "Give one policy, or one for each."
        )
    return rivals


def _evaluation(
    options: EvaluateOptions, subjects: list[Subject], rivals: list[Subject], chosen: Chosen, varied: list[Chosen]
) -> dict[str, Any]:
    """Plays the episodes. `varied` has the markets of each of the options' cells."""
    parts = tuple(dict.fromkeys(part for one in (chosen, *varied) for part in one.all_parts))
    _checked_episodes(options, subjects[0], len(chosen), parts)  # Before the markets are solved, which takes time.
    prepare_jax(options.compile_cache, options.threads)
    from phantom_market.lab.evaluation.figures import figures_of
    from phantom_market.lab.evaluation.methods import Method, compare, over_interval, solved_alike

    markets, settings = chosen.solved(), chosen.settings
    if options.trace is not None and options.trace not in markets.indices:
        raise InputError(f"--trace is {options.trace}, but that market is left out. Pick another.")
    episodes = _checked_episodes(options, subjects[0], len(markets), parts)
    method, rival = Method(subjects, episodes, options.seed), Method(rivals, episodes, options.seed)
    results, summary = compare(method, rival, chosen, markets)
    document = {
        "format": FORMAT,
        "kind": "evaluation",
        "policy": method.name,
        "on": f"{len(markets):,} {markets.label}" if len(markets) > 1 else f"the {markets.label}",
        "episodes": episodes,
        "seed": options.seed,
        "note": f"{_interval_note(len(subjects), len(markets), episodes)} {oracle_caveat(parts)}".strip()
        + method.caveat(markets, settings, parts)
        + rival.caveat(markets, settings, parts),
        **summary,
    }
    if len(subjects) > 1:
        document["seeds"] = [
            {"policy": subject.name, "score": scores.mean()}
            for subject, scores in zip(subjects, results["score"], strict=True)
        ]
    # Planning takes minutes, so it is not done again at each share unasked.
    is_wanted = not is_planned(chosen.all_parts) if options.worst_share is None else options.worst_share
    if is_wanted and settings.robust_points > 1 and markets.markets.robust_radius.any():
        document |= over_interval(method, settings, markets)
    if varied:
        document["vary"] = [
            {"set": cell, **compare(method, rival, found, solved)[1]}
            for cell, found, solved in zip(cells_of(options.vary), varied, solved_alike(varied), strict=True)
        ]
    document["note"] += _losses_note(summary, document.get("vary", []), rival.name)
    if options.trace is not None:
        document["trace"] = method.trace(markets, settings, markets.indices.tolist().index(options.trace))
    means: dict[str, Any] = {
        name: results[name].mean(axis=(0, 2)).tolist() for name in ("oracle", "score", "against") if name in results
    }
    means |= figures_of(results, markets.markets.parts, is_overall=False)
    document["markets"] = [
        {"name": markets.name(i), **{name: values[i] for name, values in means.items()}} for i in range(len(markets))
    ]
    return document


def _losses_note(summary: dict[str, Any], cells: list[dict[str, Any]], rival: str) -> str:
    """Which markets were left out, and how many episodes ended early. It starts with a space, unless it is empty."""
    compared = [summary, *cells]
    note = caveats_of([one | {"left_out": summary["left_out"]} for one in compared])
    if cells and (left_out := cells[0]["left_out"]) != summary["left_out"]:
        note += " " + (left_out_note(left_out, " of every varied row") or "The varied rows leave none out.")
    if early := max(one.get("against", {}).get("ended_early", 0) for one in compared):
        note += " " + ended_early_note(early, f"the episodes of {rival}")
    return note


def plot_file(path: str | None, overwrite: bool) -> Path | None:
    """Checks `--plot` before any work begins."""
    if not path:
        return None
    from phantom_market.results.plots import kind_of

    kind_of(path)
    return output_file(path, overwrite, flag="--plot")


def _write(out: Path, document: dict[str, Any]) -> None:
    if (ending := out.suffix.lower()) in exports.ENDINGS:
        exports.export_table(out, *as_table(document, is_brief=ending == ".tex"))
    else:
        write_json(out, document)


def _checked_episodes(options: EvaluateOptions, subject: Subject, n_markets: int, parts: Parts) -> int:
    # The first markets of a split get the episodes that they would get in the whole.
    episodes = options.episodes or _usual_episodes(subject, TEST_MARKETS if options.n_markets else n_markets, parts)
    if n_markets * episodes > _MOST_EPISODES:
        raise InputError(
            f"The evaluation has {n_markets * episodes:,} episodes in all, but the limit is {_MOST_EPISODES:,}. "
            "Lower --episodes."
        )
    return episodes


def _usual_episodes(subject: Subject, n_markets: int, parts: Parts) -> int:
    """As many as a run's own final score has, so that the two agree."""
    return int(subject.options.get("eval_episodes", Config.eval_episodes)) * repeats_for(n_markets, parts)


def _interval_note(seeds: int, n_markets: int, episodes: int) -> str:
    if seeds > 1:
        return f"They are over the {seeds} policies, as seeds, and over {'markets' if n_markets > 1 else 'episodes'}."
    if n_markets == episodes == 1:
        return "One episode in one market has none."
    return ONE_SEED_NOTE if n_markets > 1 else ONE_MARKET_NOTE


def _check_same_markets(first: Subject, ours: Chosen, other: Subject, theirs: Chosen) -> None:
    columns = ours.split.columns, theirs.split.columns
    differing = [
        name
        for name in {**columns[0], **columns[1]}
        if not np.array_equal(columns[0].get(name, ()), columns[1].get(name, ()))
    ]
    differing += [
        name
        for name, value in vars(ours.settings).items()
        if name not in POLICY_SETTINGS and value != getattr(theirs.settings, name)
    ]
    if differing:
        raise InputError(
            f"{first.name} and {other.name} would be scored on markets that differ in {differing[0]}, but the seeds of "
            "one method must share theirs. Evaluate them separately, or set that with a flag or --markets."
        )
