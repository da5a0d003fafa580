"""Plays episodes with noise added to a policy's actions, and keeps them as a dataset of transitions."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from numpy.typing import NDArray

from phantom_market.lab.datasets import Dataset
from phantom_market.lab.evaluation.chosen_markets import Chosen
from phantom_market.lab.evaluation.episodes import episode_keys
from phantom_market.lab.evaluation.policy_checks import check_played, check_policy
from phantom_market.lab.evaluation.rollouts import EpisodeState, begin, play, proceed
from phantom_market.lab.evaluation.subjects import Subject, own_settings
from phantom_market.lab.policies.base import Policy, View
from phantom_market.market.params import Market
from phantom_market.market.runtime.chunks import in_chunks
from phantom_market.market.runtime.programs import in_32_bits
from phantom_market.shop.actions import action_towards, price_factors
from phantom_market.shop.settings import Settings

# Keeps logged episodes apart from those that policies are scored on.
_STREAM = 0x10665


class Noisy(Policy):
    """`inner`, acting in its own mode `inner_settings`, as a continuous policy with noise."""

    inner: Policy
    noise: float
    inner_settings: Settings = struct.field(pytree_node=False)

    @property
    def knows_oracle(self) -> bool:  # type: ignore[override]
        return self.inner.knows_oracle

    @property
    def needs_clicks(self) -> bool:  # type: ignore[override]
        return self.inner.needs_clicks

    def start(self, settings: Settings, view: View) -> Any:
        return self.inner.start(self.inner_settings, view)

    def act(self, settings: Settings, memory: Any, view: View, key: jax.Array) -> tuple[jax.Array, Any]:
        inner_key, noise_key = jax.random.split(key)
        action, memory = self.inner.act(self.inner_settings, memory, view, inner_key)
        factors = jnp.broadcast_to(price_factors(self.inner_settings, action), view.prices.shape)
        noisy = action_towards(settings, factors, view.obs) + self.noise * jax.random.normal(noise_key, factors.shape)
        return jnp.clip(noisy, -1.0, 1.0), memory


def _episode(
    settings: Settings, policy: Policy, seed: int, market: Market, oracle: Any, number: Any
) -> dict[str, jax.Array]:
    start_key, steps_key = episode_keys(seed, number, 0, _STREAM)

    def one_step(now: EpisodeState, clock: jax.Array) -> tuple[EpisodeState, dict[str, jax.Array]]:
        after, action, step = proceed(settings, policy, now, jax.random.fold_in(steps_key, clock))
        return after, {
            "observations": now.view.obs,
            "actions": action,
            "rewards": step.books.metrics["objective"] / oracle.objective,
            "product_rewards": step.books.by_product / oracle.objective,
            "next_observations": after.view.obs,
            "terminated": step.terminated,
            "truncated": (clock == settings.episode_length - 1) & ~step.terminated,
            "alive": now.alive,
        }

    first = begin(settings, policy, market, oracle, start_key)
    return jax.lax.scan(one_step, first, jnp.arange(settings.episode_length))[1]


@in_32_bits
def log_episodes(subject: Subject, chosen: Chosen, episodes: int, noise: float, seed: int) -> Dataset:
    """Plays and logs the episodes. Episode i is played in market i modulo the number of markets."""
    markets, policy = chosen.solved(), subject.load()
    own = own_settings(policy, chosen.settings)
    if not subject.is_ours:
        check_policy(subject.name, own, policy, markets)
        check_played(subject.name, own, markets, play(own, policy, markets.first(episodes)))
    noisy, settings = Noisy(policy, noise, own.as_believed), dataclasses.replace(own, action="continuous", history=0)
    compiled = jax.jit(jax.vmap(functools.partial(_episode, settings, noisy, seed)))

    def chunk(numbers: NDArray) -> dict[str, jax.Array]:
        market, oracle = jax.tree.map(lambda column: column[numbers % len(markets)], (markets.markets, markets.oracle))
        return compiled(market, oracle, numbers)

    steps = in_chunks(chunk, episodes, min(episodes, 256, max(1, 2**21 // settings.n_sessions)))
    alive = steps.pop("alive")
    scale = np.array([settings.action_scale_low, settings.action_scale_high])
    arrays = {name: steps.pop(name)[alive] for name in list(steps)}
    return Dataset(**arrays, action_scale=scale, part_features=settings.part_features or ())
