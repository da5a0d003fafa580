"""Tunes the constants of the `climb` or `pace` baseline on validation markets.

It uses the same gradients through the simulator as analytic policy gradients (APG).
`python -m benchmarks.lab.tune_climb [climb | pace] [STEPS]` prints the constants, for the rules in `shop/policies/`.
"""

from __future__ import annotations

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import phantom_market as pm
from phantom_market.lab.learners.apg import learning_unless, tamed
from phantom_market.lab.learners.resolve import resolve
from phantom_market.lab.policies.baselines import baseline
from phantom_market.lab.policies.baselines.rules import Climb
from phantom_market.market.declarations import is_planned
from phantom_market.market.envs.batched import PopulationEnv, make_shard
from phantom_market.market.planner import AFTERMATH
from phantom_market.market.populations.solved import solve

EPISODES = 64
# Exponents and ratios move this many times as fast as the constants that are log price moves.
RATIOS = dict.fromkeys(
    ("early_pace", "margin_power", "shared_dither", "dither_units", "dither_ux", "haste", "limited_dither"), 15.0
)
POPULATIONS = {"climb": "wide", "pace": "dynamic"}


def tuned(steps: int, rule: str = "climb") -> Climb:
    settings = resolve({"population": POPULATIONS[rule]}).settings
    drawn = pm.sample_markets(512, split="validation", population=POPULATIONS[rule])
    markets = solve(settings, drawn, "validation markets")
    aftermath = AFTERMATH if is_planned(drawn.parts) else 0
    env, round_steps = PopulationEnv(settings, markets), EPISODES * settings.episode_length
    rounds = steps // round_steps
    adam = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(optax.cosine_decay_schedule(0.004, rounds)))

    def loss(climb: Climb, state: Any) -> tuple[jax.Array, Any]:
        def act(obs: jax.Array, is_after: Any = False) -> jax.Array:
            rule = learning_unless(is_after, climb)

            def of_one(obs: jax.Array) -> jax.Array:
                step = jnp.round(-30 * jnp.log(settings.layout.feature(obs, "shop", "recent")[0])).astype(jnp.int32)
                return pm.action_towards(settings, rule.factors(obs, step), obs)

            return tamed(jax.vmap(of_one)(obs), 1 / round_steps, 0.0)

        reward, after = env.whole_episodes(state, act, aftermath)
        return -reward, after

    @jax.jit
    def one_round(climb: Climb, moments: Any, state: Any) -> Any:
        (value, state), gradients = jax.value_and_grad(loss, has_aux=True)(climb, state)
        updates, moments = adam.update(gradients, moments)
        faster = {name: ratio * getattr(updates, name) for name, ratio in RATIOS.items() if hasattr(updates, name)}
        updates = updates.replace(**faster)
        return optax.apply_updates(climb, updates), moments, state, -value

    climb = jax.tree.map(jnp.float32, baseline(rule))
    state = jax.jit(env.start, static_argnums=2)(make_shard(markets), jax.random.PRNGKey(0), EPISODES)
    moments, rewards = adam.init(climb), []
    for done in range(1, rounds + 1):
        climb, moments, state, reward = one_round(climb, moments, state)
        rewards.append(reward)
        if done % 64 == 0:
            print(f"round {done} of {rounds}: reward {np.mean(rewards[-64:]):.4f}", flush=True)
    return jax.tree.map(lambda value: float(f"{float(value):.3g}"), climb)


if __name__ == "__main__":
    name = next((word for word in sys.argv[1:] if word in POPULATIONS), "climb")
    best = tuned(next((int(float(word)) for word in sys.argv[1:] if word != name), 5_000_000), name)
    print(best, flush=True)
    print(pm.evaluate(best, population=POPULATIONS[name], markets="validation", episodes=1)["score"])
