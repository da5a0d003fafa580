"""These parts set the prices that the shop starts from, and which data it records."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.arrays import Array, namespace
from phantom_market.common.errors import InputError
from phantom_market.common.rules import NOT_NEGATIVE, Number, choice
from phantom_market.market import noise
from phantom_market.market.parts.base import BuiltIn, Field, Market
from phantom_market.shop.knowledge import Traffic

RECORDS = ("sales", "visits", "clicks")


class StartPrice(BuiltIn):
    fields: ClassVar = {
        "start_price": Field(
            0.0,
            NOT_NEGATIVE,
            "price at the start of an episode; 0 draws a random one between price_low and price_high",
            True,
        )
    }

    def check(self, fields: Mapping[str, NDArray]) -> None:
        start, low, high = (fields[name] for name in ("start_price", "price_low", "price_high"))
        if (outside := (start > 0) & ((start < low * (1 - 1e-6)) | (start > high * (1 + 1e-6)))).any():
            raise InputError(
                f"start_price is {start[outside][0]:g}, but it must lie within the bounds ({low[outside][0]:g} to "
                f"{high[outside][0]:g}). Change it, or price_low and price_high."
            )

    def first_prices(self, market: Market, prices: Array) -> Array:
        return namespace(prices).where(market.start_price > 0, market.start_price, prices)


class Recording(BuiltIn):
    fields: ClassVar = {
        "records": Field(
            "clicks",
            choice(*RECORDS),
            "what the shop records: sales only, visits as well, or visits and clicks as well",
        ),
        "missing": Field(0.0, Number(0, 0.99), "probability that a product's record of a step is lost"),
    }

    def recorded(self, market: Market, state: Any, traffic: Traffic, key: Array) -> Traffic:
        xp, is_kept = namespace(traffic.units), noise.uniform(key, len(traffic.units)) >= market.missing
        needs = "visits", "clicks", "sales", "clicks"  # For each column of `Traffic`.
        return Traffic(
            *(
                xp.where(is_kept & (market.records >= RECORDS.index(level)), column, np.nan)
                for column, level in zip(traffic, needs, strict=True)
            )
        )
