"""Draws the moving population: varied markets, in some of which costs, valuations or both move over time.

Some of its competitors follow a repricing tool's rule. docs/moving.md explains the choices.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.rules import SHARE, Number, Range, Rule
from phantom_market.market.parts.traffic import Seasons
from phantom_market.market.populations.classic import Ranges
from phantom_market.market.populations.dynamic import has, usual_trade
from phantom_market.market.populations.streams import Draws, Streams, between
from phantom_market.market.populations.varied import chance_ranges, varied_shops, with_departures
from phantom_market.market.populations.wide import WIDE_RANGES

_SHARE = Range(SHARE)
_CHANCES = {
    "moving_money": (0.15, "costs and valuations that move together"),
    "moving_cost": (0.1, "costs that move alone"),
    "moving_valuation": (0.25, "valuations that move alone"),
    "seasonal": (0.06, "strong seasons in its visits"),
    "repricer": (0.25, "a competitor, if any, who matches or undercuts its price as a repricing tool does"),
}
# Each is the flag `--<name>_range`, beside those of the varied population.
MOVING_RANGES: dict[str, tuple[tuple[float, float], Rule, str]] = {
    **chance_ranges(_CHANCES),
    "moving_trend": ((-0.003, 0.008), Range(Number(-0.05, 0.05)), "steady change per step in the log; uniform"),
    "moving_walk": ((0.005, 0.05), Range(Number(0, 0.2)), "standard deviation of a random walk's steps; uniform"),
    "moving_shifts": ((0.008, 0.025), _SHARE, "probability per step of a lasting jump; uniform"),
    "moving_shift_size": ((0.1, 0.35), _SHARE, "standard deviation of a jump in the log; uniform"),
    "moving_cycle": ((0.05, 0.35), _SHARE, "amplitude of a wave in the log; uniform"),
    "moving_cycle_length": ((7, 70), Range(Number(2)), "length of a wave or a strong season, in steps; log-uniform"),
    "moving_room": (
        (1.6, 4),
        WIDE_RANGES["room"][1],
        "ratio between the starting price and each price bound, where costs or valuations move; log-uniform",
    ),
    "strong_season": ((0.3, 0.8), WIDE_RANGES["season"][1], "amplitude of a strong season in log visits; uniform"),
}
# For each of the three, the chances that a trend, a walk, shifts or a cycle is its main way of moving.
_WAYS = {"money": (0.4, 0.4, 0.15, 0.05), "cost": (0.3, 0.35, 0.25, 0.1), "valuation": (0.1, 0.1, 0.4, 0.4)}
# The chance of each further way, and the chances that products move apart and that bounds follow the money.
_FURTHER_WAY, _APART, _BOUNDS_FOLLOW = 0.1, 0.2, 0.3
# A thin margin cannot bear costs or valuations that move far alone. They move in full from this margin on.
_FULL_MARGIN = {"cost": 0.6, "valuation": 0.35}
# It follows at once and in full, to within 3%, down to a floor just above cost.
_REPRICER = {
    **dict.fromkeys(("competitor_follow", "competitor_speed"), (1, 1)),
    **dict.fromkeys(("competitor_noise", "competitor_habit_chance"), (0, 0)),
    "competitor_offset": (-0.03, 0),
    "competitor_margin": (0, 0.3),
}


def draw_moving(
    streams: Streams, n: int, n_products: int, classic: Ranges, ranges: Mapping[str, Any], pins: Mapping[str, Any]
) -> dict[str, Any]:
    """The drawn fields, each (n, 1) or (n, P)."""
    draws = Draws(streams, 0, n, n_products, ranges, pins)
    departures = {f"moving_{what}": {"room": ranges["moving_room"]} for what in _WAYS} | {"repricer": _REPRICER}
    shop = varied_shops(dataclasses.replace(draws, ranges=with_departures(draws, departures)), classic)
    margin = usual_trade(draws, shop).margin.mean(axis=1, keepdims=True)
    for what in _WAYS:
        shop |= _movement(draws, what, np.minimum(margin / _FULL_MARGIN[what], 1) if what in _FULL_MARGIN else 1.0)
    is_seasonal = has(draws, "seasonal")
    # Bounds with little room must follow the money, or a cost would soon reach them.
    is_narrow = has(draws, "tight") | (draws.pinned("demand", shop["demand"]) == "normal")
    return shop | {
        "money_bounds": 1.0 * (is_narrow | (draws.uniform("money_bounds") < _BOUNDS_FOLLOW)),
        "season": np.where(is_seasonal, draws.ranged("strong_season"), shop["season"]),
        "season_length": np.where(
            is_seasonal, draws.ranged("moving_cycle_length", log=True), Seasons.fields["season_length"].default
        ),
    }


def _movement(draws: Draws, what: str, scale: Any) -> dict[str, NDArray]:
    """The fields that start with `what`, whose sizes are multiplied by `scale`."""

    def drawn(name: str, log: bool = False) -> NDArray:
        return between(draws.ranges[f"moving_{name}"], draws.uniform(f"{what} {name}"), log)

    main = np.searchsorted(np.cumsum(_WAYS[what]), draws.uniform(f"{what} way"))
    trends, walks, shifts, cycles = (
        has(draws, f"moving_{what}") & ((main == way) | (draws.uniform(f"{what} way {way}") < _FURTHER_WAY))
        for way in range(len(_WAYS[what]))
    )
    fields = {
        "trend": trends * scale * drawn("trend"),
        "walk": walks * scale * drawn("walk"),
        "shift_chance": shifts * drawn("shifts"),
        "shift_size": scale * drawn("shift_size"),
        "cycle": cycles * scale * drawn("cycle"),
        "cycle_length": drawn("cycle_length", log=True),
        "by_product": (draws.uniform(f"{what} apart") < _APART) * draws.uniform(f"{what} by_product"),
    }
    return {f"{what}_{name}": column for name, column in fields.items()}
