"""`Dynamic` is the base class of the four parts in which today's price affects later steps.

They are limited stock, the competitor, the remembered price and the watchers.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.market.parts.base import BuiltIn


class Dynamic(BuiltIn):
    depends_on_prices: ClassVar[bool] = True
    is_exogenous: ClassVar[bool] = False
    default_observation: ClassVar[int] = 3

    def check(self, fields: Mapping[str, NDArray]) -> None:
        """Without `traffic`, every field must be at its default."""
        for name, field in self.fields.items():
            default = fields.get(field.follows, fields["valuation"]) if field.follows else field.default
            # Transposed, so that a column of markets lines up with one of products.
            values, is_uncounted = fields[name].T, fields.get("traffic", 0) == 0
            if (changed := values[~np.isclose(fields[name], default, atol=0).T & is_uncounted]).size:
                raise InputError(
                    f"{name} is {changed[0]:g}, but that needs visits and sales to be counted, and without traffic "
                    "there are always n_sessions visits. Set traffic too, as in --traffic 100."
                )
