"""Each function here calls one method on all of a market's parts in turn.

In a market without parts, they add nothing to the compiled program.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from phantom_market.common.errors import InputError
from phantom_market.common.named import blaming
from phantom_market.market import noise
from phantom_market.market.params import Market
from phantom_market.market.parts.base import (
    Crowd,
    Entries,
    Mix,
    Orders,
    Part,
    Quotes,
    Sales,
    UnitsAt,
    any_overrides,
    built_in_field,
    overrides,
)
from phantom_market.market.parts.calls import call, shapes_of
from phantom_market.shop.knowledge import News, Traffic

# One state for each of a market's parts.
States = tuple[Any, ...]


def _keys(market: Market, key: jax.Array, purpose: str) -> list[jax.Array]:
    return [noise.named_key(key, f"{type(part).__name__}.{purpose}") for part in market.parts]


def _overriding(method: str, market: Market, states: States) -> Iterator[tuple[Part, Any]]:
    return ((part, state) for part, state in zip(market.parts, states, strict=True) if overrides(part, method))


def _updated(method: str, market: Market, states: States, *arguments: Any) -> States:
    """The states after a `method` that returns one."""
    return tuple(
        call(part, method, market, state, *arguments, like=state) if overrides(part, method) else state
        for part, state in zip(market.parts, states, strict=True)
    )


def _spread(part: Part, method: str, value: Any, shape: tuple[int, ...], name: str = "a value") -> jax.Array:
    """A number or an array from a part, as float32 of this `shape`."""
    if not isinstance(value, jax.Array | np.ndarray | np.generic | float | int) or np.shape(value) not in ((), shape):
        rule = f"a number, or an array of the shape {shape}" if shape else "one number for the whole shop"
        raise InputError(f"{type(part).__name__}.{method} gave {shapes_of(value)} as {name}, but it must be {rule}.")
    return jnp.broadcast_to(jnp.asarray(value, jnp.float32), shape)


def _named(part: Part, method: str, found: Any, names: tuple[str, ...], shape: tuple[int, ...]) -> dict[str, jax.Array]:
    if not hasattr(found, "keys") or set(found) != set(names):
        raise InputError(
            f"{type(part).__name__}.{method} gave {shapes_of(found)}, but it must give a dict with exactly the names "
            f"that the part declares ({', '.join(names) or 'none'}). Make the two agree."
        )
    return {name: _spread(part, method, found[name], shape, name) for name in names}


def rest_states(market: Market, prices: jax.Array) -> States:
    return tuple(call(part, "rest", market, prices) for part in market.parts)


def settled_states(market: Market, states: States, prices: jax.Array) -> States:
    """The exogenous parts' `states`, and the others' at rest with `prices`."""
    resting = rest_states(market, prices)
    return tuple(
        state if part.is_exogenous else rest for part, state, rest in zip(market.parts, states, resting, strict=True)
    )


def first_prices(market: Market, prices: jax.Array) -> jax.Array:
    for part in market.parts:
        prices = jnp.clip(call(part, "first_prices", market, prices, like=prices), market.price_low, market.price_high)
    return prices


def start_states(market: Market, prices: jax.Array, key: jax.Array) -> States:
    keys = _keys(market, key, "start")
    states = [call(part, "start", market, prices, key) for part, key in zip(market.parts, keys, strict=True)]
    # A Python number would change its type in the first step, and so compile the step twice.
    return _as_arrays(states)


def _as_arrays(states: Sequence[Any]) -> States:
    return tuple(jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), states))


def after_history(market: Market, states: States, prices: jax.Array, key: jax.Array, is_due: Any = True) -> States:
    """Parts that limit sales start again, so that somebody else's prices do not use up what the policy has to sell."""
    fresh = start_states(market, prices, key)
    return tuple(
        jax.tree.map(functools.partial(jnp.where, is_due), new, old) if overrides(part, "sales_limit") else old
        for part, new, old in zip(market.parts, fresh, states, strict=True)
    )


def today(market: Market, states: States) -> Market:
    for part, state in zip(market.parts, states, strict=True):
        if overrides(part, "today"):
            changed = call(part, "today", market, state)
            if type(changed) is not type(market):
                raise InputError(
                    f"{type(part).__name__}.today must return market.replace(...), but gave {type(changed)}."
                )
            with blaming(f"{type(part).__name__}.today", "Each field must keep its shape."):
                market = changed.canonical() if part.needs_checking else changed
    return market


def prices_offered(market: Market, states: States, prices: jax.Array) -> Quotes | None:
    """With prices (K, P), and mixes (K, 1) whose chances sum to 1. It is None if everybody is asked the list price."""
    quotes = None
    for part, state in _overriding("prices_offered", market, states):
        quotes = call(part, "prices_offered", market, state, prices, quotes or Quotes(prices, prices))
        if not isinstance(quotes, Quotes):
            raise InputError(f"{type(part).__name__}.prices_offered gave {shapes_of(quotes)}. Return pm.Quotes(...).")
        rule = f"Each price must be a number, {prices.shape} or (K, {len(prices)}), and each mix (K,)."
        with blaming(f"{type(part).__name__}.prices_offered", rule):
            people, people_mix = _sessions(quotes.people, quotes.people_mix, prices)
            agents, agent_mix = _sessions(quotes.agents, quotes.agent_mix, prices)
    return quotes and Quotes(people, agents, people_mix, agent_mix)


def _sessions(quote: Any, mix: Mix, prices: jax.Array) -> tuple[jax.Array, Mix]:
    chance, worth = (jnp.asarray(column, jnp.float32).reshape(-1, 1) for column in mix)
    rows = max(len(chance), len(worth), len(jnp.atleast_2d(quote)))
    chance, worth = (jnp.broadcast_to(column, (rows, 1)) for column in (chance, worth))
    return jnp.broadcast_to(jnp.asarray(quote, jnp.float32), (rows, len(prices))), Mix(chance / chance.sum(), worth)


def crowd(market: Market, states: States, usual: Crowd) -> Crowd:
    for part, state in _overriding("crowd", market, states):
        usual = call(part, "crowd", market, state, usual, like=usual)
    return usual


def is_counted(market: Market) -> Any:
    """Whether visits are counts rather than exactly `n_sessions`: a bool if the parts settle it, or else an array."""
    if any(part.counts_visits and any_overrides((part,), "crowd", "change_orders") for part in market.parts):
        return True
    return built_in_field(market, "traffic", 0) + built_in_field(market, "delegated_share", 0) > 0


def rest_with_demand(market: Market, states: States, prices: jax.Array, units_at: UnitsAt) -> States:
    return _updated("rest_with_demand", market, _as_arrays(states), prices, units_at)


def change_orders(
    market: Market, states: States, prices: jax.Array, orders: Orders, units_at: UnitsAt
) -> tuple[Orders, States]:
    following = list(states)
    for index, (part, state) in enumerate(zip(market.parts, states, strict=True)):
        if overrides(part, "change_orders"):
            changed = call(part, "change_orders", market, state, prices, orders, units_at, like=(orders, state))
            orders, following[index] = changed
    return orders, tuple(following)


def sales_limit(market: Market, states: States) -> jax.Array | None:
    """(P,): the lowest of the parts' limits, or None if they set none."""
    limits = [
        _spread(part, "sales_limit", call(part, "sales_limit", market, state), market.price_low.shape)
        for part, state in _overriding("sales_limit", market, states)
    ]
    if not limits:
        return None
    lowest = functools.reduce(jnp.minimum, limits)
    # Unlike `maximum`, this keeps the whole gradient at 0, where a unit more in stock is a unit more sold.
    return jnp.where(lowest < 0, 0.0, lowest)


def entries(market: Market, states: States, prices: jax.Array, sales: Sales) -> Entries:
    """All that the parts add to the books, with an objective and a profit of shape (P,)."""
    objective = profit = jnp.zeros_like(prices)
    metrics: dict[str, jax.Array] = {}
    for part, state in zip(market.parts, states, strict=True):
        if not isinstance(added := call(part, "add_to_books", market, state, prices, sales), Entries):
            raise InputError(f"{type(part).__name__}.add_to_books gave {shapes_of(added)}. Return pm.Entries(...).")
        # A scalar is the whole shop's, and its products share it.
        shares = [amount * (market.popularity if jnp.ndim(amount) == 0 else 1.0) for amount in added[:2]]
        objective += _spread(part, "add_to_books", shares[0], prices.shape)
        profit += _spread(part, "add_to_books", shares[1], prices.shape)
        metrics |= _named(part, "add_to_books", added.metrics, part.metric_names, ())
    return Entries(objective, profit, metrics)


def after_sales(market: Market, states: States, prices: jax.Array, sales: Sales) -> States:
    return _updated("after_sales", market, states, prices, sales)


def near_end(market: Market, states: States, steps: Any) -> States:
    return _updated("near_end", market, states, jnp.asarray(steps, jnp.float32))


def news(market: Market, states: States) -> News:
    found = News.nothing(market.price_low)
    for part, state in _overriding("tell_shop", market, states):
        if not isinstance(told := call(part, "tell_shop", market, state, found), News):
            raise InputError(f"{type(part).__name__}.tell_shop gave {shapes_of(told)}. Return news._replace(...).")
        stock, periods_left, price = (_spread(part, "tell_shop", value, found.stock.shape) for value in told[:3])
        found = News(stock, periods_left, price, found.sold_out)
    return found


def shown_features(market: Market, states: States, prices: jax.Array) -> dict[str, jax.Array]:
    """Each (P,), by name."""
    found: dict[str, jax.Array] = {}
    for part, state in zip(market.parts, states, strict=True):
        shown = call(part, "shown_features", market, state, prices)
        found |= _named(part, "shown_features", shown, part.feature_names, prices.shape)
    return found


def shown_in_plots(market: Market, states: States) -> dict[str, jax.Array]:
    """Each (P,), by its label."""
    return {
        label: _spread(part, "shown_in_plots", values, market.price_low.shape)
        for part, state in _overriding("shown_in_plots", market, states)
        for label, values in call(part, "shown_in_plots", market, state).items()
    }


def recorded(market: Market, states: States, traffic: Traffic, key: jax.Array) -> Traffic:
    for part, state, part_key in zip(market.parts, states, _keys(market, key, "recorded"), strict=True):
        traffic = call(part, "recorded", market, state, traffic, part_key, like=traffic)
    return traffic


def next_states(market: Market, states: States, prices: jax.Array, traffic: Traffic, key: jax.Array) -> States:
    return tuple(
        call(part, "advance", market, state, prices, traffic, part_key, like=state)
        for part, state, part_key in zip(market.parts, states, _keys(market, key, "advance"), strict=True)
    )
