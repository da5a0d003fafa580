"""What every market has without any part: its fields, its demand curve and its metrics."""

from __future__ import annotations

import math

from phantom_market.common.arrays import Array, namespace
from phantom_market.common.demand import share_above, share_beyond
from phantom_market.common.named import sole_instance
from phantom_market.common.rules import NOT_NEGATIVE, POSITIVE, SHARE
from phantom_market.market.parts.base import Curve, Field, Market, Parts
from phantom_market.market.parts.calls import call

FIELDS = {
    "alpha": Field(0.3, SHARE, "share of visits made by AI shopping agents, before the adversary moves it"),
    "robust_radius": Field(0.15, SHARE, "how far the adversary may move the agents' share of visits from alpha"),
    "price_low": Field(10.0, POSITIVE, "lowest price allowed", True),
    "price_high": Field(150.0, POSITIVE, "highest price allowed", True),
    "unit_cost": Field(
        "price_low", NOT_NEGATIVE, "the shop's cost for each unit sold; equal to price_low unless given", True
    ),
    "valuation": Field(50.0, POSITIVE, "a person's mean willingness to pay", True),
    "valuation_cv": Field(
        0.2, POSITIVE, "standard deviation of people's willingness to pay, divided by its mean", True
    ),
    "popularity": Field(1.0, NOT_NEGATIVE, "relative probability that a visit is to each product", True),
    "agent_discount": Field(0.9, POSITIVE, "an agent's mean willingness to pay, as a share of a person's"),
    "agent_cv": Field(1 / 3, POSITIVE, "standard deviation of agents' willingness to pay, divided by its mean"),
    "agent_quotes": Field(3.0, NOT_NEGATIVE, "number of rival sellers' prices that an agent compares before it buys"),
    "lambda_coi": Field(0.2, NOT_NEGATIVE, "weight of the penalty for the price information that agents collect"),
    "info_value": Field(
        1.0, NOT_NEGATIVE, "value of the price information that agents collect; it multiplies lambda_coi"
    ),
    "eta_ux": Field(0.5, NOT_NEGATIVE, "weight of the penalty on price changes"),
    "profit_weight": Field(
        1.0, SHARE, "share of the unit cost that the objective subtracts: 1 rewards profit, 0 rewards revenue"
    ),
}


# Further above the mean, nobody buys, and float32 could not give the surplus.
_MOST_DEVIATIONS = 8.0


def valuations(market: Market, whose: str) -> tuple[Array, Array]:
    """Their mean and their coefficient of variation, for `people` or for `agents`."""
    if whose == "people":
        return market.valuation, market.valuation_cv
    return market.agent_discount * market.valuation, market.agent_cv


class Normal(Curve):
    """The default curve, in which valuations (the most that buyers would pay) are normally distributed."""

    name = "normal"

    def people(self, market: Market, prices: Array) -> Array:
        return share_above(prices, *valuations(market, "people"))

    def agents(self, market: Market, prices: Array) -> Array:
        return share_above(prices, *valuations(market, "agents"))

    def surplus_per_buyer(self, market: Market, prices: Array, whose: str) -> Array:
        xp, (mean, cv) = namespace(prices), valuations(market, whose)
        above = xp.minimum((prices / mean - 1) / cv, _MOST_DEVIATIONS)
        return cv * mean * (xp.exp(-0.5 * above**2) / math.sqrt(2 * math.pi) / share_beyond(above) - above)

    def landmarks(self, market: Market, floor: Array) -> Array:
        xp = namespace(floor)
        deviations = xp.linspace(-4.0, 2.0, 12)[:, None]
        return xp.concatenate(
            [
                market.valuation * (1 + market.valuation_cv * deviations),
                market.agent_discount * market.valuation * (1 + market.agent_cv * deviations),
                # When cost is in the tail of the valuations, the best price is just above it.
                floor + market.valuation * market.valuation_cv * xp.array([0.15, 0.3, 0.6])[:, None],
            ]
        )


DEFAULT_CURVE: Curve = sole_instance(Normal)


def curves_of(parts: Parts) -> list[Curve]:
    return [DEFAULT_CURVE, *(part for part in parts if isinstance(part, Curve))]


def on_curve(market: Market, whose: str, prices: Array) -> Array:
    """The method `people` or `agents` of the curve that the market follows."""
    chance = getattr(DEFAULT_CURVE, whose)(market, prices)
    for index, curve in enumerate(curves_of(market.parts)[1:], start=1):
        own = call(curve, whose, market, prices, like=chance)
        chance = namespace(own, chance).where(market.demand == index, own, chance)
    return chance


# What each step reports.
METRICS = (
    "objective",
    "revenue",
    "profit",
    "units",
    "proxy_revenue",
    "agent_prob",
    "coi_leakage",
    "ux_penalty",
    "alpha_adv",
)
# Where buyers are told apart: the watchers' units, and the cost of information for them and for all other buyers.
BUYER_METRICS = ("watcher_units", "coi_watchers", "coi_others")
# What an evaluation reports beside the metrics, so that no part's metric may have these names.
EVALUATION_FIGURES = (
    *("name", "score", "oracle", "against", "volatility", "ep_len", "ended_early", "set", "left_out", "historical"),
    *("watchers_paid", "others_paid", "nan_actions", "far_actions", "nan_steps", "indices"),
    *("format", "kind", "policy", "on", "episodes", "seed", "seeds", "note", "vary", "trace", "markets"),
)
