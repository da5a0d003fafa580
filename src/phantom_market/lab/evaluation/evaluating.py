"""Provides `evaluate`, which measures how well a policy prices, overall and in each market."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from phantom_market.common.caveats import caveats_of, ended_early_note, left_out_note
from phantom_market.common.demand import MAX_MARKETS
from phantom_market.common.errors import InputError, suggest
from phantom_market.common.options import Option, Options, assignments, check_options, documented, split_options
from phantom_market.common.rules import SEED, ListOf, count, switch, text
from phantom_market.common.upgrade import FORMAT
from phantom_market.common.writes import output_file, plain, write_json
from phantom_market.lab.evaluation.chosen_markets import Chosen, choose_markets
from phantom_market.lab.evaluation.figures import figures_of
from phantom_market.lab.evaluation.splits import repeats_for
from phantom_market.lab.evaluation.subjects import (
    Subject,
    check_code_is_used,
    find_subject,
    find_subjects,
    own_settings,
    take_code,
)
from phantom_market.lab.evaluation.text import as_table
from phantom_market.lab.learners import ACTING_OPTIONS
from phantom_market.lab.learners.code_again import CODE_AGAIN
from phantom_market.lab.options.config import COMMON_OPTIONS, Config
from phantom_market.lab.options.world import SETTING_OPTIONS, WORLD_OPTIONS, pinnable, with_markets_in_memory
from phantom_market.market.declarations import blindness_caveat, oracle_caveat
from phantom_market.market.fields import Parts
from phantom_market.market.files.reading import markets_rule
from phantom_market.market.populations.streams import TEST_MARKETS
from phantom_market.market.runtime.compiling import prepare_jax
from phantom_market.results import exports
from phantom_market.results.stats import ONE_MARKET_NOTE, ONE_SEED_NOTE, paired_difference, resampled_units, summarise
from phantom_market.shop.settings import POLICY_SETTINGS, Settings

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from phantom_market.lab.policies.base import Policy
    from phantom_market.market.populations.solved import MarketSet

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


OWN_OPTIONS = {
    "markets": Option(
        markets_rule, "markets to score on: heldout, validation, train, a named market, or a markets file", "heldout"
    ),
    "n_markets": Option(
        count(1, MAX_MARKETS),
        "number of markets to score on (default: the whole set, which is 512 for drawn held-out markets)",
    ),
    "episodes": Option(count(1, 100_000), "episodes in each market (default: 4, and more where markets are few)"),
    "seed": Option(SEED, "random seed for the episodes", 0),
    "vary": Option(
        vary_rule,
        "also evaluate with a field or setting at these values, as alpha=0,0.4,0.8; repeat for a grid",
        names_others=True,
    ),
    "against": Option(
        lambda _, policy: policy, "a second policy, or several seeds of one, to compare with on the same episodes"
    ),
    "trace": Option(count(0), "record one episode's prices in the market with this index, counting from 0"),
    "out": Option(
        text, "write the result to this .json, or its table (by market, or by --vary value) to a .csv or .tex"
    ),
    "overwrite": Option(switch, "replace the --out file if it exists", False),
    **{name: COMMON_OPTIONS[name] for name in ("compile_cache", "threads")},
}
_PASSED = CODE_AGAIN | ACTING_OPTIONS | WORLD_OPTIONS
EVALUATE_OPTIONS = OWN_OPTIONS | _PASSED


@documented(EVALUATE_OPTIONS)
def evaluate(policy: Any, **options: Any) -> dict[str, Any]:
    """Scores a policy in simulated markets, and returns the dict that `phantom evaluate --json` prints.

    `policy` is a `.pkl` file, `baseline:<name>`, `module:name`, a `Policy`, or a JAX function of one observation. A
    list of policies is treated as one method trained with several seeds, and the interval then also covers the spread
    between them. `markets` may also be a `Market`. Amounts of money are per step, and every policy meets the same
    random numbers.
    """
    own, world = split_options(with_markets_in_memory(options), OWN_OPTIONS, _PASSED)
    out, code = own["out"] and output_file(own["out"], own["overwrite"], [".json", *exports.ENDINGS]), take_code(world)
    subjects = find_subjects(policy, code)
    rivals = (
        []
        if own["against"] is None
        else find_subjects(own["against"], {k: v for k, v in code.items() if k in CODE_AGAIN})
    )
    if rivals and len(rivals) not in (1, len(subjects)) and len(subjects) > 1:
        raise InputError(
            f"--against has {len(rivals)} policies, but they must pair with the {len(subjects)} being evaluated. "
            "Give one policy, or one for each."
        )

    varied = own["vary"] or {}
    cells = [dict(zip(varied, values, strict=True)) for values in itertools.product(*varied.values())] if varied else []
    chosen = [choose_markets(subjects[0], own["markets"], own["n_markets"], world | cell) for cell in [{}, *cells]]
    for subject in subjects[1:]:
        _check_same_markets(
            subjects[0], chosen[0], subject, choose_markets(subject, own["markets"], own["n_markets"], world)
        )
    check_code_is_used(code, subjects + rivals)
    parts = tuple(dict.fromkeys(part for one in chosen for part in one.all_parts))
    _checked_episodes(subjects[0], own, len(chosen[0]), parts)
    if (own["trace"] or 0) >= len(chosen[0]):
        raise InputError(
            f"--trace is {own['trace']}, but the markets are numbered 0 to {len(chosen[0]) - 1}. Pick one."
        )

    prepare_jax(own["compile_cache"], own["threads"])
    n_markets = len(markets := chosen[0].solved())
    if own["trace"] is not None and own["trace"] not in markets.indices:
        raise InputError(f"--trace is {own['trace']}, but that market is left out. Pick another.")
    episodes = _checked_episodes(subjects[0], own, n_markets, parts)
    method, rival = (_Method(found, episodes, own["seed"]) for found in (subjects, rivals))
    results, summary = _compare(method, rival, chosen[0], markets)
    document = {
        "format": FORMAT,
        "kind": "evaluation",
        "policy": method.name,
        "on": f"{n_markets:,} {markets.label}" if n_markets > 1 else f"the {markets.label}",
        "episodes": episodes,
        "seed": own["seed"],
        "note": f"{_interval_note(len(subjects), n_markets, episodes)} {oracle_caveat(parts)}".strip()
        + method.caveat(markets, chosen[0].settings, parts)
        + rival.caveat(markets, chosen[0].settings, parts),
        **summary,
    }
    if len(subjects) > 1:
        document["seeds"] = [
            {"policy": subject.name, "score": scores.mean()}
            for subject, scores in zip(subjects, results["score"], strict=True)
        ]
    if cells:
        document["vary"] = [
            {"set": cell, **_compare(method, rival, found, solved)[1]}
            for cell, found, solved in zip(cells, chosen[1:], _alike(chosen[1:]), strict=True)
        ]
    compared = [summary, *document.get("vary", ())]
    document["note"] += caveats_of([one | {"left_out": summary["left_out"]} for one in compared])
    if cells and (left_out := document["vary"][0]["left_out"]) != summary["left_out"]:
        document["note"] += " " + (left_out_note(left_out, " of every varied row") or "The varied rows leave none out.")
    if early := max(one.get("against", {}).get("ended_early", 0) for one in compared):
        document["note"] += " " + ended_early_note(early, f"the episodes of {rival.name}")
    if own["trace"] is not None:
        document["trace"] = method.trace(markets, chosen[0].settings, markets.indices.tolist().index(own["trace"]))
    means = {
        name: results[name].mean(axis=(0, 2)).tolist() for name in ("oracle", "score", *["against"] * bool(rivals))
    }
    means |= figures_of(results, markets.markets.parts, axis=(0, 2))
    document["markets"] = [
        {"name": markets.name(i), **{name: values[i] for name, values in means.items()}} for i in range(n_markets)
    ]
    if out and out.suffix.lower() in exports.ENDINGS:
        exports.export_table(out, *as_table(document, is_brief=out.suffix.lower() == ".tex"))
    elif out:
        write_json(out, document)
    return plain(document)


def score_markets(
    policy: Any, markets: str, episodes: int | None = None, seed: int = 0, **options: Any
) -> dict[str, Any]:
    """The figures behind `evaluate`, each (markets, episodes), for studies that pair and pool them.

    With them come the markets' `indices`, and those that were `left_out`.
    """
    world = check_options(options, _PASSED)
    subject = find_subject(policy, take_code(world))
    chosen = choose_markets(subject, markets, None, world)
    solved = chosen.solved()
    method = _Method([subject], episodes or _usual_episodes(subject, len(solved), chosen.all_parts), seed)
    results = {name: values[0] for name, values in method.play(solved, chosen.settings).items()}
    return results | {"indices": solved.indices, "left_out": solved.left_out}


def _checked_episodes(subject: Subject, own: Mapping[str, Any], n_markets: int, parts: Parts) -> int:
    # The first markets of a split get the episodes that they would get in the whole.
    episodes: int = own["episodes"] or _usual_episodes(subject, TEST_MARKETS if own["n_markets"] else n_markets, parts)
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


@dataclasses.dataclass(frozen=True)
class _Method:
    """The seeds of one method, or one policy."""

    subjects: list[Subject]
    episodes: int
    seed: int

    @property
    def name(self) -> str:
        return ", ".join(subject.name for subject in self.subjects)

    @functools.cached_property
    def policies(self) -> list[Policy]:
        return [subject.load() for subject in self.subjects]

    def play(self, markets: MarketSet, settings: Settings) -> dict[str, NDArray]:
        """Each figure is (seeds, markets, episodes)."""
        from phantom_market.lab.evaluation.policy_checks import check_played, check_policy
        from phantom_market.lab.evaluation.rollouts import play

        played = []
        for subject, policy in zip(self.subjects, self.policies, strict=True):
            own = own_settings(policy, settings)
            if not subject.is_ours:
                check_policy(subject.name, own, policy, markets)
            played.append(play(own, policy, markets, self.episodes, self.seed))
            check_played(subject.name, own, markets, played[-1])
        return {name: np.stack([results[name] for results in played]) for name in played[0]}

    def caveat(self, markets: MarketSet, settings: Settings, parts: Parts) -> str:
        from phantom_market.lab.evaluation.policy_checks import clicks_caveat

        # Of our baselines, only those that say so read the observation.
        needs_clicks = any(
            policy.needs_clicks
            or (not isinstance(subject.source, str) and own_settings(policy, settings).layout.needs_clicks)
            for subject, policy in zip(self.subjects, self.policies, strict=True)
        )
        blindness = ""
        if self.subjects and (self.policies[0].observation_version or not isinstance(self.subjects[0].source, str)):
            blindness = blindness_caveat(self.name, own_settings(self.policies[0], settings), parts)
        elif needs_clicks:
            blindness = blindness_caveat(self.name, None, parts)
        return "".join(
            f" {note}" for note in (clicks_caveat(self.name, needs_clicks, markets.markets), blindness) if note
        )

    def trace(self, markets: MarketSet, settings: Settings, index: int) -> dict[str, Any]:
        """Records one episode of the first seed's policy."""
        from phantom_market.lab.evaluation.best_results import planned_in, planned_prices
        from phantom_market.lab.evaluation.rollouts import trace_with_parts

        own = own_settings(self.policies[0], settings)
        prices, series = trace_with_parts(own, self.policies[0], markets, index, self.seed)
        found = {"market": markets.name(index), "oracle_prices": markets.oracle.prices[index], "prices": prices}
        if planned_in(markets)[index]:
            found |= {"planner_prices": planned_prices(own, markets, index, self.seed), "history": own.history}
        return found | ({"parts": series} if series else {})


def _alike(chosen: list[Chosen]) -> list[MarketSet]:
    """Returns the markets of each choice, without those that any of the choices leaves out."""
    from phantom_market.market.populations.solved import scored_in_all

    sets = [one.solved() for one in chosen]
    shared = scored_in_all(markets.indices for markets in sets)
    left_out = list({one["name"]: one for markets in sets for one in markets.left_out}.values())
    return [markets.only(shared, left_out) for markets in sets]


def _compare(
    method: _Method, rival: _Method, chosen: Chosen, markets: MarketSet
) -> tuple[dict[str, NDArray], dict[str, Any]]:
    """The method's figures in `markets`, which are of those `chosen`, and their summary."""
    results = method.play(markets, chosen.settings)
    scores = resampled_units(results["score"])
    summary = {"score": summarise(scores), **figures_of(results, markets.markets.parts)}
    summary["left_out"] = list(markets.left_out)
    if chosen.split.history is not None:
        from phantom_market.lab.evaluation.rollouts import steady_scores

        summary["historical"] = summarise(
            steady_scores(chosen.settings, markets, chosen.split.history[markets.indices])
        )
    if rival.subjects:
        played = rival.play(markets, chosen.settings)
        results["against"], theirs = played["score"], resampled_units(played["score"])
        summary["against"] = {
            "policy": rival.name,
            "score": summarise(theirs),
            "difference": paired_difference(scores, theirs),
            "ended_early": played["ended_early"].mean(),
        }
    return results, summary
