"""Hunts for the changes that make a policy fail, finds which of them are to blame, and confirms them.

One episode is mostly luck, so each stage plays fresh ones: a search by single episodes, then more of each find with and
without each of its changes, and last a test of what is left.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from phantom_market.common.errors import InputError
from phantom_market.lab.stress.changes import Candidate, Space
from phantom_market.lab.stress.trials import Trials
from phantom_market.results.stats import Summary, summarise

# A smaller loss is no failure.
LEAST_LOSS = 0.05
_MOST_CHANGES, _GENERATIONS = 3, 3
# The search would otherwise run to absurd markets. So it counts no loss beyond the first of these, and takes the second
# off for each whole change.
_ENOUGH_LOSS, _COST_OF_A_CHANGE = 0.4, 0.1
_LEAST_CHANGE, _NUDGE = 0.15, 0.15
# The finds that go on to the later stages: so many of each kind, and so many in all.
_OF_A_KIND, _FINDS = 3, 60
_BLAMING_EPISODES, _CONFIRMING_EPISODES = 4, 16
# A change is to blame if taking it back removes this share of the loss.
_BLAME = 0.3
# A kind of failure is also tried in so many other markets, at these shares of its changes.
_OTHER_MARKETS, _DOSES = 32, (0.0, 0.4, 0.6, 0.8, 1.0)

Kind = tuple[tuple[str, bool], ...]


class Find(NamedTuple):
    """rule: the index of the one that the policy loses to. loss: over fresh episodes."""

    candidate: Candidate
    rule: int
    loss: Summary


class Dose(NamedTuple):
    """The same changes in many markets. loss: against each market's best rule, or None if none could be scored."""

    candidates: list[Candidate]
    loss: Summary | None


def search(trials: Trials, budget: int, rng: np.random.Generator) -> list[Candidate]:
    """The most promising of about `budget` candidates. Half of them try one field each, and the rest are bred."""
    space, merits = trials.space, dict[Candidate, float]()

    def judge(candidates: Sequence[Candidate]) -> None:
        """A change earns only the loss that it adds, so that a few hard markets do not take every place."""
        unchanged = sorted({Candidate(candidate.base) for candidate in candidates})
        losses = dict(
            zip([*unchanged, *candidates], trials.play([*unchanged, *candidates]).losses()[:, 0], strict=True)
        )
        for candidate, loss in losses.items():
            added = np.fmin(loss, loss - losses[Candidate(candidate.base)]) if candidate.changes else loss
            if not np.isnan(loss):
                size = sum(abs(change) for _, change in candidate.changes)
                merits[candidate] = min(added, _ENOUGH_LOSS) - _COST_OF_A_CHANGE * size

    ways = [(name, way) for name in space.fields for way in (-1, 1) if _can_move(space, name, way)]
    singles = [
        _some_market(space, rng).changed(name, way * _some_size(rng))
        for name, way in itertools.islice(itertools.cycle(ways), budget // 2)
    ]
    judge(singles)
    if not any(candidate.changes for candidate in merits):
        raise InputError(
            "Every market that the search made had to be left out, because it was invalid or nobody bought at a profit "
            "in it. Name other --fields, or start from other --markets. Many fields also need --traffic."
        )
    for _ in range(_GENERATIONS):
        parents = _best(merits, 1, _FINDS)
        judge(
            [
                _child(parents[index], space, ways, rng)
                for index in rng.integers(len(parents), size=max(1, budget // 2 // _GENERATIONS))
            ]
        )
    return _best(merits, _OF_A_KIND, _FINDS)


def _can_move(space: Space, name: str, way: int) -> bool:
    return any(np.any(space.value(base, name, way) != space.value(base, name, 0)) for base in range(len(space)))


def _some_market(space: Space, rng: np.random.Generator) -> Candidate:
    return Candidate(int(rng.integers(len(space))))


def _some_size(rng: np.random.Generator) -> float:
    return rng.uniform(_LEAST_CHANGE, 1)


def _child(parent: Candidate, space: Space, ways: Sequence[tuple[str, int]], rng: np.random.Generator) -> Candidate:
    """The same changes in another market, one of them nudged, or one more."""
    move = rng.integers(3)
    if move == 0 and parent.changes:
        return _some_market(space, rng)._replace(changes=parent.changes)
    if (move == 1 and parent.changes) or len(parent.changes) == _MOST_CHANGES:
        name, change = parent.changes[rng.integers(len(parent.changes))]
        return parent.changed(name, np.sign(change) * np.clip(abs(change) + _NUDGE * rng.normal(), _LEAST_CHANGE, 1))
    name, way = ways[int(rng.integers(len(ways)))]
    return parent.changed(name, way * _some_size(rng))


def _best(merits: Mapping[Candidate, float], of_a_kind: int, most: int) -> list[Candidate]:
    """So that one failure cannot crowd out the others, each field's way counts for only so many."""
    best, counts = [], dict[object, int]()
    for candidate in sorted(merits, key=merits.__getitem__, reverse=True):
        ways = candidate.kind or (None,)
        if all(counts.get(way, 0) < of_a_kind for way in ways):
            best.append(candidate)
            counts |= {way: counts.get(way, 0) + 1 for way in ways}
    return best[:most]


def blamed(trials: Trials, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Those that fail again, each with only the changes that are to blame. One may need none at all."""
    variants = [[one, *(one.changed(name, 0) for name, _ in one.changes)] for one in candidates]
    losses = iter(trials.play([one for group in variants for one in group], _BLAMING_EPISODES).losses().mean(axis=1))
    found = []
    for candidate in candidates:
        loss, *without = itertools.islice(losses, 1 + len(candidate.changes))
        if loss > LEAST_LOSS:
            changes = zip(candidate.changes, without, strict=True)
            found.append(
                candidate._replace(changes=tuple(pair for pair, left in changes if not left > (1 - _BLAME) * loss))
            )
    return list(dict.fromkeys(found))


def confirmed(trials: Trials, candidates: Sequence[Candidate]) -> list[Find]:
    """Those whose loss is surely a failure, worst first. Other episodes choose the rule than measure the loss."""
    if not candidates:
        return []
    rules = trials.play(candidates, _BLAMING_EPISODES).best_rule
    losses = trials.play(candidates, _CONFIRMING_EPISODES).losses(rules)
    finds = [
        Find(one, int(rule), summarise(own))
        for one, rule, own in zip(candidates, rules, losses, strict=True)
        if np.isfinite(own).all()
    ]
    return sorted((find for find in finds if find.loss["ci95"][0] > LEAST_LOSS), key=lambda find: -find.loss["mean"])


def by_kind(finds: Sequence[Find]) -> list[list[Find]]:
    """Where some of a find's changes make a failure by themselves, it is one more case of that simpler kind."""
    kinds: dict[Kind, list[Find]] = {}
    for find in sorted(finds, key=lambda find: len(find.candidate.changes)):
        own = find.candidate.kind
        kinds.setdefault(next((kind for kind in kinds if kind and set(kind) <= set(own)), own), []).append(find)
    return list(kinds.values())


def doses(trials: Trials, finds: Iterable[Find]) -> list[list[Dose]]:
    """For each find, its changes in growing shares, in the first markets of the population."""
    bases = range(min(len(trials.space), _OTHER_MARKETS))

    def scaled(changes: Iterable[tuple[str, float]], share: float) -> tuple[tuple[str, float], ...]:
        # A word has no steps between.
        return tuple(
            (name, change if trials.space.fields[name].words else share * change) for name, change in changes if share
        )

    grid = [
        [[Candidate(base, scaled(find.candidate.changes, share)) for base in bases] for share in _DOSES]
        for find in finds
    ]
    flat = list(dict.fromkeys(one for shares in grid for markets in shares for one in markets))
    episodes = max(2, _OTHER_MARKETS // len(bases))
    losses = dict(zip(flat, trials.play(flat, episodes).losses().mean(axis=1), strict=True))

    def dose(markets: list[Candidate]) -> Dose:
        scored = [one for one in markets if not np.isnan(losses[one])]
        return Dose(scored, summarise([losses[one] for one in scored]) if scored else None)

    return [list(map(dose, shares)) for shares in grid]
