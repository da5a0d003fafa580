"""Implements `fit_behaviour`, which estimates the session kernels of people and agents from a click log.

A kernel is the transition matrix of a Markov chain over the events of a visit. It is fitted by
expectation-maximisation, because a log does not show which visitors were willing to buy.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.common.options import assignments, documented, from_flags, option, table_of
from phantom_market.common.rules import POSITIVE, ListOf, Number, choice, switch, text
from phantom_market.common.upgrade import FORMAT
from phantom_market.common.writes import Output, StrPath, output_files, write_json
from phantom_market.lab.clicks.log import read_events
from phantom_market.lab.clicks.options import EventOptions, skipped_lines
from phantom_market.shop.behaviour import ACTORS, BUYING, DEFAULT_BEHAVIOUR, END, EVENTS, PURCHASE, START, Behaviour

UNLABELLED = "The log has no labels, so every session is taken for a person's."
_MOST_ROUNDS, _TOLERANCE = 20_000, 1e-10


def shares_rule(name: str, raw: Any) -> tuple[float, float]:
    """`0.8,0.3`, `person=0.8,agent=0.3`, or one number for both."""
    share = Number(0, 1, above=True)
    if isinstance(raw, Mapping) or "=" in str(raw):
        named = {
            choice(*ACTORS)(f"An actor in {name}", actor): value for actor, value in assignments(name, raw).items()
        }
        raw = [named.get(actor, 1.0) for actor in ACTORS]
    shares = ListOf(share)(name, raw)
    if len(shares) > len(ACTORS):
        raise InputError(f"{name} has {len(shares)} values, but there are two actors. Write it as people,agents.")
    return shares[0], shares[-1]


@dataclasses.dataclass(frozen=True)
class BehaviourOptions(EventOptions):
    willing_share: tuple[float, float] | None = option(
        shares_rule, "the shares of people and of agents who were willing to buy, such as 0.8,0.3"
    )
    smoothing: float = option(
        POSITIVE, "the pseudo-count that is added to every transition between the log's events", 0.5
    )
    label: str | None = option(text, "the column that tells agents from people (default: is_agent or actor_type)")
    out: str | None = option(text, "the JSON file to write the fitted kernels to, for use with --behaviour")
    overwrite: bool = option(switch, "replace the file of --out if it exists", False)


BEHAVIOUR_OPTIONS = table_of(BehaviourOptions)


@documented(BEHAVIOUR_OPTIONS)
def fit_behaviour(path: StrPath, **flags: Any) -> dict[str, Any]:
    """Estimates from a click log how people and agents go from each event to the next.

    `flags` are those of `phantom fit behaviour`. Returns the content of a file for `--behaviour` as a dictionary,
    and writes that file if `out` is given. Its `"fit"` says what was assumed and which rows were skipped.
    """
    options = from_flags(BehaviourOptions, flags)
    (out,) = output_files(Output("--out", options.out, [".json"]), overwrite=options.overwrite, inputs=[path])
    log = read_events(path, options, with_labels=True, label_column=options.label)
    labels, notes = log.is_agent, list(log.notes)
    if not (has_labels := bool((labels >= 0).any())):
        labels = np.zeros_like(labels)
        notes.append(UNLABELLED)
    elif unlabelled := int((labels < 0).sum()):
        notes.append(f"{unlabelled:,} sessions have no label, and are not used.")

    shares, buyers = options.willing_share or (1.0, 1.0), log.took_buying_step
    is_seen = log.counts(labels >= 0).sum(axis=0) > 0
    kernels, sessions = {}, {}
    for index, actor in enumerate(ACTORS):
        own_sessions = labels == index
        sessions[actor] = n = int(own_sessions.sum())
        if not n:
            kernels[actor] = getattr(DEFAULT_BEHAVIOUR, actor)
            notes.append(f"No session is labelled as {actor}, so that kernel is the default one.")
            continue
        if (bought := buyers[own_sessions].mean()) > shares[index]:
            raise InputError(
                f"--willing_share is {shares[index]:g} for the {actor} kernel, but {bought:.3f} of those sessions took "
                "a step towards buying, which only the willing do. Give a larger share."
            )
        idle_endings = log.counts(own_sessions & ~buyers)[:, END]
        kernel = willing_kernel(log.counts(own_sessions), idle_endings, shares[index], options.smoothing * is_seen)
        kernels[actor] = tuple(map(tuple, kernel.tolist()))
    if not options.willing_share:
        notes.append(
            "Without --willing_share, every visitor is taken as willing to buy. If some were not, the probabilities "
            "of steps towards buying are understated."
        )
    if not is_seen[PURCHASE]:
        notes.append("The log has no purchase_complete, so nobody buys under the fitted kernels. Map that event.")

    fit = {
        "source": Path(path).name,
        "sessions": sessions,
        "willing_share": dict(zip(ACTORS, shares, strict=True)),
        "has_labels": has_labels,
        "smoothing": options.smoothing,
        "skipped": log.skipped,
        "notes": [note for note in notes if "per day" not in note],
    }
    document = {"format": FORMAT, **Behaviour(kernels["person"], kernels["agent"]).to_dict(), "fit": fit}
    if out:
        write_json(out, document)
    return document


def willing_kernel(counts: NDArray, idle_endings: NDArray, willing_share: float, prior: NDArray) -> NDArray:
    """The most likely kernel (events, events) of willing visitors, by expectation-maximisation.

    An unwilling visitor leaves instead of taking a step towards buying. So of the sessions that
    ended at an event without having taken one (`idle_endings`), a part is credited to those steps.
    `prior` (events,) is added to the counts of each row that the log can reach.
    """
    is_reached = (prior > 0) | (np.arange(len(EVENTS)) == START)
    is_reached[END] = False
    smoothed = counts + np.outer(is_reached, prior)
    smoothed[~is_reached, END] = 1.0
    kernel = smoothed / smoothed.sum(axis=1, keepdims=True)
    for _ in range(_MOST_ROUNDS):
        turned_away = (1 - willing_share) * kernel[:, BUYING]
        credited = idle_endings[:, None] * turned_away / (kernel[:, END:] + turned_away.sum(axis=1, keepdims=True))
        completed = smoothed.copy()
        completed[:, BUYING] += credited
        completed[:, END] -= credited.sum(axis=1)
        kernel, before = completed / completed.sum(axis=1, keepdims=True), kernel
        if np.abs(kernel - before).max() < _TOLERANCE:
            break
    return kernel


def describe(document: Mapping[str, Any]) -> str:
    fit = document["fit"]
    sessions, shares = fit["sessions"], fit["willing_share"]
    return "\n".join(
        [
            f"Fitted kernels from {sessions['person']:,} people's and {sessions['agent']:,} agents' sessions.",
            f"Assumed that {shares['person']:.0%} of people and {shares['agent']:.0%} of agents were willing to buy.",
            *fit["notes"],
            *skipped_lines(fit["skipped"]),
        ]
    )
