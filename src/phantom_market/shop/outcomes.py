"""Tabulates the possible outcomes of a session, so that `market/visits.py` can draw them quickly.

There are four tables, for people and for agents who are willing or unwilling to buy. They are built once for each
behaviour.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.shop.behaviour import END, PURCHASE, START, Behaviour
from phantom_market.shop.sessions import class_kernels, log_ratios, sigmoid, walk_sessions
from phantom_market.shop.settings import Settings

# Paths less likely than this are not followed; together they may hold `_MOST_LOST` of the mass.
_LEAST_MASS, _MOST_LOST = 1e-10, 1e-5
_MOST_OPEN_PATHS = 5_000
_SIMULATED_SESSIONS, _SIMULATED_ROWS = 2**19, 2**13


class OutcomeTables(NamedTuple):
    """Alias tables (Walker's method) for the classes 2 * is_agent + willing, with S slots each.

    An outcome is (1 visit, weight, purchase, agent probability).

    keep: float32 (4 * S,), the chance that a slot gives its own outcome and not its alias.
    outcomes: float32 (4 * S * 2, 4), each slot's own outcome and then its alias.
    means: float32 (4, 4), each class's mean outcome.
    exact: whether the outcomes were enumerated rather than simulated.
    """

    keep: NDArray
    outcomes: NDArray
    means: NDArray
    exact: bool

    @property
    def slots(self) -> int:
        return len(self.keep) // 4

    @property
    def chances(self) -> NDArray:
        """(4, S * 2): the chance of each of a class's `outcomes`."""
        return np.stack([self.keep, 1 - self.keep], axis=-1).reshape(4, -1) / self.slots


def visitor_outcomes(settings: Settings) -> OutcomeTables:
    return outcome_tables(settings.behaviour, settings.max_session_steps, settings.believed_behaviour)


@functools.lru_cache(maxsize=16)
def outcome_tables(behaviour: Behaviour, max_steps: int, believed: Behaviour | None = None) -> OutcomeTables:
    """Visitors move by `behaviour`. The shop weighs and classifies their sessions by what it has `believed`."""
    believed = believed or behaviour
    enumerated = [_enumerate(believed, kernel, max_steps) for kernel in class_kernels(behaviour)]
    classes = [found or _simulate(behaviour, believed, index, max_steps) for index, found in enumerate(enumerated)]
    slots = 1 << max(1, (max(len(mass) for mass, _ in classes) - 1).bit_length())
    keeps, pairs = [], []
    for mass, rows in classes:
        keep, alias = _alias_table(np.pad(mass, (0, slots - len(mass))))
        padded = np.pad(rows, ((0, slots - len(rows)), (0, 0)), mode="edge")
        keeps.append(keep)
        pairs.append(np.stack([padded, padded[alias]], axis=1))
    return OutcomeTables(
        keep=np.concatenate(keeps).astype(np.float32),
        outcomes=np.concatenate(pairs).reshape(-1, 4).astype(np.float32),
        means=np.array([mass @ rows for mass, rows in classes], np.float32),
        exact=all(enumerated),
    )


def _enumerate(believed: Behaviour, kernel: NDArray, max_steps: int) -> tuple[NDArray, NDArray] | None:
    """The chances (n,) and outcomes (n, 4) of one class, or None if there are too many to list."""
    # In fixed point, paths that make the same transitions in another order merge exactly.
    unit = 2**30
    ratios = np.round(log_ratios(believed) * unit).astype(np.int64).tolist()
    weights = [round(weight * unit) for weight in believed.weights]
    moves = [[(target, chance) for target, chance in enumerate(row) if chance] for row in kernel.tolist()]

    paths = {(START, weights[START], False, 0): 1.0}
    finished: defaultdict[tuple[int, bool, int], float] = defaultdict(float)
    for step in range(1, max_steps + 1):
        following: defaultdict[tuple[int, int, bool, int], float] = defaultdict(float)
        for (source, weight, bought, evidence), mass in paths.items():
            for target, chance in moves[source]:
                outcome = (weight + weights[target], bought or target == PURCHASE, evidence + ratios[source][target])
                if target == END or step == max_steps:
                    finished[outcome] += mass * chance
                else:
                    following[(target, *outcome)] += mass * chance
        paths = {path: mass for path, mass in following.items() if mass > _LEAST_MASS}
        if len(paths) > _MOST_OPEN_PATHS:
            return None

    ranked = sorted(finished.items(), key=lambda item: -item[1])
    masses = np.array([mass for _, mass in ranked])
    needed = int(np.searchsorted(masses.cumsum(), 1 - _MOST_LOST)) + 1
    if needed > min(len(masses), _SIMULATED_ROWS):
        return None
    table = np.array([outcome for outcome, _ in ranked[:needed]], float)
    rows = np.stack([np.ones(needed), table[:, 0] / unit, table[:, 1], sigmoid(table[:, 2] / unit)], axis=1)
    return masses[:needed] / masses[:needed].sum(), rows


def _simulate(behaviour: Behaviour, believed: Behaviour, index: int, max_steps: int) -> tuple[NDArray, NDArray]:
    """Equally likely outcomes of one class: a stratified sample from many seeded sessions."""
    is_agent, willing = (np.full(_SIMULATED_SESSIONS, bool(bit)) for bit in divmod(index, 2))
    walked = walk_sessions(behaviour, is_agent, willing, max_steps, np.random.default_rng(index), believed)
    order = np.lexsort((walked.agent_prob, walked.weight, walked.purchase))
    stride = _SIMULATED_SESSIONS // _SIMULATED_ROWS
    rows = np.stack([np.ones(len(order)), walked.weight, walked.purchase, walked.agent_prob], axis=1)
    return np.full(_SIMULATED_ROWS, 1 / _SIMULATED_ROWS), rows[order[stride // 2 :: stride]]


def _alias_table(mass: NDArray) -> tuple[NDArray, NDArray]:
    """Splits a distribution into equally likely slots of at most two outcomes each."""
    keep, alias = mass * len(mass), np.arange(len(mass))
    light, heavy = list(np.flatnonzero(keep < 1)), list(np.flatnonzero(keep >= 1))
    while light and heavy:
        slot, donor = light.pop(), heavy[-1]
        alias[slot] = donor
        keep[donor] -= 1 - keep[slot]
        if keep[donor] < 1:
            light.append(heavy.pop())
    keep[light + heavy] = 1.0
    return keep, alias
