"""Tunes the constants of `baseline:climb` on the wide validation markets, by the same gradients that train APG.

`python -m benchmarks.tune_climb [STEPS]` prints them, for `policies/baselines/climb.py`.
"""

from __future__ import annotations

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import phantom_market as pm
from phantom_market.envs.batched import PopulationEnv, make_shard
from phantom_market.learners.apg import tamed
from phantom_market.learners.resolve import resolve
from phantom_market.policies.baselines.climb import Climb
from phantom_market.populations.solved import solve

EPISODES = 64
# Exponents and ratios move this many times as fast as the constants that are log price moves.
RATIOS = dict.fromkeys(("early_pace", "margin_power", "shared_dither", "dither_units", "dither_ux"), 15.0)


def tuned(steps: int) -> Climb:
    settings = resolve({"population": "wide"}).settings
    markets = solve(settings, pm.sample_markets(512, split="validation", population="wide"), "validation markets")
    env, round_steps = PopulationEnv(settings, markets), EPISODES * settings.episode_length
    rounds = steps // round_steps
    adam = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(optax.cosine_decay_schedule(0.004, rounds)))

    def loss(climb: Climb, state: Any) -> tuple[jax.Array, Any]:
        def act(obs: jax.Array) -> jax.Array:
            step = jnp.round(-30 * jnp.log(settings.layout.feature(obs, "shop", "recent")[0])).astype(jnp.int32)
            return pm.action_towards(settings, climb.factors(obs, step), obs)

        reward, after = env.whole_episodes(state, lambda obs: tamed(jax.vmap(act)(obs), 1 / round_steps, 0.0))
        return -reward, after

    @jax.jit
    def one_round(climb: Climb, moments: Any, state: Any) -> Any:
        (value, state), gradients = jax.value_and_grad(loss, has_aux=True)(climb, state)
        updates, moments = adam.update(gradients, moments)
        updates = updates.replace(**{name: pace * getattr(updates, name) for name, pace in RATIOS.items()})
        return optax.apply_updates(climb, updates), moments, state, -value

    climb = jax.tree.map(jnp.float32, Climb())
    state = jax.jit(env.start, static_argnums=2)(make_shard(markets), jax.random.PRNGKey(0), EPISODES)
    moments, rewards = adam.init(climb), []
    for done in range(1, rounds + 1):
        climb, moments, state, reward = one_round(climb, moments, state)
        rewards.append(reward)
        if done % 64 == 0:
            print(f"round {done} of {rounds}: reward {np.mean(rewards[-64:]):.4f}", flush=True)
    return jax.tree.map(lambda value: float(f"{float(value):.3g}"), climb)


if __name__ == "__main__":
    best = tuned(int(float(sys.argv[1])) if sys.argv[1:] else 5_000_000)
    print(best, pm.evaluate(best, population="wide", markets="validation")["score"], sep="\n")
