"""Simulates sessions event by event, in NumPy.

It is the reference that the faster method in `market/visits.py` must match.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.arrays import sigmoid
from phantom_market.shop.behaviour import BUYING, END, PURCHASE, START, Behaviour

# Keeps a transition that one actor never makes from giving an infinite log ratio.
_LEAST_CHANCE = 1e-12


class Sessions(NamedTuple):
    """n sessions.

    events: int8 (n, steps + 1), indices into `EVENTS`, from `session_start` and padded with `end`.
    weight, purchase, agent_prob: (n,), each session's outcome.
    """

    events: NDArray
    weight: NDArray
    purchase: NDArray
    agent_prob: NDArray


def class_kernels(behaviour: Behaviour) -> NDArray:
    """(4, events, events): the kernel of each class of visitor, indexed by 2 * is_agent + willing."""
    kernels = np.repeat(np.array([behaviour.person, behaviour.agent]), 2, axis=0)
    unwilling = kernels[::2]
    unwilling[:, :, END] += unwilling[:, :, BUYING].sum(axis=-1)
    unwilling[:, :, BUYING] = 0.0
    return kernels


def log_ratios(behaviour: Behaviour) -> NDArray:
    """(events, events): the evidence for an agent that each transition gives."""
    return np.log(np.maximum(behaviour.agent, _LEAST_CHANCE) / np.maximum(behaviour.person, _LEAST_CHANCE))


def walk_sessions(
    behaviour: Behaviour,
    is_agent: NDArray,
    willing: NDArray,
    max_steps: int,
    rng: np.random.Generator,
    believed: Behaviour | None = None,
) -> Sessions:
    """Walks one session for each entry of `is_agent` and `willing`, both bool (n,).

    Visitors move by `behaviour`. Weights and agent probabilities are the shop's, from what it has `believed`.
    """
    believed = believed or behaviour
    classes = 2 * is_agent.astype(int) + willing
    cumulative = class_kernels(behaviour).cumsum(axis=-1)
    cumulative /= cumulative[..., -1:]
    ratios, weights = log_ratios(believed), np.array(believed.weights)

    events = [np.full(len(classes), START, np.int8)]
    evidence, weight = np.zeros(len(classes)), np.full(len(classes), weights[START])
    for _ in range(max_steps):
        active = np.flatnonzero(events[-1] != END)
        if not active.size:
            break
        source = events[-1][active]
        target = (rng.random((active.size, 1)) >= cumulative[classes[active], source]).sum(axis=-1)
        evidence[active] += ratios[source, target]
        weight[active] += weights[target]
        events.append(np.full(len(classes), END, np.int8))
        events[-1][active] = target
    path = np.stack(events, axis=1)
    return Sessions(path, weight, (path == PURCHASE).any(axis=1), sigmoid(evidence))
