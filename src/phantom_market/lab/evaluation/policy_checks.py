"""Checks a user's policy before and after it is played, and explains any fault in plain terms."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from phantom_market.common.console import warn
from phantom_market.common.errors import InputError
from phantom_market.common.named import blaming
from phantom_market.lab.evaluation.rollouts import begin, proceed
from phantom_market.lab.policies.base import FunctionPolicy, Policy
from phantom_market.market.effects import shapes_of
from phantom_market.market.fields import without_own
from phantom_market.market.oracle import Oracle
from phantom_market.market.params import Market
from phantom_market.market.populations.solved import MarketSet, not_a_number
from phantom_market.market.runtime.programs import in_32_bits
from phantom_market.shop.actions import action_range
from phantom_market.shop.settings import Settings


@in_32_bits
def check_policy(name: str, settings: Settings, policy: Policy, markets: MarketSet) -> None:
    """Traces two steps, so that a policy of the wrong shape gets a message rather than JAX's error."""
    size, (low, high) = settings.action_size(markets.markets.n_products), action_range(settings)
    wanted = f"an action of shape ({size},), from {low} to {high}"
    rule = f"It must be a pure JAX function from one observation to {wanted}."
    if not isinstance(policy, FunctionPolicy):
        rule = f"In pure JAX, act(settings, memory, view, key) must return {wanted}, and the next memory."

    def two_steps(policy: Policy, market: Market, oracle: Oracle, key: jax.Array) -> Any:
        now = begin(settings, policy, market, oracle, key)
        result = policy.act(settings.as_believed, now.memory, now.view, key)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise InputError(
                f"The policy {name} returned {shapes_of(result)}, and no pair of action and memory. {rule}"
            )
        action, memory = result
        is_numeric = isinstance(action, jax.Array | np.ndarray | np.number | float | int)
        if not is_numeric or jnp.asarray(action).shape not in ((), (1,), (size,)):
            raise InputError(f"The policy {name} returned {shapes_of(action)} as its action. {rule}")
        if shapes_of(memory) != shapes_of(now.memory):
            raise InputError(
                f"The policy {name} starts with the memory {shapes_of(now.memory)}, but act returned "
                f"{shapes_of(memory)}. A memory must keep its structure and shapes."
            )
        return jax.lax.fori_loop(0, 2, lambda _, now: proceed(settings, policy, now, key)[0], now)

    first = jax.tree.map(lambda column: column[0], (markets.markets, markets.oracle))
    with blaming(f"The policy {name}", rule):
        jax.eval_shape(two_steps, policy, *first, jax.random.PRNGKey(0))


def check_played(name: str, settings: Settings, markets: MarketSet, results: Mapping[str, NDArray]) -> None:
    """Refuses what `play` made of NaN, and warns of actions that were clipped from far away."""
    low, high = action_range(settings)
    if (broken := np.flatnonzero(results["nan_actions"].any(axis=1))).size:
        raise InputError(
            f"The policy {name} returned NaN in {len(broken):,} of the {markets.label}, first in "
            f"{markets.name(broken[0])!r}, but an action must be a number from {low} to {high}. Look for a division "
            "by zero or the log of zero: at the start of an episode, nothing has been visited or sold."
        )
    check_parts_played(markets, results)
    if share := results["far_actions"].mean():
        warn(
            f"In {share:.1%} of its steps, the policy {name} gave an action far outside {low} to {high}, which was "
            f"clipped. An action is {'the index of a level' if settings.is_discrete else 'a move'}, and not a price."
        )


def check_parts_played(markets: MarketSet, results: Mapping[str, NDArray]) -> None:
    if not results["nan_actions"].any() and (broken := np.flatnonzero(results["nan_steps"].any(axis=1))).size:
        raise not_a_number(f"Market {markets.name(broken[0])!r} of the {markets.label}", markets.markets.parts)


def clicks_caveat(who: str, needs_clicks: bool, markets: Market) -> str:
    """A sentence for a policy that is shown more than some of these shops record; otherwise empty."""
    records = without_own(markets.columns(), markets.parts).get("records", "clicks")
    without = int(np.sum(records != "clicks")) if needs_clicks else 0
    if not without:
        return ""
    return f"{who} needs clicks, which {without:,} of the markets do not record, so it is shown simulated ones there."
