"""The rule `climb` estimates the gradient of profit from the shop's own history, and moves prices up it.

It also adds a dither, a small regular change in price, so that it keeps learning about demand.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import ClassVar

import numpy as np

from phantom_market.common.arrays import Array, namespace
from phantom_market.shop.layout import LAYOUTS, REGRESSIONS

# The moves that make square waves of four and of six steps.
_SQUARE, _SHOP_SQUARE = np.array([-1, 0, 1, 0], np.float32), np.array([-1, 0, 0, 1, 0, 0], np.float32)


@dataclasses.dataclass(frozen=True)
class Climbing:
    """It reads the regressions of observation version 2. `python -m benchmarks.lab.tune_climb` tunes these constants.

    own, relative, total, pooled: the weight of each kind of regression, for each of `REGRESSIONS`.
    pull, shop_pull: towards the prices at which the fast and the slow evidence was gathered.
    settle: back from the last dither, to the fast and the slow average. drought: the cut while nothing sells.
    """

    observation_version: ClassVar[int | None] = 2

    own: tuple[float, ...] = (-0.0141, 0.0754, 0.0451, 0.082)
    relative: tuple[float, ...] = (-0.0021, 0.0413, -0.0351, 0.0238)
    total: tuple[float, ...] = (0.0303, -0.00737, 0.0658, -0.00651)
    pooled: tuple[float, ...] = (-0.0182, 0.0406, -0.017, 0.0126)
    pull: tuple[float, ...] = (0.0149, 0.0658)
    shop_pull: tuple[float, ...] = (0.0535, -0.0709)
    settle: tuple[float, ...] = (-0.0764, -0.0131)
    drought: float = 0.13
    early_pace: float = 0.475
    margin_power: float = 0.617
    dither: float = -0.00157
    early_dither: float = 0.0459
    shared_dither: float = 3.33
    dither_units: float = -0.0324
    dither_ux: float = 4.36

    def factors(self, obs: Array, step: Array) -> Array:
        """(P,): what to multiply prices by, for NumPy and JAX alike."""
        move, dither = self.move_and_dither(obs, step)
        return namespace(obs).exp(move + dither)

    def readers(self, obs: Array) -> list[Callable[[str], Array]]:
        """For a product's features and for the shop's, by name."""
        layout = LAYOUTS[self.observation_version or 2]
        return [functools.partial(layout.feature, obs, whose) for whose in ("product", "shop")]

    def move_and_dither(self, obs: Array, step: Array) -> tuple[Array, Array]:
        """Each (P,), in log price."""
        xp, (product, shop) = namespace(obs), self.readers(obs)
        kinds = {"own": product, "relative": product, "total": shop, "pooled": shop}
        gradient = sum(
            weighed(getattr(self, kind), read, (f"{kind}_gradient_{name}" for name in REGRESSIONS))
            for kind, read in kinds.items()
        )
        offsets = "evidence_offset_fast", "evidence_offset_slow"
        back = weighed(self.pull, product, offsets) + weighed(self.shop_pull, shop, offsets)
        back += weighed(self.settle, product, ("fast_offset", "slow_offset"))
        # Where the margin is thin, the best price is near, and a move costs more.
        reach = (2 * xp.abs(product("margin")) + 0.05) ** self.margin_power
        move = reach * (1 + self.early_pace * shop("recent")) * gradient - back - self.drought * product("drought") ** 2

        # Square waves: each product's at its own phase, and a slower one for the whole shop.
        phases = step + np.arange(product("margin").shape[-1])
        wave = xp.asarray(_SQUARE)[phases % 4] + self.shared_dither * xp.asarray(_SHOP_SQUARE)[step % 6]
        size = (self.dither + self.early_dither * shop("recent")) * reach
        return move, wave * size * xp.exp(-self.dither_units * product("units") - self.dither_ux * shop("eta_ux"))


def weighed(weights: tuple[float, ...], read: Callable[[str], Array], names: Iterable[str]) -> Array:
    return sum(weight * read(name) for weight, name in zip(weights, names, strict=True))
