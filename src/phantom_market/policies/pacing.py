"""`pace`: `climb`, and with limited stock never a price below the one that would just clear it."""

from __future__ import annotations

import dataclasses
from typing import ClassVar

from phantom_market.core.arrays import Array, namespace, sigmoid
from phantom_market.policies.climbing import Climbing, weighed

_COVERS = (
    "stock_cover_fast",
    "stock_cover_slow",
    "stock_cover_forecast",
    "clearing_move",
    "fast_offset",
    "slow_offset",
)
# The choice between the two moves is rounded over this gap in log price, so that both can be tuned by gradient.
_ROUNDING = 0.01


@dataclasses.dataclass(frozen=True)
class Pacing(Climbing):
    """It reads observation version 3. `python -m benchmarks.tune_climb pace` tunes these constants, and `climb`'s anew.

    clearing: the weights of `_COVERS` in the move towards the clearing price. haste: how that grows as time runs out.
    reserve: added to that move, and added again for each of `stock_urgency`, `stock_level` and `sold_out_often`.
    boldness: added to `climb`'s move where stock is limited, in proportion to it and to the cover.
    limited_dither: the share of the dither that remains while the stock decides.
    """

    observation_version: ClassVar[int | None] = 3

    clearing: tuple[float, ...] = (-0.01, -0.01, -0.04, 0.02, 0.0, 0.0)
    haste: float = 0.5
    reserve: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0)
    boldness: tuple[float, ...] = (0.0, 0.0)
    limited_dither: float = 0.3

    def move_and_dither(self, obs: Array, step: Array) -> tuple[Array, Array]:
        xp, (product, _) = namespace(obs), self.readers(obs)
        climbing, dither = super().move_and_dither(obs, step)
        clearing = (1 + self.haste * product("stock_urgency")) * weighed(self.clearing, product, _COVERS)
        clearing += self.reserve[0] + weighed(
            self.reserve[1:], product, ("stock_urgency", "stock_level", "sold_out_often")
        )
        climbing_on_stock = climbing * (1 + 10 * self.boldness[0]) + self.boldness[1] * product("stock_cover_slow")
        binds = sigmoid((clearing - climbing_on_stock) / _ROUNDING)
        limited = climbing_on_stock + binds * (clearing - climbing_on_stock)
        is_limited = product("stock_limited") > 0
        # Nothing can be learnt or earned from an empty shelf.
        limited = xp.where(product("stock_level") > 0, limited, 0.0)
        return xp.where(is_limited, limited, climbing), dither * (1 - is_limited * binds * (1 - self.limited_dither))
