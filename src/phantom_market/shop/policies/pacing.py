"""The rule `pace` extends `climb` to limited stock.

It avoids pricing below the clearing price, at which the stock would just sell out in the time that is left.
"""

from __future__ import annotations

import dataclasses
from typing import ClassVar

from phantom_market.common.arrays import Array, namespace, sigmoid
from phantom_market.shop.policies.climbing import Climbing, weighed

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
    """It reads observation version 3. `python -m benchmarks.lab.tune_climb pace` tunes these constants.

    It keeps `climb`'s dither, which scores better on the validation markets than the one that the tuner finds.

    clearing: the weights of `_COVERS` in the move towards the clearing price. haste: how that grows as time runs out.
    reserve: added to that move, and added again for each of `stock_urgency`, `stock_level` and `sold_out_often`.
    boldness: added to `climb`'s move where stock is limited, in proportion to it and to the cover.
    limited_dither: the factor on the dither while the stock decides.
    """

    observation_version: ClassVar[int | None] = 3

    own: tuple[float, ...] = (-0.00243, 0.0521, 0.00799, 0.0789)
    relative: tuple[float, ...] = (-0.0099, 0.0251, -0.0347, 0.0443)
    total: tuple[float, ...] = (0.00767, 0.00386, 0.0137, 0.00718)
    pooled: tuple[float, ...] = (-0.0156, 0.0358, -0.0253, 0.0149)
    pull: tuple[float, ...] = (0.00608, 0.037)
    shop_pull: tuple[float, ...] = (0.0517, -0.0635)
    settle: tuple[float, ...] = (-0.0473, -0.00968)
    drought: float = 0.164
    early_pace: float = 1.06
    margin_power: float = 0.386
    clearing: tuple[float, ...] = (0.000838, -0.0578, -0.0265, 0.0242, 0.0662, -0.115)
    haste: float = -0.332
    reserve: tuple[float, ...] = (0.053, -0.0493, -0.0272, 0.0723)
    boldness: tuple[float, ...] = (0.044, -0.0139)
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
