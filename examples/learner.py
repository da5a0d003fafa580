"""This example defines a learner that uses the REINFORCE policy gradient over a single step.

Each product learns from the change in its own reward.

phantom train --algo examples.learner:Reinforce --noise 0.3 --tag reinforce
phantom evaluate runs/reinforce.pkl --algo examples.learner:Reinforce
"""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax

import phantom_market as pm


class Reinforce(pm.Learner):
    options: ClassVar = {
        "noise": pm.Option(pm.Number(0, above=True), "standard deviation of the exploration noise in each action", 0.3)
    }
    defaults: ClassVar = {"steps": 1_000_000, "network": "shared", "learning_rate": 0.003, "reward": "shaped"}

    def act(self, spec: pm.PolicySpec, params: Any, obs: jax.Array, key: jax.Array | None) -> jax.Array:
        return jnp.tanh(pm.action_network(spec, outputs=1).apply(params, obs)[..., 0])

    def train(self, context: pm.TrainingContext) -> None:
        config, spec, env = context.config, context.spec, context.environment()
        adam = optax.adam(config.learning_rate)

        def one_round(carry: pm.Carry, key: jax.Array, progress: jax.Array) -> tuple[pm.Carry, dict[str, jax.Array]]:
            usual, pull_back = jax.vjp(lambda params: self.act(spec, params, carry.env_state.obs, None), carry.params)
            nudge = config.noise * jax.random.normal(key, usual.shape)
            after = env.step(carry.env_state, usual + nudge)
            gain = after.info["product_reward"]  # (envs, P)
            (gradients,) = pull_back(-gain * nudge / gain.size)
            updates, state = adam.update(jax.lax.pmean(gradients, context.axis), carry.state)
            params = optax.apply_updates(carry.params, jax.tree.map(lambda update: (1 - progress) * update, updates))
            return carry._replace(params=params, state=state, env_state=after), {"mean_gain": gain.mean()}

        params = pm.action_network(spec, outputs=1).init(
            jax.random.PRNGKey(context.seed), jnp.zeros(env.observation_size)
        )
        context.run_rounds(env, one_round, params, adam.init(params))
