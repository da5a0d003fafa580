"""`MarketplacesEnv` is the training environment of a run with several sellers.

To a learner, its own sellers are just rows of the batch. Without rivals it has every seat of each marketplace, in rows
that follow each other. With rivals it has the first seat, and their fixed policies play inside the environment.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from phantom_market.lab.policies import playing
from phantom_market.market import noise
from phantom_market.market.dynamics import ShopState, Step
from phantom_market.market.envs.batched import PopulationEnv
from phantom_market.market.marketplace import stepping
from phantom_market.market.params import Market


class MarketplacesEnv(PopulationEnv):
    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self.shops_per_market = self.settings.sellers - len(self.population.rivals)
        self._team = stepping.Team(self.settings, np.arange(self.shops_per_market))
        self._rivals = playing.players_of(self.settings, self.population.rivals, self.shops_per_market)

    def _open_shops(self, markets: Market, oracle_objective: jax.Array, keys: jax.Array) -> ShopState:
        def open_one(market: Market, oracle_objective: jax.Array, key: jax.Array) -> tuple[ShopState, Any]:
            shops = stepping.open_shops(self._team, market, oracle_objective, key, self._history)
            history = None if shops.history is None else 0
            return shops, tuple(playing.begin(rival, market, oracle_objective, key, history) for rival in self._rivals)

        shops, rivals = jax.vmap(open_one)(markets, oracle_objective, keys)
        return _as_rows(shops).replace(rivals=rivals)

    def _advance(self, shops: ShopState, action: jax.Array, keys: jax.Array) -> Step:
        def advance_one(own: ShopState, action: jax.Array, rivals: Any, key: jax.Array) -> tuple[Step, Any]:
            moves = [playing.act(*each, key) for each in zip(self._rivals, rivals, strict=True)]
            step, *theirs = stepping.advance(
                [self._team, *(rival.team for rival in self._rivals)],
                [own, *(rival.shops for rival in rivals)],
                [action, *(action for action, _ in moves)],
                key,
            )
            return step, tuple(map(playing.after, self._rivals, theirs, [memory for _, memory in moves]))

        own, action, keys = self._by_marketplace((shops.replace(rivals=()), action, keys))
        step, rivals = jax.vmap(advance_one)(own, action, shops.rivals, keys[:, 0])
        step = _as_rows(step)
        return step._replace(state=step.state.replace(rivals=rivals))

    def _learning(self, policy: Callable[..., jax.Array], key: jax.Array, n_envs: int) -> tuple[Any, Any]:
        """In each marketplace, one seller learns from its own reward, and takes the others' policy as given.

        If the gradient also reached the shared weights through the others, it would be that of a cartel.
        """
        if (sellers := self.shops_per_market) == 1:
            return policy, True
        seat = (sellers * noise.uniform(noise.named_key(key, "learning seat"), n_envs // sellers)).astype(jnp.int32)
        learner_first, by_seat = (stepping.from_seat(way * seat[:, None], sellers)[..., None] for way in (1, -1))

        def act(obs: jax.Array, *more: Any) -> jax.Array:
            obs = jnp.take_along_axis(self._by_marketplace(obs), learner_first, axis=1)
            others = _as_rows(obs[:, 1:])
            given, weights = jax.closure_convert(lambda obs: policy(obs, *more), others)
            theirs = given(others, *jax.lax.stop_gradient(weights)).reshape(len(obs), sellers - 1, -1)
            actions = jnp.concatenate([policy(obs[:, 0], *more)[:, None], theirs], axis=1)
            return _as_rows(jnp.take_along_axis(actions, by_seat, axis=1))

        return act, (seat[:, None] == np.arange(sellers)).ravel()

    def _by_marketplace(self, rows: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf.reshape(-1, self.shops_per_market, *leaf.shape[1:]), rows)


def _as_rows(by_marketplace: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.reshape(leaf.shape[0] * leaf.shape[1], *leaf.shape[2:]), by_marketplace)
