"""Draws the varied population: dynamic markets, some of which are unusual in one or more ways.

A shop may, for example, have few products, very noisy sales or outages. docs/dynamic.md explains the choices.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.demand import MOST_TRAFFIC
from phantom_market.common.rules import SHARE, Number, Range, Rule
from phantom_market.market.populations.classic import Ranges
from phantom_market.market.populations.dynamic import draw_shop, has, usual_trade, with_dynamic_parts
from phantom_market.market.populations.streams import Draws, Streams, whole_between
from phantom_market.market.populations.wide import WIDE_RANGES, disturbances

_SHARE = Range(SHARE)
# Each departure is drawn on its own, with this chance.
_CHANCES = {
    "small": (0.35, "only a few products"),
    "sales_only": (0.35, "records of its sales only, and no penalty on price changes"),
    "quiet": (0.3, "little noise beyond that of Poisson counts"),
    "wild": (0.12, "wild swings in its sales"),
    "slow": (0.18, "only products that sell slowly"),
    "well_priced": (0.15, "starting prices that are close to the best"),
    "mispriced": (0.15, "starting prices that are far from the best, and wide price bounds"),
    "tight": (0.1, "tight price bounds"),
    "lively": (0.5, "varied traffic and noise even though it follows the normal demand curve"),
    "price_point": (0.12, "a threshold price above which demand drops"),
    "closing": (0.1, "outages, in which almost nobody visits"),
    "myopic": (0.5, "prices that were set as if its competitor would not follow"),
    "competitor_habit": (0.3, "a competitor with a given extra habit, such as promotions (there are six)"),
}


def chance_ranges(chances: Mapping[str, tuple[float, str]]) -> dict[str, tuple[tuple[float, float], Rule, str]]:
    """The ranges that `has` reads, from each departure's chance and what a shop then has."""
    return {
        f"{name}_chance": ((chance, chance), _SHARE, f"probability that a shop has {what}")
        for name, (chance, what) in chances.items()
    }


# Each is the flag `--<name>_range`, beside those of the dynamic population.
VARIED_RANGES: dict[str, tuple[tuple[float, float], Rule, str]] = {
    **chance_ranges(_CHANCES),
    "small_products": (
        (-5, 5),
        Range(Number(-100, 100)),
        "number of products in a small shop; uniform, then raised to at least 1",
    ),
    "quiet_factor": ((0, 0.2), _SHARE, "factor that scales down noise, seasons and drift in a low-noise shop; uniform"),
    "wild_noise": (
        (0.25, 0.8),
        WIDE_RANGES["product_noise"][1],
        "product_noise in a shop with wild swings in its sales; uniform",
    ),
    "slow_units": (
        (0.05, 1),
        WIDE_RANGES["units"][1],
        "typical units that a product sells per step in a slow-selling shop; log-uniform",
    ),
    "slight_mispricing": (
        (0, 0.15),
        WIDE_RANGES["shop_mispricing"][1],
        "standard deviation of log(starting margin / best margin), per shop and product, if well priced",
    ),
    "gross_mispricing": (
        (0.6, 1.1),
        WIDE_RANGES["shop_mispricing"][1],
        "shop-wide standard deviation of log(starting margin / best margin) in a mispriced shop",
    ),
    "wide_room": (
        (1.5, 8),
        WIDE_RANGES["room"][1],
        "ratio between the starting price and each price bound in a mispriced shop; log-uniform",
    ),
    "tight_room": (
        (1.01, 1.5),
        WIDE_RANGES["room"][1],
        "ratio between the starting price and each price bound in a shop with tight bounds; log-uniform",
    ),
    "price_point_drop": ((0.1, 0.6), _SHARE, "share of buyers who are lost at prices above price_point; uniform"),
    "price_point_width": (
        (0.02, 0.25),
        Range(Number(0.01, 10)),
        "width, in log price, of the drop in demand around price_point; log-uniform",
    ),
    "price_point_spread": (
        (0.5, 0.5),
        Range(Number(0, 2)),
        "standard deviation of log(price_point / reference_price), divided by the margin",
    ),
    "outage_rate": ((0.005, 0.03), _SHARE, "probability per step that an outage starts; uniform"),
    "outage_length": ((2, 25), Range(Number(1)), "mean length of an outage, in steps; log-uniform"),
    "competitor_stickiness": (
        (0.3, 0.9),
        Range(Number(0, 0.99)),
        "probability per step that the competitor leaves a price unchanged; uniform",
    ),
    "competitor_reluctance": (
        (0.2, 0.9),
        _SHARE,
        "share of its speed that the competitor loses when it raises a price; uniform",
    ),
    "competitor_promotions": (
        (0, 0.25),
        _SHARE,
        "probability per step that the competitor runs a one-step promotion; uniform",
    ),
    "competitor_start": (
        (-0.2, 0.2),
        Range(Number(-1, 1)),
        "how far above its long-run log price the competitor starts; uniform",
    ),
    "competitor_readings": (
        (0.3, 1),
        _SHARE,
        "probability per step of recording the competitor's price, in shops that miss some; uniform",
    ),
}
_NOISE = ("product_noise", "traffic_noise", "popularity_drift", "season", "valuation_drift", "valuation_jumps")


def draw_varied(
    streams: Streams, n: int, n_products: int, classic: Ranges, ranges: Mapping[str, Any], pins: Mapping[str, Any]
) -> dict[str, Any]:
    """The drawn fields, each (n, 1) or (n, P). A departure takes the place of a range, but never of a pin."""
    return varied_shops(Draws(streams, 0, n, n_products, ranges, pins), classic)


def varied_shops(usual: Draws, classic: Ranges) -> dict[str, Any]:
    ranges, pins = with_departures(usual, _departures(usual)), {"popularity": _popularity(usual), **usual.pins}
    draws = dataclasses.replace(usual, ranges=ranges, pins=pins)
    shop = _enlivened(draws, draw_shop(draws, classic, has(draws, "myopic")))
    trade = usual_trade(draws, shop)
    return {
        **with_dynamic_parts(draws, shop),
        **_competitor_habits(draws, shop),
        "records": np.where(has(draws, "sales_only"), "sales", shop["records"]),
        "price_point": trade.price * draws.spread("price_point_spread") ** trade.margin,
        "price_point_drop": has(draws, "price_point") * draws.ranged("price_point_drop"),
        "price_point_width": draws.ranged("price_point_width", log=True),
        "outage_chance": has(draws, "closing") * draws.ranged("outage_rate"),
        "outage_length": draws.ranged("outage_length", log=True),
    }


def _departures(draws: Draws) -> dict[str, dict[str, Any]]:
    """The ranges that each one changes."""
    given, quiet = draws.ranges, draws.ranged("quiet_factor")
    return {
        "sales_only": {"eta_ux": (0, 0)},
        "quiet": {name: [quiet * end for end in given[name]] for name in (*_NOISE, "spiky_chance")},
        "wild": {"product_noise": given["wild_noise"]},
        "slow": {"units": given["slow_units"]},
        "tight": {"room": given["tight_room"]},
        "mispriced": {"shop_mispricing": given["gross_mispricing"], "room": given["wide_room"]},
        "well_priced": {
            **dict.fromkeys(("shop_mispricing", "product_mispricing"), given["slight_mispricing"]),
            "cost_plus_chance": (0, 0),
        },
    }


def with_departures(draws: Draws, departures: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The ranges, some with ends of the shape (n, 1). Where two departures set one, the later wins."""
    ranges: dict[str, Any] = dict(draws.ranges)
    for departure, changes in departures.items():
        for name, ends in changes.items():
            ranges[name] = [np.where(has(draws, departure), *pair) for pair in zip(ends, ranges[name], strict=True)]
    return ranges


def _popularity(draws: Draws) -> NDArray:
    """(n, P), with 0 for the products that a shop does not sell."""
    few = whole_between(draws.ranges["small_products"], draws.uniform("small_products")).clip(1)
    return (np.arange(draws.n_products) < np.where(has(draws, "small"), few, np.inf)) * draws.spread(
        "popularity_spread"
    )


def _enlivened(draws: Draws, shop: Mapping[str, Any]) -> dict[str, Any]:
    """The wide population's normal shops all have 100 visits, no noise and one `eta_ux`, which gives them away."""
    units = usual_trade(draws, shop).units
    wanted = draws.ranged("units", log=True) * (units > 0).sum(axis=1, keepdims=True)
    traffic = np.minimum(shop["traffic"] * wanted / (units.sum(axis=1, keepdims=True) + 1e-9), MOST_TRAFFIC)
    is_lively = has(draws, "lively") & (shop["demand"] == "normal")
    changes = {"traffic": traffic, **disturbances(draws)}
    return {**shop, **{name: np.where(is_lively, column, shop[name]) for name, column in changes.items()}}


def _competitor_habits(draws: Draws, shop: Mapping[str, Any]) -> dict[str, NDArray]:
    def has_habit(name: str) -> NDArray:
        return draws.uniform(f"has {name}") < draws.ranged("competitor_habit_chance")

    habits = "competitor_start", "competitor_stickiness", "competitor_reluctance", "competitor_promotions"
    readings = np.where(has_habit("competitor_readings"), draws.ranged("competitor_readings"), 1.0)
    return {
        **{name: has_habit(name) * draws.ranged(name) for name in habits},
        "competitor_seen": shop["competitor_seen"] * readings,
        "competitor_speed": np.where(has_habit("prompt competitor"), 1.0, shop["competitor_speed"]),
    }
