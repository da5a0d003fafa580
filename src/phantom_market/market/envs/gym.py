"""Offers the market to Gymnasium, as `MarketGymEnv` and the much faster batched `MarketVectorEnv`."""

from __future__ import annotations

import operator
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from phantom_market.common.errors import InputError, missing_extra
from phantom_market.common.rules import SHARE, choice, count
from phantom_market.market.envs.batched import PopulationEnv, make_shard
from phantom_market.market.envs.market_env import MarketEnv
from phantom_market.market.params import Market
from phantom_market.market.populations.solved import MarketSet, solve
from phantom_market.shop.actions import action_mask

try:
    import gymnasium
except ImportError as error:
    raise missing_extra("gymnasium", "gym") from error
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

_METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 10}


def _prepare(market: Market | None, settings: dict[str, Any]) -> tuple[MarketEnv, MarketSet]:
    """From one market or a population: a Brax environment for its settings, and the markets with their oracles."""
    is_population = market is not None and np.ndim(market.alpha) > 0
    env = MarketEnv(market.take(0) if market is not None and is_population else market, **settings)
    markets: Any = market if is_population else jax.tree.map(lambda field: field[None], env.sys)
    return env, solve(env.settings, jax.vmap(Market.canonical)(markets), "markets")


def spaces_of(env: Any) -> tuple[spaces.Box, spaces.Space]:
    """For one seller of a `MarketEnv` or a `MarketplaceEnv`."""
    # Features are of order 1, but a lone long session can make one large, so the bound is only nominal.
    limit, levels = np.finfo(np.float32).max, env.settings.action_levels
    observations = spaces.Box(-limit, limit, (env.observation_size,), np.float32)
    if env.settings.action == "continuous":
        return observations, spaces.Box(-1.0, 1.0, (env.action_size,), np.float32)
    is_uniform = env.settings.action == "uniform"
    return observations, spaces.Discrete(levels) if is_uniform else spaces.MultiDiscrete([levels] * env.action_size)


def _masks(env: MarketEnv, obs: Any) -> NDArray:
    if not env.settings.is_discrete:
        return np.ones((*obs.shape[:-1], env.action_size), bool)
    return np.array(_action_mask(env.settings, obs)).reshape(*obs.shape[:-1], -1)


_action_mask = jax.jit(action_mask, static_argnums=0)


def _render_mode(given: str | None) -> str | None:
    return given and choice(*_METADATA["render_modes"])("render_mode", given)


def _begun(state: Any) -> Any:
    if state is None:
        raise gymnasium.error.ResetNeeded("Call reset() first.")
    return state


class Compiled:
    """Can be copied and pickled: the copy makes its own compiled functions."""

    _state: Any

    def _compile(self) -> None:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not isinstance(value, jax.stages.Wrapped)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._compile()


class MarketGymEnv(Compiled, gymnasium.Env):
    """One shop. `market` is a `Market`, or a population that each reset draws from; `settings` are `MarketEnv`'s."""

    metadata = _METADATA

    def __init__(self, market: Market | None = None, render_mode: str | None = None, **settings: Any) -> None:
        self.render_mode, self._state = _render_mode(render_mode), None
        self._env, self._markets = _prepare(market, settings)
        self.observation_space, self.action_space = spaces_of(self._env)
        self._compile()

    def _compile(self) -> None:
        self._reset, self._step = jax.jit(self._env.reset), jax.jit(self._env.step)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray, dict[str, Any]]:
        super().reset(seed=seed)
        market = self._markets.markets.take(self.np_random.integers(len(self._markets)))
        self._state = self._reset(self.np_random.integers(2**32, size=2, dtype=np.uint32), market)
        return np.array(self._state.obs, np.float32), {}

    def step(self, action: Any) -> tuple[NDArray, float, bool, bool, dict[str, Any]]:
        """`info` holds the step's metrics, for analysis: a policy must not read `alpha_adv`."""
        self._state = state = self._step(_begun(self._state), np.asarray(action, np.float32).ravel())
        obs, reward, done, clock, metrics = jax.device_get(
            (state.obs, state.reward, state.done, state.pipeline_state.clock, state.metrics)
        )
        truncated = bool(clock >= self._env.episode_length and not done)
        return (
            np.array(obs, np.float32),
            float(reward),
            bool(done),
            truncated,
            {name: float(value) for name, value in metrics.items()},
        )

    def action_masks(self) -> NDArray:
        """bool (action_size * levels,), as sb3-contrib's MaskablePPO takes it. Continuous actions are all legal."""
        return _masks(self._env, _begun(self._state).obs)

    def render(self) -> Any:
        """With `render_mode="rgb_array"`, the frame that `MarketEnv.render` gives."""
        return self._env.render(_begun(self._state)) if self.render_mode else None


class MarketVectorEnv(Compiled, VectorEnv):
    """`num_envs` shops in one compiled step, which work through the population in turn.

    By default, an episode that ends is reset in the same step, with its last observation in `info["final_obs"]`.
    `autoreset_mode` takes Gymnasium's other two. `max_episode_steps` is its name for `episode_length`.
    `reward`, `discounting` and `stagger` are those of `PopulationEnv`.
    """

    metadata: dict[str, Any] = _METADATA | {"autoreset_mode": AutoresetMode.SAME_STEP}

    def __init__(
        self,
        num_envs: int = 1,
        market: Market | None = None,
        reward: str = "sampled",
        discounting: float = 0.9,
        stagger: bool = False,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        **settings: Any,
    ) -> None:
        self.num_envs, self.render_mode = count(1, 2**24)("num_envs", num_envs), _render_mode(render_mode)
        self.autoreset_mode = _autoreset_mode(autoreset_mode)
        self.metadata = self.metadata | {"autoreset_mode": self.autoreset_mode}
        if (
            max_episode_steps is not None
            and settings.setdefault("episode_length", max_episode_steps) != max_episode_steps
        ):
            raise InputError(
                f"max_episode_steps is {max_episode_steps} and episode_length is {settings['episode_length']}, "
                "but they are two names for the same limit. Leave one out."
            )
        self._env, markets = _prepare(market, settings)
        self.single_observation_space, self.single_action_space = spaces_of(self._env)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        rewards = choice("sampled", "expected", "shaped")("reward", reward), SHARE("discounting", discounting)
        self._shops = PopulationEnv(self._env.settings, markets, *rewards, per_product=True, stagger=stagger)
        self._shard, self._state = make_shard(markets), None
        self._compile()

    def _compile(self) -> None:
        shops = self._shops
        self._start, self._restart = jax.jit(shops.start, static_argnums=2), jax.jit(shops.restart)
        self._step = jax.jit(shops.step_all_but)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray, dict[str, Any]]:
        """With `options={"reset_mask": mask}`, only those environments."""
        wanted = (options or {}).get("reset_mask")
        if wanted is not None and (np.shape(wanted), np.asarray(wanted).dtype) != ((self.num_envs,), bool):
            raise InputError(f"reset_mask must be {self.num_envs} booleans, but it is {wanted!r}. Give one for each.")
        super().reset(seed=seed)
        key = self.np_random.integers(2**32, size=2, dtype=np.uint32)
        if wanted is None or (np.all(wanted) and (self._state is None or seed is not None)):
            self._state = self._start(self._shard, key, self.num_envs)
            # The shops always restart at once. `_ended` are those whose fresh episode has not been shown yet.
            self._ended, self._obs = np.zeros(self.num_envs, bool), np.array(self._state.obs)
            return self._obs.copy(), {}
        state, wanted = _begun(self._state), np.asarray(wanted)
        if seed is not None:
            state = state.replace(info=state.info | {"key": key})
        self._state = self._restart(state, wanted if seed is not None else wanted & ~self._ended)
        self._ended, self._obs = self._ended & ~wanted, np.where(wanted[:, None], self._state.obs, self._obs)
        return self._obs.copy(), {}

    def step(self, actions: Any) -> tuple[NDArray, NDArray, NDArray, NDArray, dict[str, Any]]:
        state, actions = _begun(self._state), np.asarray(actions, np.float32).reshape(self.num_envs, -1)
        if self.autoreset_mode == AutoresetMode.DISABLED and self._ended.any():
            raise gymnasium.error.ResetNeeded('An episode has ended. Call reset(options={"reset_mask": ...}).')
        self._before = state.pipeline_state.shop
        self._state = state = self._step(state, actions, self._ended)
        done, truncated, info = np.asarray(state.done) > 0, np.asarray(state.info["truncation"]) > 0, {}
        self._obs = np.asarray(state.obs)
        if self.autoreset_mode != AutoresetMode.SAME_STEP:
            self._ended, self._obs = done, np.where(done[:, None], state.info["final_obs"], self._obs)
        elif done.any():
            info = {
                "final_obs": np.array(state.info["final_obs"]),
                "_final_obs": done,
                "final_info": {},
                "_final_info": done,
            }
        return self._obs.copy(), np.array(state.reward), done & ~truncated, truncated, info

    def action_masks(self) -> NDArray:
        """bool (num_envs, action_size * levels)."""
        _begun(self._state)
        return _masks(self._env, self._obs)

    def render(self) -> tuple[NDArray, ...] | None:
        if self.render_mode is None:
            return None
        now = last = _begun(self._state).pipeline_state.shop
        if self._ended.any():
            last = self._before.replace(prices=self._state.info["final_prices"], clock=self._before.clock + 1)
        shops = jax.device_get((now, last))
        shown = [jax.tree.map(operator.itemgetter(i), shops[int(ended)]) for i, ended in enumerate(self._ended)]
        return tuple(self._env.render(shown))


def _autoreset_mode(given: AutoresetMode | str) -> AutoresetMode:
    modes = {mode.name.lower(): mode for mode in AutoresetMode}
    known = {mode.value: mode for mode in AutoresetMode} | {mode: mode for mode in AutoresetMode}
    return known.get(given) or modes[choice(*modes)("autoreset_mode", given)]
