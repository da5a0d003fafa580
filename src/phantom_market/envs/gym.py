"""The market for Gymnasium: `MarketGymEnv`, and the much quicker batched `MarketVectorEnv`."""

from __future__ import annotations

from typing import Any, ClassVar

import jax
import numpy as np
from numpy.typing import NDArray

from phantom_market.core.errors import missing_extra
from phantom_market.core.rules import SHARE, choice, count
from phantom_market.envs.batched import PopulationEnv, make_shard
from phantom_market.envs.market_env import MarketEnv
from phantom_market.market.params import Market
from phantom_market.populations.solved import MarketSet, solve
from phantom_market.shop.actions import action_mask

try:
    import gymnasium
except ImportError as error:
    raise missing_extra("gymnasium", "gym") from error
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space


def _prepare(market: Market | None, settings: dict[str, Any]) -> tuple[MarketEnv, MarketSet]:
    """From one market or a population: a Brax environment for its settings, and the markets with their oracles."""
    is_population = market is not None and np.ndim(market.alpha) > 0
    env = MarketEnv(market.take(0) if market is not None and is_population else market, **settings)
    markets: Any = market if is_population else jax.tree.map(lambda field: field[None], env.sys)
    return env, solve(env.settings, jax.vmap(Market.canonical)(markets), "markets")


def _spaces(env: MarketEnv) -> tuple[spaces.Box, spaces.Space]:
    # Features are of order 1, but a lone long session can make one large, so the bound is only nominal.
    limit, levels = np.finfo(np.float32).max, env.settings.action_levels
    observations = spaces.Box(-limit, limit, (env.observation_size,), np.float32)
    if env.settings.action == "continuous":
        return observations, spaces.Box(-1.0, 1.0, (env.action_size,), np.float32)
    is_uniform = env.settings.action == "uniform"
    return observations, spaces.Discrete(levels) if is_uniform else spaces.MultiDiscrete([levels] * env.action_size)


def _masks(env: MarketEnv, obs: jax.Array) -> NDArray:
    if not env.settings.is_discrete:
        return np.ones((*obs.shape[:-1], env.action_size), bool)
    return np.array(_action_mask(env.settings, obs)).reshape(*obs.shape[:-1], -1)


_action_mask = jax.jit(action_mask, static_argnums=0)


class MarketGymEnv(gymnasium.Env):
    """One shop. `market` is a `Market`, or a population that each reset draws from; `settings` are `MarketEnv`'s."""

    def __init__(self, market: Market | None = None, render_mode: None = None, **settings: Any) -> None:
        self._env, self._markets = _prepare(market, settings)
        self.observation_space, self.action_space = _spaces(self._env)
        self._reset, self._step = jax.jit(self._env.reset), jax.jit(self._env.step)
        self._state: Any = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray, dict[str, Any]]:
        super().reset(seed=seed)
        market = self._markets.markets.take(self.np_random.integers(len(self._markets)))
        self._state = self._reset(self.np_random.integers(2**32, size=2, dtype=np.uint32), market)
        return np.array(self._state.obs), {}

    def step(self, action: Any) -> tuple[NDArray, float, bool, bool, dict[str, Any]]:
        """`info` holds the step's metrics, for analysis: a policy must not read `alpha_adv`."""
        if self._state is None:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        self._state = state = self._step(self._state, np.asarray(action, np.float32).ravel())
        obs, reward, done, clock, metrics = jax.device_get(
            (state.obs, state.reward, state.done, state.pipeline_state.clock, state.metrics)
        )
        truncated = bool(clock >= self._env.episode_length and not done)
        return (
            np.array(obs),
            float(reward),
            bool(done),
            truncated,
            {name: float(value) for name, value in metrics.items()},
        )

    def action_masks(self) -> NDArray:
        """bool (action_size * levels,), as sb3-contrib's MaskablePPO takes it. Continuous actions are all legal."""
        return _masks(self._env, self._state.obs)


class MarketVectorEnv(VectorEnv):
    """`num_envs` shops in one compiled step, which work through the population in turn.

    An episode that ends is reset in the same step, with its last observation in `info["final_obs"]`.
    `reward`, `discounting` and `stagger` are those of `PopulationEnv`.
    """

    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.SAME_STEP}  # type: ignore[misc]

    def __init__(
        self,
        num_envs: int = 1,
        market: Market | None = None,
        reward: str = "sampled",
        discounting: float = 0.9,
        stagger: bool = False,
        **settings: Any,
    ) -> None:
        self.num_envs = count(1, 2**24)("num_envs", num_envs)
        self._env, markets = _prepare(market, settings)
        self.single_observation_space, self.single_action_space = _spaces(self._env)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        rewards = choice("sampled", "expected", "shaped")("reward", reward), SHARE("discounting", discounting)
        shops = PopulationEnv(self._env.settings, markets, *rewards, per_product=True, stagger=stagger)
        self._shard = make_shard(markets)
        self._start, self._step = jax.jit(shops.start, static_argnums=2), jax.jit(shops.step)
        self._state: Any = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self._start(self._shard, self.np_random.integers(2**32, size=2, dtype=np.uint32), self.num_envs)
        return np.array(self._state.obs), {}

    def step(self, actions: Any) -> tuple[NDArray, NDArray, NDArray, NDArray, dict[str, Any]]:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        self._state = state = self._step(self._state, np.asarray(actions, np.float32).reshape(self.num_envs, -1))
        done, truncated, info = np.asarray(state.done) > 0, np.asarray(state.info["truncation"]) > 0, {}
        if done.any():
            info = {
                "final_obs": np.array(state.info["final_obs"]),
                "_final_obs": done,
                "final_info": {},
                "_final_info": done,
            }
        return np.array(state.obs), np.array(state.reward), done & ~truncated, truncated, info

    def action_masks(self) -> NDArray:
        """bool (num_envs, action_size * levels)."""
        return _masks(self._env, self._state.obs)


gymnasium.register("Phantom-v0", entry_point=MarketGymEnv, vector_entry_point=MarketVectorEnv)
