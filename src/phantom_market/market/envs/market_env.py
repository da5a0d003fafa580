"""`MarketEnv` offers one market as a Brax environment."""

from __future__ import annotations

import copy
import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import Any

from phantom_market.market.envs import shim  # noqa: F401  # isort: skip  (It must come before Brax.)

import jax
import jax.numpy as jnp
from brax import envs
from brax.envs.base import PipelineEnv, State
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.market import dynamics
from phantom_market.market.books import expected_books, metric_names
from phantom_market.market.declarations import default_observation, features_to_show
from phantom_market.market.oracle import Oracle, find_oracle, oracle_settings
from phantom_market.market.params import Market, make_market
from phantom_market.market.parts.base import Dynamic
from phantom_market.market.populations.fitness import nobody_buys_in, prospects
from phantom_market.market.populations.solved import nobody_buys
from phantom_market.market.runtime.patches import patch_target
from phantom_market.market.runtime.programs import in_32_bits
from phantom_market.shop.actions import action_mask
from phantom_market.shop.behaviour import load_behaviour
from phantom_market.shop.settings import BEHAVIOURS, make_settings

_prospects = jax.jit(prospects, static_argnums=0)


class MarketEnv(PipelineEnv):
    """A shop that sets prices for people and AI agents, with the market as `sys`.

    `settings` are the fields of `Settings`; a behaviour may also be the path of its file. Without a
    `market`, it is the default one, with `n_products` and your own `parts`.
    `reset` copies the market into the state and `step` reads it there, so one compiled step
    serves every market. The time limit is left to Brax's `EpisodeWrapper`, which makes it a
    truncation: `done` here always means that the margin collapsed.
    """

    @in_32_bits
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
        version = settings.get("observation_version") or default_observation(market.parts)
        self.settings = make_settings(settings | read | {"observation_version": version})
        shown = features_to_show(market.parts, self.settings.part_features)
        self.settings = dataclasses.replace(self.settings, part_features=shown)
        if self.settings.history or self.settings.train_history:
            raise InputError("A MarketEnv's episodes have no history. Leave it out, or use train and evaluate.")
        if self.settings.sellers > 1:
            raise InputError(f"sellers is {self.settings.sellers}, but a MarketEnv has one. Use MarketplaceEnv.")
        super().__init__(sys=market, backend=backend)
        self._has_own_length = settings.get("episode_length") is not None
        if not isinstance((best := self.oracle()).objective, jax.core.Tracer):
            canonical = market.canonical()
            for part in market.parts:  # `replace` checks nothing, and these would go wrong without a word.
                if isinstance(part, Dynamic):
                    part.check(canonical.columns())
            found = _prospects(oracle_settings(self.settings), canonical, best.prices)
            if nobody_buys_in(self.settings, canonical, best.objective, found):
                raise nobody_buys("The market", canonical, best.objective)

    def __getstate__(self) -> dict[str, Any]:
        """Less Brax's physics: a module, which cannot be copied, and which a market never uses."""
        return vars(self) | {"_pipeline": None}

    def reset(self, rng: jax.Array, market: Market | None = None) -> State:
        """Starts an episode in `sys`, or in `market`, which may be traced."""
        return _with_usual_floats(self._begin(self.sys if market is None else market, rng))

    @in_32_bits
    def _begin(self, market: Market, rng: jax.Array) -> State:
        market = market.canonical()
        start_key, step_key = jax.random.split(rng)
        shop = dynamics.open_shop(
            market, find_oracle(self.settings, market).objective, start_key, self.settings.layout, None, self.settings
        )
        zero = jnp.zeros((), jnp.float32)
        # The key is in `info`, which `AutoResetWrapper` leaves alone, so no episode replays another's noise.
        return State(
            shop,
            dynamics.observe(self.settings, shop),
            zero,
            zero,
            dict.fromkeys(metric_names(market), zero),
            {"key": step_key},
        )

    def step(self, state: State, action: jax.Array) -> State:
        if jnp.size(action) not in (1, self.settings.action_size(state.pipeline_state.market.n_products)):
            raise InputError(f"The action has shape {jnp.shape(action)}, but it must be ({self.action_size},).")
        after = _with_usual_floats(self._advance(state.pipeline_state, state.info["key"], action))
        merged = {"metrics": {**state.metrics, **after.metrics}, "info": {**state.info, **after.info}}
        return state.replace(**vars(after) | merged)

    @in_32_bits
    def _advance(self, shop: dynamics.ShopState, key: jax.Array, action: jax.Array) -> State:
        key, step_key = jax.random.split(key)
        step = dynamics.advance(self.settings, shop, jnp.ravel(jnp.asarray(action)), step_key)
        # A user's randomizer can make a market without buyers; its reward is 0 rather than NaN.
        unit = step.state.oracle_objective
        return State(
            pipeline_state=step.state,
            obs=dynamics.observe(self.settings, step.state),
            reward=jnp.where(unit > 0, step.books.metrics["objective"] / unit, 0.0),
            done=step.terminated.astype(jnp.float32),
            metrics=step.books.metrics,
            info={"key": key},
        )

    @in_32_bits
    def expected_step(self, prices: Any, previous_prices: Any = None) -> dict[str, jax.Array]:
        """The metrics of the mean traffic at `prices`, a number or (P,), at rest and at the adversary's share."""
        market = self.sys.canonical()
        now, before = (
            jnp.broadcast_to(jnp.asarray(value, jnp.float32), (market.n_products,))
            for value in (prices, prices if previous_prices is None else previous_prices)
        )
        return expected_books(self.settings, market, now, before).metrics

    @in_32_bits
    def oracle(self) -> Oracle:
        """The best constant prices (P,), and their expected objective per step."""
        return find_oracle(self.settings, self.sys.canonical())

    def action_mask(self, state: State) -> jax.Array:
        """bool (action_size, levels): the legal levels in the discrete modes."""
        if not self.settings.is_discrete:
            raise InputError("Continuous actions have no mask. Use action='levels' or action='uniform'.")
        return action_mask(self.settings, dynamics.observe(self.settings, state.pipeline_state))

    @in_32_bits
    def render(
        self, trajectory: Sequence[Any], height: int = 240, width: int = 320, camera: str | None = None
    ) -> list[NDArray] | NDArray:
        """One RGB frame (height, width, 3) for each state or `pipeline_state`: its prices against the oracle's.

        It also shows any stock, competitor's price, remembered price and waiting agents.
        """
        from phantom_market.market.envs.frames import frames

        is_many = isinstance(trajectory, Sequence)
        shops: list[Any] = [
            getattr(state, "pipeline_state", state) for state in (trajectory if is_many else [trajectory])
        ]
        pictures = frames(self.settings, shops, height, width)
        return pictures if is_many else pictures[0]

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


def _with_usual_floats(state: State) -> State:
    """With `jax_enable_x64`, Brax's wrappers and trainers need these to be float64, as their own are."""
    shown = {name: getattr(state, name) for name in ("obs", "reward", "done", "metrics")}
    return state.replace(**jax.tree.map(lambda x: x.astype(float), shown))


def _with_time_limit(env: Any, episode_length: int) -> Any:
    """What Brax's `EpisodeWrapper` is to wrap, so that the observation's clock runs to the wrapper's limit."""
    market = getattr(env, "unwrapped", None)
    if not isinstance(market, MarketEnv) or market.episode_length == episode_length:
        return env
    if env is market and not market._has_own_length:  # As in `envs.create`, which tells the environment nothing.
        market = copy.copy(market)
        market.settings = dataclasses.replace(market.settings, episode_length=episode_length)
        return market
    warnings.warn(
        f"Brax ends episodes after {episode_length} steps, but the market's observation is made for "
        f"{market.episode_length}. Give both the same length: MarketEnv(episode_length={episode_length}).",
        stacklevel=3,
    )
    return env


def _tell_markets_of_time_limits(wrapper: Any) -> None:
    """Brax has no hook for this. Other environments are wrapped as before."""
    init = wrapper.__init__

    @functools.wraps(init)
    def telling(self: Any, env: Any, episode_length: int, *rest: Any, **named: Any) -> None:
        init(self, _with_time_limit(env, episode_length), episode_length, *rest, **named)

    wrapper.__init__ = telling


envs.register_environment("phantom", MarketEnv)
_tell_markets_of_time_limits(patch_target(envs, "training.EpisodeWrapper"))
