"""Offers the rules `climb` and `pace` as baselines.

The rules themselves are in `policies/climbing.py` and `policies/pacing.py`, which do not need JAX.
"""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from phantom_market.common.arrays import Array
from phantom_market.lab.policies.base import Policy, View
from phantom_market.shop.actions import action_towards
from phantom_market.shop.policies.climbing import Climbing
from phantom_market.shop.policies.pacing import Pacing
from phantom_market.shop.settings import Settings


class Climb(Climbing, Policy):  # type: ignore[misc]  # Flax makes it frozen.
    needs_clicks: ClassVar[bool] = False
    observation_version: ClassVar[int | None] = 2

    def start(self, settings: Settings, view: View) -> Array:
        return np.int32(0)

    def act(self, settings: Settings, memory: Array, view: View, key: Array) -> tuple[Array, Array]:
        return action_towards(settings, self.factors(view.obs, memory), view.obs), memory + 1


class Pace(Pacing, Climb):  # type: ignore[misc]  # Flax makes it frozen.
    observation_version: ClassVar[int | None] = 3
