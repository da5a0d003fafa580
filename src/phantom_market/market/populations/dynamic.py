"""Draws the dynamic population, in some of whose markets today's price affects later steps.

Each is a wide market that may also have limited stock, a competitor, a remembered price or watchers. docs/dynamic.md
explains the choices.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.demand import share_above
from phantom_market.common.rules import NOT_NEGATIVE, POSITIVE, SHARE, Number, Range, Rule
from phantom_market.market.populations.classic import Ranges
from phantom_market.market.populations.streams import Draws, Streams, between
from phantom_market.market.populations.wide import BUY, WIDE_RANGES, draw_wide, people_share

_SHARE, _SD, _CLIPPED = Range(SHARE), Range(Number(0, 2)), Range(Number(-10, 10))
# Each is the flag `--<name>_range`, beside those of the wide population.
DYNAMIC_RANGES: dict[str, tuple[tuple[float, float], Rule, str]] = {
    **{
        f"{name}_chance": ((0.25, 0.25), _SHARE, f"probability that a shop has {what}")
        for name, what in {
            "stock": "limited stock",
            "competitor": "a competitor",
            "memory": "buyers who remember prices",
            "watcher": "agents that wait for a price cut",
            "spiky": "spikes in its visits",
        }.items()
    },
    "stock_periods": ((8, 100), Range(Number(1, 1e6)), "number of steps in a stock cycle; log-uniform"),
    "stock_cover": (
        (0.3, 2.2),
        Range(POSITIVE),
        "ratio of the stock to what one cycle would sell at reference_price; log-uniform",
    ),
    "stock_spread": ((0.3, 0.3), _SD, "standard deviation across products of log(stock / demand in one cycle)"),
    "salvage_share": (
        (-0.5, 1.5),
        _CLIPPED,
        "value of a leftover unit as a share of unit_cost; uniform, then clipped to between 0 and 1",
    ),
    "competitor_share": ((0.1, 1), _SHARE, "share of buyers who compare with the competitor's price; uniform"),
    "competitor_scale": (
        (0.05, 0.8),
        Range(Number(0.001, 100)),
        "gap in log price over which buyers switch to the competitor; log-uniform",
    ),
    "competitor_follow": (
        (-0.5, 1.5),
        _CLIPPED,
        "share of price changes that the competitor follows; uniform, then clipped to between 0 and 1",
    ),
    "competitor_offset": (
        (-0.08, 0.03),
        Range(Number(-1, 1)),
        "how far above the shop's log price the competitor aims; uniform",
    ),
    "competitor_speed": (
        (0.1, 1),
        Range(Number(0, 1, above=True)),
        "share of the gap to its target price that the competitor closes per step; uniform",
    ),
    "competitor_noise": (
        (0, 0.05),
        _SHARE,
        "standard deviation of shocks to the competitor's log price, in 70% of the shops; uniform",
    ),
    "competitor_seen_chance": ((0.85, 0.85), _SHARE, "probability that a shop records its competitor's price"),
    "competitor_level": (
        (0.3, 0.3),
        _SD,
        "shop-wide standard deviation of log(competitor_price / reference_price), divided by the margin",
    ),
    "competitor_spread": (
        (0.1, 0.1),
        _SD,
        "per-product standard deviation of log(competitor_price / reference_price), divided by the margin",
    ),
    "competitor_margin": (
        (0.1, 0.6),
        Range(NOT_NEGATIVE),
        "how far the competitor's lowest price is above cost, as a share of the shop's margin; uniform",
    ),
    "gain_sensitivity": (
        (0, 3),
        Range(Number(0, 10)),
        "extra elasticity below the price that buyers remember; uniform",
    ),
    "loss_aversion": ((1, 2.5), Range(Number(1, 5)), "ratio of loss_sensitivity to gain_sensitivity; uniform"),
    "price_memory": ((0.3, 0.92), _SHARE, "weight of the old remembered price when buyers update it; uniform"),
    "watcher_share": ((0.05, 0.6), _SHARE, "share of buyers who leave the purchase to a price-watching agent; uniform"),
    "watcher_discount": (
        (0.02, 0.15),
        Range(Number(0.001, 1)),
        "fall in log price that a price-watching agent waits for; uniform",
    ),
    "watcher_patience": (
        (2, 20),
        Range(Number(1, 10_000)),
        "mean number of steps that a price-watching agent waits; log-uniform",
    ),
    "spike_chance": ((0, 0.25), _SHARE, "probability per step of a spike in a product's visits; uniform"),
    "spike_size": ((0.5, 3.5), Range(Number(0, 5)), "largest rise in log visits during a spike; uniform"),
    "cost_plus_chance": (
        (0.3, 0.3),
        _SHARE,
        "probability that a shop starts with cost-plus prices: one margin on every product",
    ),
    "cost_plus_margin": (
        (0.12, 0.55),
        Range(Number(0.001, 0.99)),
        "starting margin of a shop with cost-plus prices; uniform",
    ),
}
# The wide population's ranges, with slow sellers.
WIDE_IN_DYNAMIC = WIDE_RANGES | {"units": ((0.5, 1000), *WIDE_RANGES["units"][1:])}


class UsualTrade(NamedTuple):
    """price: the reference price, or with normal demand the best one. units: about what people buy there in a step."""

    price: NDArray
    units: NDArray
    cost: NDArray

    @property
    def margin(self) -> NDArray:
        return np.clip(1 - self.cost / self.price, 0.02, 1)


def draw_dynamic(
    streams: Streams, n: int, n_products: int, classic: Ranges, ranges: Mapping[str, Any], pins: Mapping[str, Any]
) -> dict[str, Any]:
    """The drawn fields, each (n, 1) or (n, P). Every shop draws every field, so that a pin can switch a part on."""
    draws = Draws(streams, 0, n, n_products, ranges, pins)
    return with_dynamic_parts(draws, draw_shop(draws, classic))


def draw_shop(draws: Draws, classic: Ranges, is_myopic: Any = False) -> dict[str, Any]:
    """A wide market and its competitor's conduct.

    Its costs make the reference price the best one: once the competitor has followed, or if it `is_myopic`, before.
    """
    rival = _competitor(draws)
    # With costs for the elasticity alone, a policy would learn that a competitor always means a cut.
    added = (
        np.where(is_myopic, 1, 1 - rival["competitor_follow"])
        * rival["competitor_share"]
        / (2 * rival["competitor_scale"])
    )
    start_margin = has(draws, "cost_plus") * draws.ranged("cost_plus_margin")
    sizes = draws.streams, draws.n, draws.n_products
    return draw_wide(*sizes, classic, draws.ranges, draws.pins, added, start_margin) | rival


def with_dynamic_parts(draws: Draws, shop: Mapping[str, Any]) -> dict[str, Any]:
    usual = usual_trade(draws, shop)
    gain = draws.pinned("gain_sensitivity", has(draws, "memory") * draws.ranged("gain_sensitivity"))
    return {
        **shop,
        **_competitor_prices(draws, usual),
        **_stock(draws, usual.units, usual.cost),
        "gain_sensitivity": gain,
        "loss_sensitivity": gain * draws.ranged("loss_aversion"),
        "watcher_share": has(draws, "watcher") * draws.ranged("watcher_share"),
        "watcher_patience": draws.ranged("watcher_patience", log=True),
        "spike_chance": has(draws, "spiky") * draws.ranged("spike_chance"),
        **{name: draws.ranged(name) for name in ("price_memory", "watcher_discount", "spike_size")},
    }


def has(draws: Draws, name: str) -> NDArray:
    """bool (n, 1), by the range `<name>_chance`."""
    return draws.uniform(f"has {name}") < draws.ranged(f"{name}_chance")


def usual_trade(draws: Draws, drawn: Mapping[str, NDArray]) -> UsualTrade:
    """Of the shops with the `drawn` fields, in which the pins replace what was drawn."""
    shop = {name: draws.pinned(name, column) for name, column in drawn.items()}
    is_normal, best, most = shop["demand"] == "normal", shop["price_high"], -np.inf
    for place in np.linspace(0, 1, 33):
        price = between((shop["price_low"], shop["price_high"]), place, log=True)
        profit = (price - shop["unit_cost"]) * share_above(price, shop["valuation"], shop["valuation_cv"])
        best, most = np.where(profit > most, price, best), np.maximum(profit, most)
    willing = np.where(is_normal, share_above(best, shop["valuation"], shop["valuation_cv"]), shop["willing_share"])
    people = shop["traffic"] * people_share(shop)
    popularity = shop["popularity"] * np.ones_like(willing)
    units = BUY * people * willing * popularity / popularity.sum(axis=1, keepdims=True)
    return UsualTrade(np.where(is_normal, best, shop["reference_price"]), units, shop["unit_cost"])


def _stock(draws: Draws, units: NDArray, cost: NDArray) -> dict[str, NDArray]:
    periods = draws.pinned("stock_periods", draws.ranged("stock_periods", log=True).round())
    stock = units * periods * draws.ranged("stock_cover", log=True) * draws.spread("stock_spread")
    return {
        "stock": has(draws, "stock") * (units > 0) * np.maximum(stock.round(), 1),
        "stock_periods": periods,
        "salvage": cost * draws.ranged("salvage_share").clip(0, 1),
    }


def _competitor(draws: Draws) -> dict[str, NDArray]:
    drawn = {
        "competitor_share": has(draws, "competitor") * draws.ranged("competitor_share"),
        "competitor_scale": draws.ranged("competitor_scale", log=True),
        "competitor_follow": draws.ranged("competitor_follow").clip(0, 1),
        "competitor_offset": draws.ranged("competitor_offset"),
        "competitor_speed": draws.ranged("competitor_speed"),
        "competitor_noise": draws.ranged("competitor_noise") * (draws.uniform("has competitor_noise") < 0.7),
        "competitor_seen": 1.0 * has(draws, "competitor_seen"),
    }
    return {name: draws.pinned(name, column) for name, column in drawn.items()}


def _competitor_prices(draws: Draws, usual: UsualTrade) -> dict[str, NDArray]:
    spread = draws.spread("competitor_level", each=False) * draws.spread("competitor_spread")
    return {
        "competitor_price": usual.price * spread**usual.margin,
        "competitor_floor": usual.cost + draws.ranged("competitor_margin") * usual.margin * usual.price,
    }
