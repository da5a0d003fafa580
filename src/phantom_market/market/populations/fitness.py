"""Finds the markets in which a score would be meaningless, and explains why.

A score is a share of the oracle's objective, so it fails where, for example, nobody buys at a profit.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from phantom_market.common.console import amount
from phantom_market.market import effects
from phantom_market.market.books import adversary, binding_floor, close_books, mean_markup, resting_step, unit_margin
from phantom_market.market.demand import at_rest
from phantom_market.market.oracle import has_buyers
from phantom_market.market.params import Market
from phantom_market.shop.settings import Settings

# Of the oracle's earnings in an episode. Beyond it, the score of even a policy that knows the market is mostly luck.
_MOST_LOSS_AT_START = 0.1
_STARTS = (np.arange(12, dtype=np.float32) + 0.5) / 12
# Within this many of a visit's leaks, over the root of the visits, the clip on leakage turns noise into gain.
_LEAST_KEPT = 0.6


class Prospects(NamedTuple):
    """Expected figures per step at the oracle's prices; and what an episode loses until its prices are above cost.

    markup, highest_markup: the mean over products, at the oracle's prices and at the highest.
    """

    units: Any
    visits: Any
    agent_prob: Any
    start_loss: Any
    markup: Any = None
    highest_markup: Any = None


def prospects(settings: Settings, market: Market, best: jax.Array) -> Prospects:
    """For one market, whose oracle has the prices `best` (P,)."""

    def at(prices: jax.Array) -> Prospects:
        demand = at_rest(market, prices)
        share = adversary(settings, demand, prices, prices)
        traffic, paid, _ = resting_step(settings, demand, prices, share)
        metrics = close_books(settings, demand.market, traffic, prices, prices, share, paid).metrics
        losses = jnp.maximum(-unit_margin(demand.market, paid), 0.0) * traffic.units
        steps = jnp.log(jnp.maximum(demand.market.unit_cost / paid, 1.0)) / np.log(Settings.action_scale_high)
        # The loss shrinks as a price rises, so it counts for half of the steps.
        lost = jnp.sum(losses * jnp.maximum(steps / 2, 1.0))
        return Prospects(metrics["units"], traffic.visits.sum(), metrics["agent_prob"], lost)

    drawn = market.price_low + _STARTS[:, None] * (market.price_high - market.price_low)
    starts = jax.vmap(lambda prices: effects.first_prices(market, prices))(drawn)
    found = jax.vmap(at)(jnp.concatenate([best[None], starts]))
    markups = (mean_markup(at_rest(market, best).market, prices) for prices in (best, market.price_high))
    return Prospects(found.units[0], found.visits[0], found.agent_prob[0], found.start_loss[1:].mean(), *markups)


def nobody_buys_in(settings: Settings, markets: Market, best: Any, found: Prospects, steps: int | None = None) -> Any:
    """Whether the oracle, whose objective is `best`, expects under one sale in `steps`.

    Without `steps`, it is for an environment, whose episodes may be cut very short in a market that is not empty.
    """
    steps = steps or max(settings.episode_length, Settings.episode_length)
    return ~has_buyers(settings, markets, best) | (found.units * steps < 1)


def why_nobody_buys(market: Market) -> str:
    leak = float(market.lambda_coi * market.info_value)
    cause = f", or lower lambda_coi times info_value ({leak:g}), which can take the whole margin" if leak > 1 else ""
    return (
        "has no oracle to score by: nobody buys at a profit within its bounds, not even once an episode "
        f"(valuation {np.max(market.valuation):g}, price_low {np.min(market.price_low):g}, unit_cost "
        f"{np.min(market.unit_cost):g}). Raise valuation or lower price_low and unit_cost{cause}."
    )


def unfit_markets(settings: Settings, markets: Market, best: Any, found: Prospects) -> dict[int, str]:
    """By index, the rest of a sentence that begins with the market's name. `best` (n,) is the oracle's objective."""
    leak, highest = markets.lambda_coi * markets.info_value, found.highest_markup
    kept, floor = 1 - leak * found.agent_prob, binding_floor(settings)
    reasons = (
        (
            (leak > 1) & (kept < _LEAST_KEPT * leak / np.sqrt(np.maximum(found.visits, 1))),
            lambda i: (
                "leaks nearly all of its margin, so that nobody buys at a profit but by chance: "
                f"lambda_coi times info_value is {leak[i]:g}. Lower one of them."
            ),
        ),
        (
            nobody_buys_in(settings, markets, best, found, settings.episode_length),
            lambda i: why_nobody_buys(markets.take(i)),
        ),
        (
            found.start_loss > _MOST_LOSS_AT_START * settings.episode_length * best,
            lambda i: (
                f"sells below cost: an episode loses about {amount(found.start_loss[i])} at its starting prices, and "
                f"earns {amount(settings.episode_length * best[i])} at its best. Check its unit_cost, or raise "
                "price_low to it."
            ),
        ),
        (
            highest < floor,
            lambda i: (
                f"ends every episode early: its highest prices have a markup of {highest[i]:.3g}, and "
                f"margin_floor is {floor:g}. Use --margin_floor -1."
            ),
        ),
    )
    unfit: dict[int, str] = {}
    for is_unfit, reason in reasons:
        unfit |= {int(i): reason(i) for i in np.flatnonzero(is_unfit) if i not in unfit}
    return dict(sorted(unfit.items()))
