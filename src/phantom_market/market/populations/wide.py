"""Draws the wide population, whose shops differ in size, demand and noise as real shops do.

docs/wide.md explains the choices.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.demand import LEAST_APPEAL
from phantom_market.common.errors import InputError
from phantom_market.common.rules import NOT_NEGATIVE, POSITIVE, SHARE, Number, Range, Rule
from phantom_market.market.parts.bookkeeping import RECORDS
from phantom_market.market.parts.core import FIELDS
from phantom_market.market.parts.elastic import elastic_share
from phantom_market.market.populations.classic import Ranges, draw_classic
from phantom_market.market.populations.streams import Draws, Streams, between

_SD = Range(Number(0, 2))
# Each is the flag `--<name>_range`. Agents are drawn by the classic population's ranges.
WIDE_RANGES: dict[str, tuple[tuple[float, float], Rule, str]] = {
    "reference_price": ((5, 100), Range(POSITIVE), "the shop's typical price; log-uniform"),
    "price_spread": ((0, 0.7), _SD, "standard deviation of log reference_price across products; uniform"),
    "popularity_spread": ((0, 1.2), _SD, "standard deviation of log popularity across products; uniform"),
    "elasticity": ((1, 6), Range(Number(1, 100)), "absolute value of the shop's typical elasticity; log-uniform"),
    "elasticity_spread": ((0, 0.35), _SD, "standard deviation of log absolute elasticity across products; uniform"),
    "curvature": (
        (-1, 0.7),
        Range(Number(-1, 0.999)),
        "demand curvature; uniform below 0 in half of the shops, otherwise above 0 up to 1/|elasticity|",
    ),
    "willing_share": (
        (0.03, 0.7),
        Range(Number(0, 1, above=True)),
        "probability that a person would buy at reference_price; log-uniform",
    ),
    "substitution": (
        (0, 0.7),
        Range(Number(0, 0.9)),
        "substitution between products, in half of the shops; uniform, up to 1 - 1/|elasticity|",
    ),
    "shop_mispricing": (
        (0.45, 0.45),
        _SD,
        "standard deviation of the shop-wide part of log(starting margin / best margin)",
    ),
    "product_mispricing": (
        (0.3, 0.3),
        _SD,
        "standard deviation of each product's own part of log(starting margin / best margin)",
    ),
    "room": ((1.15, 3), Range(Number(1.01, 100)), "ratio between the starting price and each price bound; log-uniform"),
    "units": ((2, 1000), Range(Number(0.01, 1e6)), "typical units that a product sells per step; log-uniform"),
    "product_noise": ((0, 0.3), _SD, "standard deviation of each product's shocks to log visits; uniform"),
    "traffic_noise": ((0, 0.25), _SD, "standard deviation of shop-wide shocks to log visits; uniform"),
    "popularity_drift": (
        (0, 0.03),
        Range(Number(0, 0.5)),
        "standard deviation of each step's change in log popularity; uniform",
    ),
    "season": ((0, 0.3), _SD, "amplitude of the seasonal wave in log visits, in half of the shops; uniform"),
    "valuation_drift": (
        (0, 0.015),
        Range(Number(0, 0.2)),
        "standard deviation of each step's change in log valuation, in half of the shops; uniform",
    ),
    "eta_ux": ((0, 0.5), Range(NOT_NEGATIVE), "weight of the penalty on price changes, in half of the shops; uniform"),
    "agent_stealth": ((0, 1), Range(SHARE), "share of agents that browse as people do, in half of the shops; uniform"),
    **{
        name: ((0.02, 0.02), Range(Number(0, 0.99)), f"{name}, a probability per step, in 30% of the shops; uniform")
        for name in ("valuation_jumps", "cost_jumps", "agent_waves", "missing")
    },
}
# What the wide population changes of the environment's defaults: no episode ends early, and training sees history.
WIDE_SETTINGS = {"margin_floor": -1.0, "train_history": 70}
_SOMETIMES = {
    **dict.fromkeys(("product_noise", "traffic_noise", "popularity_drift"), 1.0),
    **dict.fromkeys(("season", "valuation_drift", "eta_ux", "agent_stealth"), 0.5),
    **dict.fromkeys(("valuation_jumps", "cost_jumps", "agent_waves", "missing"), 0.3),
}
_NORMAL_SHARE, _LEAST_PROFIT, _MOST_ATTEMPTS = 0.2, 0.25, 40
# About the share of willing people who buy, under the default kernels.
BUY = 0.15


def draw_wide(
    streams: Streams,
    n: int,
    n_products: int,
    classic: Ranges,
    ranges: Mapping[str, Any],
    pins: Mapping[str, Any],
    added_elasticity: Any = 0.0,
    start_margin: Any = 0.0,
) -> dict[str, Any]:
    """The drawn fields, each (n, 1) or (n, P). A pin is set before the draws that depend on it.

    added_elasticity: (n, 1), what other parts add to its size, which the costs allow for.
    start_margin: (n, 1), where above 0, the one margin at which all of a shop's prices start.
    """
    first, base = Draws(streams, 0, n, n_products, ranges, pins), draw_classic(streams, n, n_products, classic, {})
    agents = {name: first.pinned(name, base[name]) for name in ("alpha", "robust_radius", "agent_quotes")}
    is_normal = first.pinned("demand", np.where(first.uniform("kind") < _NORMAL_SHARE, "normal", "elastic")) == "normal"
    fields: dict[str, Any] = {}
    waiting = np.ones((n, 1), bool)
    for attempt in range(_MOST_ATTEMPTS):
        draws = dataclasses.replace(first, attempt=attempt)
        elastic, is_viable = _elastic_shop(draws, agents, added_elasticity, start_margin)
        normal = _normal_shop(draws, classic)
        shop = {name: np.where(is_normal, normal.get(name, value), value) for name, value in elastic.items()} | {
            "valuation_cv": normal["valuation_cv"]
        }
        fields = {name: np.where(waiting, value, fields.get(name, value)) for name, value in shop.items()}
        is_ordered = ((shop["price_low"] < shop["price_high"]) & (shop["unit_cost"] < 0.999 * shop["price_high"])).all(
            axis=1, keepdims=True
        )
        if not (waiting := waiting & ~(is_ordered & (is_normal | is_viable))).any():
            records = np.array(RECORDS)[(len(RECORDS) * first.uniform("records")).astype(int)]
            return fields | agents | {"demand": np.where(is_normal, "normal", "elastic"), "records": records}
    raise InputError(
        f"In {_MOST_ATTEMPTS} draws, no wide market had price bounds that allow for its costs and a profitable "
        "price. "
        + (f"Pin fewer of {', '.join(pins)}, or pin its prices and costs together." if pins else "Narrow the ranges.")
    )


def people_share(fields: Mapping[str, NDArray]) -> NDArray:
    """About the share of visits that the adversary leaves to people, for sizing traffic and stock."""
    return np.maximum(1 - fields["alpha"] - fields["robust_radius"], 0.1)


def disturbances(draws: Draws) -> dict[str, NDArray]:
    """The noise, drift and other fields that only some shops have, each (n, 1)."""
    return {name: draws.ranged(name) * (draws.uniform(f"has {name}") < chance) for name, chance in _SOMETIMES.items()}


def _elastic_shop(
    draws: Draws, agents: Mapping[str, NDArray], added_elasticity: Any, start_margin: Any
) -> tuple[dict[str, Any], NDArray]:
    """Its fields, and whether the bounds allow a good part of the profit at the reference price."""
    pinned, n_products = draws.pinned, draws.n_products
    counts = np.minimum([1, 2, max(1, n_products // 2), n_products], n_products)
    visited = np.arange(n_products) < counts[np.searchsorted([0.15, 0.25, 0.4], draws.uniform("visited"))]
    popularity = pinned("popularity", visited * draws.spread("popularity_spread")) * np.ones((draws.n, n_products))
    popularity, n_visited = (
        popularity / popularity.sum(axis=1, keepdims=True),
        (popularity > 0).sum(axis=1, keepdims=True),
    )

    reference = pinned("reference_price", draws.ranged("reference_price", log=True) * draws.spread("price_spread"))
    typical = draws.ranged("elasticity", log=True)
    size = -pinned("elasticity", -np.maximum(typical * draws.spread("elasticity_spread"), 1.0)) * np.ones_like(
        popularity
    )
    typical = np.sum(popularity * size, axis=1, keepdims=True) if "elasticity" in draws.pins else typical
    least, most = draws.ranges["curvature"]
    convex = np.minimum(most, 1 / size).clip(least, None)
    ends = (least, min(most, max(least, 0.0))), (np.minimum(max(least, 0.0), convex), convex)
    curvature = pinned(
        "curvature",
        np.where(draws.uniform("convex") < 0.5, *(between(pair, draws.uniform("curvature")) for pair in ends)),
    )
    share = pinned("willing_share", draws.ranged("willing_share", log=True))
    least, most = draws.ranges["substitution"]
    most = np.minimum(most, 1 - 1 / typical).clip(0, None)
    has_substitutes = (draws.uniform("substitutes") < 0.5) & (n_visited > 1)
    sigma = pinned(
        "substitution", has_substitutes * between((np.minimum(least, most), most), draws.uniform("substitution"))
    )

    # This cost makes the reference price the best one.
    felt = size + added_elasticity
    shop_margin = np.sum(popularity * reference / felt, axis=1, keepdims=True) / (1 - sigma)
    cost = np.maximum(reference - reference / felt - sigma * shop_margin, 0.0) * (draws.uniform("free") > 0.05)
    cost = pinned("unit_cost", cost)
    mispricing = draws.spread("shop_mispricing", each=False) * draws.spread("product_mispricing")
    start = cost + np.maximum(reference - cost, 0.02 * reference) * mispricing
    start = np.where((start_margin > 0) & (cost > 0), cost / (1 - start_margin), start)
    start = np.where(
        pinned("start_price", 0.0) > 0,
        pinned("start_price", 0.0),
        np.clip(start, pinned("price_low", 0.0), pinned("price_high", np.inf)),
    )
    low = pinned("price_low", start / between(draws.ranges["room"], draws.uniform("room below"), log=True))
    high = pinned("price_high", start * between(draws.ranges["room"], draws.uniform("room above"), log=True))

    def profit(prices: NDArray) -> NDArray:
        buyers = popularity * elastic_share(prices / reference, share, -size, curvature)
        appeal = buyers.sum(axis=1, keepdims=True) / np.sum(popularity * share, axis=1, keepdims=True)
        return np.sum((prices - cost) * buyers, axis=1, keepdims=True) * np.maximum(appeal, LEAST_APPEAL) ** -sigma

    buying = BUY * people_share(agents) * np.sum(popularity * share, axis=1, keepdims=True)
    fields = {
        "popularity": popularity,
        "reference_price": reference,
        "valuation": reference,
        "elasticity": -size,
        "curvature": curvature,
        "willing_share": share,
        "substitution": sigma,
        "unit_cost": cost,
        "start_price": start,
        "price_low": low,
        "price_high": high,
        "traffic": np.minimum(draws.ranged("units", log=True) * n_visited / buying, 1e7),
        **disturbances(draws),
    }
    best = profit(np.clip(reference, low, high))
    return fields, (best > 0) & (best >= _LEAST_PROFIT * profit(reference))


def _normal_shop(draws: Draws, ranges: Ranges) -> dict[str, Any]:
    """Normal demand, 100 visits and a uniform start. A quarter are classic, and the rest nearly so."""

    def log_uniform(name: str, low: float, high: float, each: bool = False) -> NDArray:
        return between((low, high), draws.uniform(f"normal {name}", each), log=True)

    def uniform(name: str, low: float, high: float, each: bool = False) -> NDArray:
        return between((low, high), draws.uniform(f"normal {name}", each))

    low = log_uniform("low", *ranges.price_low)
    high = low * log_uniform("ratio", *ranges.price_ratio)
    classic = {
        "price_low": low,
        "price_high": high,
        "unit_cost": low,
        "valuation": low
        * (high / low) ** uniform("place", *ranges.valuation_position)
        * log_uniform("spread", *ranges.valuation_spread, True),
        "valuation_cv": uniform("cv", *ranges.valuation_cv),
        "popularity": np.full((1, draws.n_products), 1 / draws.n_products),
    }
    unlike = classic | {"valuation": low * (high / low) ** uniform("places", 0.2, 0.95, True)}

    valuation = log_uniform("valuation", 10, 100, True)
    cost = valuation * uniform("cost", 0.25, 0.75, True)
    centre, room = (cost + valuation) / 2 * log_uniform("centre", 0.8, 1.4, True), uniform("room", 1.3, 1.6)
    tight = {"valuation": valuation, "valuation_cv": uniform("cvs", 0.15, 0.6, True), "unit_cost": cost}
    tight |= {"price_low": centre / room, "price_high": centre * room, "popularity": draws.spread("popularity_spread")}

    cost = valuation * uniform("dear", 0.9, 1.5)
    few = classic | {"valuation": valuation, "valuation_cv": uniform("wide cv", 0.4, 1), "unit_cost": cost}
    few |= {"price_low": 1.05 * cost, "price_high": cost * uniform("top", 2, 3)}

    kind, blank = (4 * draws.uniform("normal kind")).astype(int), np.zeros((draws.n, draws.n_products))
    fields = {
        name: draws.pinned(name, np.choose(kind, [blank + shop[name] for shop in (classic, unlike, tight, few)]))
        for name in classic
    }
    still = dict.fromkeys((*_SOMETIMES, "substitution", "start_price"), 0.0)
    return (
        fields | still | {"reference_price": fields["valuation"], "traffic": 100.0, "eta_ux": FIELDS["eta_ux"].default}
    )
