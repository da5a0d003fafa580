"""These pure functions step the sellers of one marketplace together.

Each seller has a `ShopState` of its own, and takes the steps of `market/dynamics.py`. They meet in one place only:
between the setting of prices and the selling, each learns what the others charge.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from phantom_market.common.demand import MAX_SELLERS
from phantom_market.common.errors import InputError
from phantom_market.market import dynamics, effects, noise
from phantom_market.market.dynamics import ShopState, Step
from phantom_market.market.effects import States
from phantom_market.market.fields import only_own
from phantom_market.market.params import Market, market_class
from phantom_market.market.parts import built_in_beside
from phantom_market.market.parts.base import built_in_field
from phantom_market.market.parts.sellers import Others, Rivalry, Sellers, check_seller_lists, others_of_each
from phantom_market.shop.settings import Settings


class Team(NamedTuple):
    """Sellers that see and act alike, and so are stepped as one batch. seats: int (T,), which sellers they are."""

    settings: Settings
    seats: Any


def check_marketplace(markets: Market, sellers: int) -> None:
    """Refuses one market or a population, not traced, that cannot hold so many `sellers`."""
    if Sellers() not in built_in_beside(only_own(markets.parts)):
        raise InputError(
            f"A part of yours has one of the names that a marketplace needs: {', '.join(Sellers.fields)}. Rename it."
        )
    check_seller_lists(vars(markets), sellers)


def seller_market(market: Market, sellers: int, seat: Any) -> Market:
    """The canonical `market` as the seller in `seat` has it."""
    if built_in_field(market, "seller_weight") is None:
        market = market.replace(first_offer_share=jnp.zeros(()))  # This brings in the other fields too.
    weights = market.seller_weight[from_seat(seat, sellers)]
    fields = vars(market) | {"seller_weight": jnp.pad(weights / weights.sum(), (0, MAX_SELLERS - sellers))}
    fields["unit_cost"] = market.unit_cost * market.seller_cost[seat]
    if (salvage := built_in_field(market, "salvage")) is not None:
        fields["salvage"] = salvage * market.seller_cost[seat]
    return market_class((*market.parts, Rivalry()))(**fields)


def from_seat(seat: Any, sellers: int) -> Any:
    """int (S,): all seats in turn, starting with this one."""
    return (seat + np.arange(sellers)) % sellers


def against(market: Market, states: States, prices: jax.Array, seat: Any) -> States:
    """The `states` of the seller in `seat`, whose own `market` this is, where all sellers charge `prices` (S, P)."""
    return _told(states, *(each[seat] for each in _others_of_each(market, states, prices, seat)))


def _others_of_each(market: Market, states: States, prices: jax.Array, seat: Any) -> tuple[jax.Array, ...]:
    """Any one seller's `market`, `states` and `seat` give the same answer."""
    return others_of_each(effects.today(market, states), prices, market.seller_weight[from_seat(-seat, len(prices))])


def _told(states: States, for_people: jax.Array, for_agents: jax.Array, lowest: jax.Array) -> States:
    return (*states[:-1], Others(for_people, for_agents, lowest, states[-1].is_seen))


def open_shops(
    team: Team, market: Market, oracle_objective: jax.Array, key: jax.Array, history: Callable[[jax.Array], Any]
) -> ShopState:
    """The team's shops. Each one's unit of reward is its share of what a lone seller's oracle earns.

    history: from a seller's key to its steps of history, or to None.
    """
    settings = team.settings

    def open_one(seat: jax.Array, own_key: jax.Array) -> ShopState:
        own, steps = seller_market(market, settings.sellers, seat), history(own_key)
        unit = own.seller_weight[0] * oracle_objective
        return dynamics.open_shop(own, unit, own_key, settings.layout, steps, settings, shocks_key=key)

    return jax.vmap(open_one)(team.seats, seller_keys(team, key))


def seller_keys(team: Team, key: jax.Array, purpose: str = "sellers") -> jax.Array:
    """(T, 2). A seller's random numbers depend on its seat, and not on its team."""
    return noise.split(noise.named_key(key, purpose), team.settings.sellers)[team.seats]


def by_seat(teams: Sequence[Team], values: Sequence[Any]) -> Any:
    """One pytree with a leading axis of all sellers, from one for each team."""
    if len(teams) == 1:
        return values[0]
    order = np.argsort(np.concatenate([team.seats for team in teams]))
    return jax.tree.map(lambda *parts: jnp.concatenate(parts)[order], *values)


def next_prices(team: Team, shops: ShopState, actions: jax.Array, key: jax.Array) -> jax.Array:
    """(T, P)."""
    return jax.vmap(functools.partial(dynamics.next_prices, team.settings))(shops, actions, seller_keys(team, key))


def together(teams: Sequence[Team], shops: Sequence[ShopState]) -> ShopState:
    """All sellers' shops by seat, without their records, which differ from team to team."""
    return by_seat(teams, [own.replace(records=None) for own in shops])


def sell(settings: Settings, shops: ShopState, prices: jax.Array, key: jax.Array) -> Step:
    """The step of all `shops` `together`, at `prices` (S, P). They meet the same shocks, but their own visitors."""
    everybody = Team(settings, np.arange(len(prices)))
    market, states = jax.tree.map(lambda leaf: leaf[0], (shops.market, shops.part_states))

    def sell_one(shop: ShopState, others: tuple[jax.Array, ...], own: jax.Array, own_key: jax.Array) -> Step:
        shop = shop.replace(part_states=_told(shop.part_states, *others))
        return dynamics.sell_at(settings, shop, own, own_key, shocks_key=key)

    return jax.vmap(sell_one)(shops, _others_of_each(market, states, prices, 0), prices, seller_keys(everybody, key))


def with_records(team: Team, before: ShopState, step: Step) -> Step:
    """The team's part of all sellers' `step`, added to the records that its shops had `before`."""
    if len(team.seats) < team.settings.sellers:
        step = jax.tree.map(lambda leaf: leaf[team.seats], step)
    return jax.vmap(functools.partial(dynamics.with_records, team.settings))(before, step)


def advance(
    teams: Sequence[Team], shops: Sequence[ShopState], actions: Sequence[jax.Array], key: jax.Array
) -> list[Step]:
    """Each team's step, from its shops and its actions. The market's part of it is compiled once for all teams."""
    prices = by_seat(teams, [next_prices(*each, key) for each in zip(teams, shops, actions, strict=True)])
    step = sell(teams[0].settings, together(teams, shops), prices, key)
    return [with_records(team, own, step) for team, own in zip(teams, shops, strict=True)]
