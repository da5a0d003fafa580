"""A shop's own rhythm of price tests.

A policy is deterministic, so two rival shops that start the same one would move their prices in step. Each would then
take demand for less elastic than it is, because its buyers find the same move next door, and both would drift up
towards the monopoly price (Hansen, Misra and Pai, 2021). So a shop's seed shifts the waves by which its policy times
tests, and adds random nudges, from which the policy learns what a move of its own does. From observation
version 4 on, the waves themselves are random, and the nudges are smaller.
"""

from __future__ import annotations

import secrets
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.rules import SEED

# The period of every wave, in the observation and in the rules of thumb, divides this many steps.
_FULL_CYCLE = 120
# A margin counts as one between these.
_MARGINS = 0.1, 0.5
# Few sales cannot show what a nudge does, so it is halved at this many units a step.
_FEW_UNITS = 3.0
# How fast nudges shrink as visitors mind price changes more. The tuned dither of `climb` shrinks about as fast.
_PER_ETA_UX = 4.0


class Nudge(NamedTuple):
    """size: in log price, as a share of the margin. At the best price, one nudge costs half its square in profit.

    steps: for which it keeps its direction, since a policy discounts the response to a move that does not last.
    """

    size: float
    steps: int


_BESIDE_FIXED_WAVES, _BESIDE_RANDOM_WAVES = Nudge(0.12, 2), Nudge(0.08, 1)


def random_seed() -> int:
    return secrets.randbelow(int(SEED.high))


class Rhythm(NamedTuple):
    seed: int

    @property
    def offset(self) -> int:
        """How many steps the shop's waves are ahead of the simulator's."""
        return int(np.random.default_rng(self.seed).integers(_FULL_CYCLE))

    def nudges(self, step: int, margin: NDArray, units: NDArray, eta_ux: NDArray, has_random_waves: bool) -> NDArray:
        """(..., P), in log price. All products go one way, so that the shop also learns what its level of prices does.

        They are never taken back: the policy sees the prices that were charged, and moves on from those.
        """
        nudge = _BESIDE_RANDOM_WAVES if has_random_waves else _BESIDE_FIXED_WAVES
        is_up = np.random.default_rng([self.seed, 1, (step + self.offset) // nudge.steps]).random() < 0.5
        size = nudge.size * margin.clip(*_MARGINS) * units / (units + _FEW_UNITS)
        size = size * np.exp(-_PER_ETA_UX * eta_ux[..., None])
        return size if is_up else -size
