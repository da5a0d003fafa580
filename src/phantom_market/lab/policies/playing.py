"""Lets policies run the sellers of one marketplace, a step at a time.

Evaluation and training both use it. Sellers with the same policy are one `Player`, whose code is compiled once.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from phantom_market.lab.policies.base import Policy, View, view_of
from phantom_market.market.dynamics import ShopState, Step
from phantom_market.market.marketplace import stepping
from phantom_market.market.marketplace.stepping import Team
from phantom_market.market.marketplace.yardsticks import best_reply
from phantom_market.market.params import Market
from phantom_market.shop.settings import POLICY_SETTINGS, Settings


class Entrant(NamedTuple):
    """A policy for one seat. Of its `settings`, only those count that say what it sees and how it acts."""

    policy: Policy
    settings: Settings


class Player(struct.PyTreeNode):
    policy: Policy
    settings: Settings = struct.field(pytree_node=False)
    seats: tuple[int, ...] = struct.field(pytree_node=False)

    @property
    def team(self) -> Team:
        return Team(self.settings, np.array(self.seats))


class Playing(NamedTuple):
    """A player's sellers between two steps. Every array has a leading axis of its seats."""

    shops: ShopState
    view: View
    memory: Any


def players_of(settings: Settings, entrants: Sequence[Entrant], first_seat: int = 0) -> tuple[Player, ...]:
    """Seats the `entrants` in turn, in a marketplace with these `settings`."""
    seats: dict[int, list[int]] = {}
    for seat, entrant in enumerate(entrants, first_seat):
        seats.setdefault(id(entrant), []).append(seat)

    def player(taken: list[int]) -> Player:
        policy, own = entrants[taken[0] - first_seat]
        acting = {name: getattr(own, name) for name in POLICY_SETTINGS}
        return Player(policy, dataclasses.replace(settings, **acting), tuple(taken))

    return tuple(map(player, seats.values()))


def begin(player: Player, market: Market, oracle_objective: jax.Array, key: jax.Array, history: int | None) -> Playing:
    """If any seller of a marketplace has a `history`, all need one, if only of 0 steps."""
    shops = stepping.open_shops(player.team, market, oracle_objective, key, lambda _: history)
    return with_shops(player, shops)


def begin_all(
    players: Sequence[Player], market: Market, oracle_objective: jax.Array, key: jax.Array
) -> tuple[Playing, ...]:
    """For an episode that is to be scored."""
    return tuple(begin(player, market, oracle_objective, key, player.settings.history or None) for player in players)


def with_shops(player: Player, shops: ShopState) -> Playing:
    """Before the first step of these `shops`."""
    settings, policy = player.settings, player.policy
    view = jax.vmap(functools.partial(view_of, settings))(shops)
    if policy.knows_oracle:
        return Playing(shops, view, shops.prices)
    return Playing(shops, view, jax.vmap(functools.partial(policy.start, settings.as_believed))(view))


def act(player: Player, now: Playing, key: jax.Array) -> tuple[jax.Array, Any]:
    """The actions (T, action_size) and the next memory. A policy that knows the market remembers its best reply."""
    settings, memory = player.settings, now.memory
    if player.policy.knows_oracle:
        shops = jax.lax.stop_gradient(now.shops)
        memory = jax.vmap(functools.partial(best_reply, settings))(shops.market, shops.part_states, shops.prices).prices

    def act_one(memory: Any, view: View, key: jax.Array) -> tuple[jax.Array, Any]:
        action, memory = player.policy.act(settings.as_believed, memory, view, key)
        return jnp.broadcast_to(jnp.asarray(action), (settings.action_size(len(view.prices)),)), memory

    return jax.vmap(act_one)(memory, now.view, stepping.seller_keys(player.team, key, "policies"))


def after(player: Player, step: Step, memory: Any) -> Playing:
    traffic = step.traffic if player.policy.needs_clicks else step.recorded
    return Playing(step.state, jax.vmap(functools.partial(view_of, player.settings))(step.state, traffic), memory)
