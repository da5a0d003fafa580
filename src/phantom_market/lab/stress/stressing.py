"""Provides `stress`, which searches for the markets in which a policy loses most to the best simple rule."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from phantom_market.common.demand import MAX_MARKETS
from phantom_market.common.errors import InputError
from phantom_market.common.options import Options, documented, option, table_of
from phantom_market.common.progress import activity
from phantom_market.common.rules import SEED, ListOf, count, switch, text
from phantom_market.common.upgrade import FORMAT
from phantom_market.common.writes import output_file, plain, write_json
from phantom_market.lab.evaluation.chosen_markets import choose_markets
from phantom_market.lab.evaluation.evaluating import EVALUATE_OPTIONS, PASSED_ON, plot_file
from phantom_market.lab.evaluation.subjects import (
    Subject,
    check_code_is_used,
    find_subject,
    listed,
    read_options,
)
from phantom_market.lab.options.world import FIELD_GROUP, pins_of
from phantom_market.lab.stress.changes import Candidate, Space, space_of
from phantom_market.lab.stress.text import shown_value
from phantom_market.market.columns import rows_of
from phantom_market.market.fields import unknown_field
from phantom_market.market.parts.own import parts_rule
from phantom_market.market.runtime.compiling import prepare_jax

if TYPE_CHECKING:
    from phantom_market.lab.stress.hunt import Dose, Find

_RULES = "baseline:static,baseline:markup,baseline:pace"
_STARTING_MARKETS = 128


def _fields_rule(name: str, raw: Any, options: Options) -> tuple[str, ...]:
    known = [field for field, one in options.items() if one.group == FIELD_GROUP]
    names = tuple(field.replace("-", "_") for field in ListOf(text, distinct=True)(name, raw))
    if unknown := [field for field in names if field not in known]:
        raise unknown_field(unknown[0], known)
    return names


@dataclasses.dataclass(frozen=True)
class StressOptions:
    """world: the flags given about the markets. code: those given about how stored policies are loaded and act."""

    markets: str = option(
        EVALUATE_OPTIONS["markets"].rule,
        "markets to start from: validation, heldout, train, a named market, or a markets file",
        "validation",
    )
    n_markets: int = option(count(1, MAX_MARKETS), "number of markets to start from", _STARTING_MARKETS)
    fields: tuple[str, ...] | None = option(
        _fields_rule,
        "fields that the search may change (default: the markets' own, and beyond classic markets those of money)",
        names_others=True,
    )
    against: Any = option(lambda _, rules: rules, "the rules, of which the best in each market counts", _RULES)
    budget: int = option(count(32, 1_000_000), "number of changed markets that the search tries", 3000)
    seed: int = option(SEED, "random seed for the search and the episodes", 0)
    out: str | None = option(text, "write the markets in which it fails to this .json markets file")
    plot: str | None = option(text, "draw each kind of failure in this .png, .svg or .pdf")
    overwrite: bool = option(switch, "replace the --out and --plot files if they exist", False)
    compile_cache: str | None = option(**vars(EVALUATE_OPTIONS["compile_cache"]))
    threads: int | None = option(**vars(EVALUATE_OPTIONS["threads"]))
    world: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    code: Mapping[str, Any] = dataclasses.field(default_factory=dict)


STRESS_OPTIONS = table_of(StressOptions) | PASSED_ON


@documented(STRESS_OPTIONS)
def stress(policy: Any, **flags: Any) -> dict[str, Any]:
    """Searches for markets in which a policy loses to a simple rule, and returns what `phantom stress --json` prints.

    `policy` may be anything that `evaluate` takes. The files are written only if it fails somewhere.
    """
    options = read_options(StressOptions, flags, PASSED_ON)
    world, code = options.world, options.code
    out = output_file(options.out, options.overwrite, [".json"]) if options.out else None
    plot = plot_file(options.plot, options.overwrite)
    subject, rules = find_subject(policy, code), [find_subject(rule, code) for rule in listed(options.against)]
    if not rules:
        raise InputError("--against is empty, but a loss needs a rule to lose to. Name one, or leave it out.")
    check_code_is_used(code, [subject, *rules])
    chosen = choose_markets(subject, options.markets, options.n_markets, world)
    space = space_of(chosen.split.columns, chosen.parts, options.fields, pins_of(world, chosen.parts))

    prepare_jax(options.compile_cache, options.threads)
    from phantom_market.lab.stress import hunt
    from phantom_market.lab.stress.trials import Trials

    trials = Trials(subject, rules, chosen, space, options.seed)
    with activity("Searching for failures"):
        promising = hunt.search(trials, options.budget, np.random.default_rng(options.seed))
        finds = hunt.confirmed(trials, hunt.blamed(trials, promising))
        kinds = hunt.by_kind(finds)
        doses = hunt.doses(trials, [group[0] for group in kinds]) if finds else []
    failures = [_failure(space, rules, group, own) for group, own in zip(kinds, doses, strict=True)]
    # What harms many markets matters more than what harms one badly.
    failures.sort(key=lambda failure: (not failure["fields"], -failure["added_loss"]))
    document = {
        "format": FORMAT,
        "kind": "stress",
        "policy": subject.name,
        "on": f"{len(space):,} {chosen.split.label}" if len(space) > 1 else f"the {chosen.split.label}",
        "rules": [rule.name for rule in rules],
        "fields": list(space.fields),
        "tried": options.budget,
        "seed": options.seed,
        "least_loss": hunt.LEAST_LOSS,
        "failures": failures,
    }
    if out and finds:
        named = {"parts": parts_rule("parts", space.parts)} if space.parts else {}
        write_json(out, {"format": FORMAT, **named, "markets": _markets(space, finds)})
    document = plain(document)
    if plot and finds:
        from phantom_market.results.failures import failures_figure
        from phantom_market.results.plots import save

        save(failures_figure(document), plot)
    return document


def _name(space: Space, candidate: Candidate) -> str:
    changes = [f"{name} {shown_value(_typical(space, [candidate], name))}" for name, _ in candidate.changes]
    return f"{candidate.base} with {' and '.join(changes)}" if changes else f"{candidate.base} as drawn"


def _markets(space: Space, finds: Sequence[Find]) -> list[dict[str, Any]]:
    rows = rows_of(space.columns_of([find.candidate for find in finds]))
    return [{"name": _name(space, find.candidate), **row} for find, row in zip(finds, rows, strict=True)]


def _typical(space: Space, candidates: Sequence[Candidate], name: str) -> Any:
    """The field's median over these markets and their products, or its first word."""
    values = [space.value(base, name, dict(changes).get(name, 0)) for base, changes in candidates]
    return str(values[0]) if space.fields[name].words else np.median(values)


def _failure(space: Space, rules: Sequence[Subject], finds: Sequence[Find], doses: Sequence[Dose]) -> dict[str, Any]:
    """One kind of failure, from its `finds`, of which the worst of the simplest comes first, and that one's `doses`."""
    worst, scored = finds[0].candidate, [dose for dose in doses if dose.loss]
    losses = [dose.loss["mean"] for dose in scored if dose.loss]
    return {
        "fields": [
            {
                "name": name,
                "meaning": space.fields[name].meaning,
                "value": _typical(space, [worst], name),
                "was": _typical(space, [Candidate(worst.base)], name),
            }
            for name, _ in worst.changes
        ],
        "rule": rules[finds[0].rule].name,
        "loss": finds[0].loss,
        "markets": [_name(space, find.candidate) for find in finds],
        "elsewhere": [
            {
                "set": {name: _typical(space, dose.candidates, name) for name, _ in worst.changes},
                "loss": dose.loss,
                "markets": len(dose.candidates),
            }
            for dose in scored
        ],
        "added_loss": (losses[-1] - losses[0]) * len(scored[-1].candidates) / len(scored[0].candidates)
        if losses
        else 0.0,
    }
