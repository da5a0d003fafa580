"""Defines the ranges of the classic population, and draws markets from them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.common.rules import NOT_NEGATIVE, POSITIVE, SHARE, Number, Range
from phantom_market.market.fields import (
    is_below,
    total_popularity,
)
from phantom_market.market.populations.streams import Streams, between, whole_between


@dataclasses.dataclass(frozen=True)
class Ranges:
    """The (low, high) of each draw. `RANGE_RULES` says what each one is."""

    alpha: tuple[float, float] = (0.0, 0.6)
    robust_radius: tuple[float, float] = (0.0, 0.3)
    price_low: tuple[float, float] = (5.0, 40.0)
    price_ratio: tuple[float, float] = (6.0, 20.0)
    valuation_position: tuple[float, float] = (0.35, 0.75)
    valuation_spread: tuple[float, float] = (0.8, 1.25)
    valuation_cv: tuple[float, float] = (0.1, 0.4)
    agent_quotes: tuple[float, float] = (0, 8)

    def __post_init__(self) -> None:
        for name, (rule, _) in RANGE_RULES.items():
            object.__setattr__(self, name, rule(f"the range of {name}", getattr(self, name)))


RANGE_RULES = {
    "alpha": (Range(SHARE), "agents' share of visits (alpha); uniform"),
    "robust_radius": (Range(SHARE), "how far the adversary may move the agents' share (robust_radius); uniform"),
    "price_low": (Range(POSITIVE), "lowest price allowed (price_low); log-uniform"),
    "price_ratio": (Range(Number(1.001, 1e6)), "ratio of the highest price allowed to the lowest; log-uniform"),
    "valuation_position": (
        Range(Number(0, 2)),
        "position of the mean valuation on a log scale from price_low (0) to price_high (1); uniform",
    ),
    "valuation_spread": (
        Range(POSITIVE),
        "factor by which each product's mean valuation differs from the shop's; log-uniform",
    ),
    "valuation_cv": (
        Range(POSITIVE),
        "coefficient of variation of people's willingness to pay (valuation_cv); uniform",
    ),
    "agent_quotes": (
        Range(dataclasses.replace(NOT_NEGATIVE, whole=True)),
        "number of rival prices that an agent compares (agent_quotes); uniform over whole numbers",
    ),
}


def check_pins(pins: Mapping[str, Any], ranges: Ranges, label: Callable[[str], str] = str) -> None:
    """Refuses checked `pins` that some draw from `ranges` would make invalid."""
    if "popularity" in pins:
        total_popularity(tuple(np.atleast_1d(pins["popularity"])))
    lowest_high = np.multiply(pins.get("price_low", ranges.price_low[0]), ranges.price_ratio[0])
    limits = {"price_low": pins.get("price_low", ranges.price_low[1]), "unit_cost": pins.get("unit_cost", 0.0)}
    for name, limit in limits.items():
        if name == "price_low" and "price_high" not in pins:
            continue
        for value, high in np.broadcast(limit, pins.get("price_high", lowest_high)):
            if is_below(value, high):
                continue
            if name not in pins:
                raise InputError(
                    f"{label('price_high')} is {high:g}, but it must be above price_low, which is drawn up to "
                    f"{value:g}. Pin {label('price_low')} too, narrow its range, or raise {label('price_high')}."
                )
            rule = f"({high:g})" if "price_high" in pins else f"in every market, and that is drawn down to {high:g}"
            raise InputError(
                f"{label(name)} is {value:g}, but it must be below price_high {rule}. "
                f"Lower it, or pin {label('price_high')} above it."
            )


# Released populations took these from one stream, a row for each market. The list is closed: a new
# draw takes a stream of its own from `Streams.of`, and so changes no market that exists.
_FROM_ONE_STREAM = (
    "alpha",
    "robust_radius",
    "price_low",
    "price_ratio",
    "valuation_position",
    "valuation_cv",
    "agent_quotes",
)


def draw_classic(streams: Streams, n: int, n_products: int, ranges: Ranges, pins: Mapping[str, Any]) -> dict[str, Any]:
    """The drawn fields, each (n, 1) or (n, P). A pin is set before the draws that depend on it."""
    block = streams.numbered(0).random((n, len(_FROM_ONE_STREAM)))
    draws = dict(zip(_FROM_ONE_STREAM, block.T[:, :, None], strict=True))
    draws["valuation_spread"] = streams.numbered(1).random((n, n_products), np.float32)

    def drawn(name: str, log: bool = False) -> NDArray:
        return between(getattr(ranges, name), draws[name], log)

    low = np.asarray(pins.get("price_low", drawn("price_low", log=True)))
    high = np.asarray(pins.get("price_high", low * drawn("price_ratio", log=True)))
    return {
        **{name: drawn(name) for name in ("alpha", "robust_radius", "valuation_cv")},
        "price_low": low,
        "price_high": high,
        "valuation": low * (high / low) ** drawn("valuation_position") * drawn("valuation_spread", log=True),
        "agent_quotes": whole_between(ranges.agent_quotes, draws["agent_quotes"]),
    }
