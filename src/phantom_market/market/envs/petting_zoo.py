"""Offers a marketplace to PettingZoo, as `MarketplaceParallelEnv`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from phantom_market.common.errors import InputError, missing_extra
from phantom_market.market.envs.marketplace_env import MarketplaceEnv
from phantom_market.market.params import Market
from phantom_market.market.populations.solved import solve
from phantom_market.shop.actions import action_mask

try:
    from pettingzoo import ParallelEnv
except ImportError as error:
    raise missing_extra("pettingzoo", "pettingzoo") from error
from phantom_market.market.envs.gym import Compiled, spaces_of

# Something for each seller, by its name.
BySeller = dict[str, Any]


class MarketplaceParallelEnv(Compiled, ParallelEnv):
    """The agents are `seller_0`, `seller_1` and so on. They are all truncated together, at the time limit.

    `market` is a `Market`, the name of one, or a population that each reset draws from. The other arguments are those
    of `MarketplaceEnv`. A seller's info holds its `prices` and the step's metrics, for analysis. With discrete actions
    it also has an `action_mask`.
    """

    metadata: dict[str, Any] = {"name": "phantom_marketplace_v0", "render_modes": []}  # noqa: RUF012
    render_mode = None

    def __init__(self, market: Market | str | None = None, sellers: int = 2, **settings: Any) -> None:
        self._population = market if isinstance(market, Market) and np.ndim(market.alpha) else None
        self._env = MarketplaceEnv(self._population.take(0) if self._population else market, sellers, **settings)
        if self._population:
            self._population = solve(
                self._env.settings, jax.vmap(Market.canonical)(self._population), "markets"
            ).markets
        self.possible_agents = [f"seller_{seat}" for seat in range(self._env.sellers)]
        self.agents: list[str] = []
        spaces = {agent: spaces_of(self._env) for agent in self.possible_agents}
        self.observation_spaces = {agent: pair[0] for agent, pair in spaces.items()}
        self.action_spaces = {agent: pair[1] for agent, pair in spaces.items()}
        self._rng = np.random.default_rng()
        self._compile()

    def _compile(self) -> None:
        self._reset, self._step = jax.jit(self._env.reset), jax.jit(self._env.step)

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[BySeller, BySeller]:
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        market = self._population and self._population.take(self._rng.integers(len(self._population.alpha)))
        self._state = self._reset(self._rng.integers(2**32, size=2, dtype=np.uint32), market or self._env.market)
        self.agents = list(self.possible_agents)
        return self._by_seller(np.array(self._state.obs)), self._infos({})

    def step(self, actions: Mapping[str, Any]) -> tuple[BySeller, BySeller, BySeller, BySeller, BySeller]:
        if not self.agents:
            raise InputError("There is no episode under way, so there is nothing to step. Call reset() first.")
        size = self._env.action_size
        if wrong := [agent for agent in self.agents if agent not in actions or np.size(actions[agent]) != size]:
            raise InputError(f"{wrong[0]} has no action of size {size}, but every seller needs one. Give it one.")
        stacked = np.array([np.ravel(actions[agent]) for agent in self.agents], np.float32)
        self._state = state = self._step(self._state, stacked)
        obs, reward, is_over, metrics = jax.device_get((state.obs, state.reward, state.done > 0, state.metrics))
        self.agents = [] if is_over.all() else self.agents
        columns = np.array(obs), reward.tolist(), [False] * len(obs), is_over.tolist()
        observations, rewards, terminations, truncations = map(self._by_seller, columns)
        return observations, rewards, terminations, truncations, self._infos(metrics)

    def _infos(self, metrics: Mapping[str, NDArray]) -> BySeller:
        settings, prices = self._env.settings, np.array(self._state.pipeline_state.prices)
        infos: list[dict[str, Any]] = [
            {"prices": own, **{name: float(values[seat]) for name, values in metrics.items()}}
            for seat, own in enumerate(prices)
        ]
        if settings.is_discrete:
            for info, mask in zip(infos, action_mask(settings, np.array(self._state.obs)).astype(np.int8), strict=True):
                info["action_mask"] = mask[0] if settings.action == "uniform" else tuple(mask)
        return self._by_seller(infos)

    def _by_seller(self, values: Any) -> BySeller:
        return dict(zip(self.possible_agents, values, strict=True))
