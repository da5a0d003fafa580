"""`MarketEnv`: the market as a Brax environment."""

from __future__ import annotations

from typing import Any

from phantom_market.envs import shim  # noqa: F401  # isort: skip  (It must come before Brax.)

import jax
import jax.numpy as jnp
from brax import envs
from brax.envs.base import PipelineEnv, State

from phantom_market.core.errors import InputError
from phantom_market.files.behaviours import load_behaviour
from phantom_market.market import dynamics
from phantom_market.market.books import METRICS, expected_books
from phantom_market.market.oracle import Oracle, find_oracle, has_buyers
from phantom_market.market.params import Market, make_market
from phantom_market.market.parts import BUILT_IN
from phantom_market.populations.solved import nobody_buys
from phantom_market.shop.actions import action_mask
from phantom_market.shop.settings import BEHAVIOURS, make_settings


class MarketEnv(PipelineEnv):
    """A shop that sets prices for people and AI agents, with the market as `sys`.

    `settings` are the fields of `Settings`; a behaviour may also be the path of its file. Without a
    `market`, it is the default one, with `n_products` and your own `parts`.
    `reset` copies the market into the state and `step` reads it there, so one compiled step
    serves every market. The time limit is left to Brax's `EpisodeWrapper`, which makes it a
    truncation: `done` here always means that the margin collapsed.
    """

    def __init__(
        self, market: Market | None = None, *, n_products: int | None = None, parts: Any = None, **settings: Any
    ) -> None:
        # Brax passes its physics backend to every registered environment; a market has no physics.
        backend = settings.pop("backend", "generalized")
        if market is not None and parts is not None:
            raise InputError("A market carries its own parts. Give parts= to make_market, and not here as well.")
        market = make_market(n_products=n_products, parts=parts) if market is None else market
        if not isinstance(market, Market) or jnp.ndim(market.alpha):
            raise InputError("market must be one Market. Use make_market(...), or population.take(i).")
        if n_products not in (None, market.n_products):
            raise InputError(f"n_products is {n_products}, but the market has {market.n_products}. Leave it out.")
        read = {name: load_behaviour(settings[name]) for name in BEHAVIOURS if settings.get(name) is not None}
        version = settings.get("observation_version") or 1 + any(part in BUILT_IN for part in market.parts)
        self.settings = make_settings(settings | read | {"observation_version": version})
        if self.settings.history or self.settings.train_history:
            raise InputError("A MarketEnv's episodes have no history. Leave it out, or use train and evaluate.")
        super().__init__(sys=market, backend=backend)
        if not isinstance(objective := self.oracle().objective, jax.core.Tracer):
            canonical = market.canonical()
            if not has_buyers(self.settings, canonical, objective):
                raise nobody_buys("The market", canonical, objective)

    def reset(self, rng: jax.Array, market: Market | None = None) -> State:
        """Starts an episode in `sys`, or in `market`, which may be traced."""
        market = (self.sys if market is None else market).canonical()
        start_key, step_key = jax.random.split(rng)
        shop = dynamics.open_shop(market, find_oracle(self.settings, market).objective, start_key, self.settings.layout)
        zero = jnp.zeros((), jnp.float32)
        # The key is in `info`, which `AutoResetWrapper` leaves alone, so no episode replays another's noise.
        return State(
            shop, dynamics.observe(self.settings, shop), zero, zero, dict.fromkeys(METRICS, zero), {"key": step_key}
        )

    def step(self, state: State, action: jax.Array) -> State:
        if jnp.size(action) not in (1, self.settings.action_size(state.pipeline_state.market.n_products)):
            raise InputError(f"The action has shape {jnp.shape(action)}, but it must be ({self.action_size},).")
        key, step_key = jax.random.split(state.info["key"])
        step = dynamics.advance(self.settings, state.pipeline_state, jnp.ravel(jnp.asarray(action)), step_key)
        # A user's randomizer can make a market without buyers; its reward is 0 rather than NaN.
        unit = step.state.oracle_objective
        return state.replace(
            pipeline_state=step.state,
            obs=dynamics.observe(self.settings, step.state),
            reward=jnp.where(unit > 0, step.books.metrics["objective"] / unit, 0.0),
            done=step.terminated.astype(jnp.float32),
            metrics={**state.metrics, **step.books.metrics},
            info={**state.info, "key": key},
        )

    def expected_step(self, prices: Any, previous_prices: Any = None) -> dict[str, jax.Array]:
        """The metrics of the mean traffic at `prices`, a number or (P,), at rest and at the adversary's share."""
        market = self.sys.canonical()
        now, before = (
            jnp.broadcast_to(jnp.asarray(value, jnp.float32), (market.n_products,))
            for value in (prices, prices if previous_prices is None else previous_prices)
        )
        return expected_books(self.settings, market, now, before).metrics

    def oracle(self) -> Oracle:
        """The best constant prices (P,), and their expected objective per step."""
        return find_oracle(self.settings, self.sys.canonical())

    def action_mask(self, state: State) -> jax.Array:
        """bool (action_size, levels): the legal levels in the discrete modes."""
        if not self.settings.is_discrete:
            raise InputError("Continuous actions have no mask. Use action='levels' or action='uniform'.")
        return action_mask(self.settings, dynamics.observe(self.settings, state.pipeline_state))

    @property
    def episode_length(self) -> int:
        return self.settings.episode_length

    @property
    def observation_size(self) -> int:
        return self.settings.layout.size(self.sys.n_products)

    @property
    def action_size(self) -> int:
        return self.settings.action_size(self.sys.n_products)

    @property
    def dt(self) -> jax.Array:
        return jnp.ones(())


envs.register_environment("phantom", MarketEnv)
