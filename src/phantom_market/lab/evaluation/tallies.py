"""Lists the figures that an episode reports, and adds them up from one shop's steps."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from phantom_market.market import effects
from phantom_market.market.declarations import part_metrics, tells_buyers_apart
from phantom_market.market.dynamics import ShopState, Step
from phantom_market.market.fields import Parts
from phantom_market.market.parts.base import any_overrides
from phantom_market.market.welfare import Purchases, welfare
from phantom_market.shop.actions import action_range
from phantom_market.shop.settings import Settings

# Per step of the time limit, so that steps lost to termination count as 0.
FLOWS = ("objective", "revenue", "profit", "units")
# Per step that was played.
LEVELS = ("agent_prob", "coi_leakage", "alpha_adv", "volatility")
# Per step of the time limit, for the cost of information: the watchers' units, and what they and the other buyers
# paid above the lowest prices.
PAYMENTS = ("watcher_units", "watchers_paid", "others_paid")
# The fields of `Welfare`, with a dot, which no part's metric can have. The first two are per step that was played.
_MEAN_PRICES = ("list.price", "list.cost")
WELFARE = (*_MEAN_PRICES, *(f"{who}.{name}" for who in ("people", "agents") for name in Purchases._fields))
# Steps whose action was NaN, or far outside its range; and those whose expected objective was NaN.
FAULTS = ("nan_actions", "far_actions", "nan_steps")


def _flows(parts: Parts) -> tuple[str, ...]:
    return (*FLOWS, *(PAYMENTS if tells_buyers_apart(parts) else ()), *part_metrics(parts), *WELFARE)


def names(parts: Parts) -> tuple[str, ...]:
    """Of the figures that `of_step` gives."""
    return (*_flows(parts), *LEVELS, *FAULTS, "ep_len")


def of_step(
    settings: Settings, before: ShopState, faults: jax.Array, step: Step, steps_left: Any, with_welfare: Any
) -> jax.Array:
    """`faults` are those of the action. `steps_left` counts this one."""
    parts = before.market.parts
    metrics = step.books.metrics | {"volatility": jnp.mean(jnp.abs(step.state.prices / before.prices - 1))}
    metrics |= dict(zip(WELFARE, _welfare(settings, step, with_welfare), strict=True))
    is_broken = jnp.isnan(step.expected.metrics["objective"]) if parts else jnp.array(False)
    metrics |= dict(zip(FAULTS, (*faults, is_broken), strict=True)) | {"ep_len": jnp.ones(())}
    if any_overrides(parts, "near_end"):
        metrics["objective"] = _objective_within_share(before, step, steps_left)
    if tells_buyers_apart(parts):
        metrics |= _payments(metrics)
    return jnp.stack([metrics[name] for name in names(parts)])


def means(settings: Settings, parts: Parts, sums: Any) -> dict[str, jax.Array]:
    """An episode's figures, from the `sums` of `of_step` over its steps."""
    totals, flows = dict(zip(names(parts), sums, strict=True)), set(_flows(parts)) - set(_MEAN_PRICES)
    length = totals.pop("ep_len")
    found = {name: total / (settings.episode_length if name in flows else length) for name, total in totals.items()}
    return found | {"ep_len": length, "ended_early": length < settings.episode_length}


def faults_of(settings: Settings, action: jax.Array) -> jax.Array:
    """bool (2,): the first two of the `FAULTS`."""
    low, high = action_range(settings)
    action = jnp.asarray(action, jnp.float32)
    return jnp.stack([jnp.isnan(action).any(), ((action < low - 1) | (action > high + 1)).any()])


def _objective_within_share(shop: ShopState, step: Step, steps_left: jax.Array) -> jax.Array:
    """Units that belong to the time after the episode earn nothing, since the planner may not sell them either."""
    states = effects.near_end(shop.market, shop.part_states, steps_left)
    if (limit := effects.sales_limit(effects.today(shop.market, states), states)) is None:
        return step.books.metrics["objective"]
    return jnp.sum(step.books.by_product * jnp.where(step.units > limit, limit / step.units, 1.0))


def _payments(metrics: dict[str, jax.Array]) -> dict[str, jax.Array]:
    watchers, others = metrics["watcher_units"], metrics["units"] - metrics["watcher_units"]
    paid = watchers * metrics["coi_watchers"], others * metrics["coi_others"]
    return dict(zip(PAYMENTS, (watchers, *paid), strict=True))


def _welfare(settings: Settings, step: Step, is_wanted: Any) -> jax.Array:
    """The figures of `WELFARE`. A real branch, so that training shares the program and pays nothing for them."""

    def figures() -> jax.Array:
        shop, share = step.state, step.books.metrics["alpha_adv"]
        found = welfare(settings, shop.market, step.demand, shop.prices, share, step.units, step.sales)
        return jnp.stack(jax.tree.leaves(found))

    return jax.lax.cond(is_wanted, figures, lambda: jnp.zeros(len(WELFARE)))
