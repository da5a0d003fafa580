"""`MarketplaceEnv` offers one marketplace as a pair of pure JAX functions, `reset` and `step`."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from phantom_market.market.envs import shim  # noqa: F401  # isort: skip  (It must come before Brax.)

import jax
import jax.numpy as jnp
import numpy as np
from brax.envs.base import State

from phantom_market.common.demand import MAX_SELLERS
from phantom_market.common.errors import InputError
from phantom_market.common.rules import choice, count
from phantom_market.market import dynamics
from phantom_market.market.books import metric_names
from phantom_market.market.declarations import as_a_seller_has, default_observation
from phantom_market.market.dynamics import ShopState
from phantom_market.market.envs.market_env import MarketEnv
from phantom_market.market.marketplace import stepping
from phantom_market.market.marketplace.yardsticks import Yardsticks, find_yardsticks
from phantom_market.market.oracle import find_oracle
from phantom_market.market.params import Market, make_market
from phantom_market.market.populations.named import NAMED_MARKETS, named_fields, products_in_named
from phantom_market.market.runtime.programs import in_32_bits
from phantom_market.shop.settings import NO_FLOOR, make_settings

_find_yardsticks = jax.jit(find_yardsticks, static_argnums=0)


class MarketplaceEnv:
    """Several `sellers` of the same products, who set their prices at the same time.

    `market` is a `Market`, or the name of one such as `"calvano"`. `settings` are those of `MarketEnv`.
    `reset` and `step` work under `jit`, `vmap` and `grad`. They take and give Brax's `State`, in which `obs`, `reward`,
    `done` and each metric have a leading axis of sellers. A reward is the seller's objective, divided by its weight
    times what a lone seller's oracle earns. `done` is 1 from the time limit on, and nothing resets by itself.
    """

    def __init__(self, market: Market | str | None = None, sellers: int = 2, **settings: Any) -> None:
        self.sellers = count(2, MAX_SELLERS)("sellers", sellers)
        if isinstance(market, str):
            name = choice(*NAMED_MARKETS)("market", market)
            sizes = {"n_products": settings.pop("n_products", products_in_named(name))}
            market = make_market(**sizes, parts=settings.pop("parts", None), **named_fields(name, self.sellers))
        # For its refusal of a margin floor.
        make_settings({"sellers": self.sellers, "margin_floor": settings.pop("margin_floor", NO_FLOOR)})
        lone = MarketEnv(market, margin_floor=NO_FLOOR, **settings)
        version = settings.get("observation_version") or default_observation(as_a_seller_has(lone.sys.parts, sellers))
        self.market = lone.sys
        self.settings = dataclasses.replace(lone.settings, sellers=self.sellers, observation_version=version)
        stepping.check_marketplace(self.market, self.sellers)

    @in_32_bits
    def reset(self, rng: jax.Array, market: Market | None = None) -> State:
        """Starts an episode in the environment's own market, or in `market`, which may be traced."""
        market, (start_key, step_key) = (self.market if market is None else market).canonical(), jax.random.split(rng)
        unit = find_oracle(self.settings, market).objective
        shops = stepping.open_shops(self._team, market, unit, start_key, lambda _: None)
        zeros = jnp.zeros(self.sellers, jnp.float32)
        metrics = dict.fromkeys(metric_names(shops.market), zeros)
        return State(shops, self._observe(shops), zeros, zeros, metrics, {"key": step_key})

    @in_32_bits
    def step(self, state: State, actions: jax.Array) -> State:
        """`actions` are (sellers, action_size). The prices are then in `state.pipeline_state.prices`."""
        shape = self.sellers, self.settings.action_size(state.pipeline_state.prices.shape[-1])
        if (actions := jnp.asarray(actions)).shape != shape:
            raise InputError(f"The actions have the shape {actions.shape}, but it must be {shape}, by seller.")
        key, step_key = jax.random.split(state.info["key"])
        (step,) = stepping.advance([self._team], [state.pipeline_state], [actions], step_key)
        shops, metrics = step.state, step.books.metrics
        return state.replace(
            pipeline_state=shops,
            obs=self._observe(shops),
            reward=jnp.where(shops.oracle_objective > 0, metrics["objective"] / shops.oracle_objective, 0.0),
            done=(shops.clock >= self.settings.episode_length).astype(jnp.float32),
            metrics=state.metrics | metrics,
            info=state.info | {"key": key},
        )

    @in_32_bits
    def yardsticks(self) -> Yardsticks:
        """The `nash` and the `joint` prices, each (sellers, P). The first are NaN unless it `has_nash`."""
        market = self.market.canonical()
        found: Yardsticks = _find_yardsticks(self.settings, market, find_oracle(self.settings, market).prices)
        return found._replace(nash=jnp.where(found.has_nash, found.nash, jnp.nan))

    @property
    def observation_size(self) -> int:
        return self.settings.layout.size(self.market.n_products)

    @property
    def action_size(self) -> int:
        return self.settings.action_size(self.market.n_products)

    @property
    def _team(self) -> stepping.Team:
        return stepping.Team(self.settings, np.arange(self.sellers))

    def _observe(self, shops: ShopState) -> jax.Array:
        return jax.vmap(functools.partial(dynamics.observe, self.settings))(shops)
