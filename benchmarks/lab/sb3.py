"""Trains the Stable-Baselines3 side of the comparison in `race.py`.

It uses our batched environment, which is far quicker than a pool of processes.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from torch import nn

from benchmarks.lab.race import Clock
from phantom_market import MarketVectorEnv, sample_markets
from phantom_market.lab.learners.resolve import resolve
from phantom_market.lab.options.config import Config
from phantom_market.lab.policies.base import FunctionPolicy
from phantom_market.shop.layout import PRODUCT_FEATURES, SHOP_FEATURES

CONFIG = resolve({})


class Batched(VecEnv):
    """`MarketVectorEnv` as SB3 wants it."""

    def __init__(self, shops: MarketVectorEnv) -> None:
        self._shops = shops
        super().__init__(shops.num_envs, shops.single_observation_space, shops.single_action_space)

    def reset(self) -> Any:
        return self._shops.reset(seed=self._seeds[0])[0]

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        obs, reward, terminated, truncated, info = self._shops.step(self._actions)
        infos: list[dict[str, Any]] = [{} for _ in reward]
        for i in np.flatnonzero(terminated | truncated):
            infos[i] = {"terminal_observation": info["final_obs"][i], "TimeLimit.truncated": truncated[i]}
        return obs, reward, terminated | truncated, infos

    def get_attr(self, *_: Any) -> list[None]:
        return [None] * self._shops.num_envs

    def close(self, *_: Any, **__: Any) -> None:
        pass

    set_attr = env_method = env_is_wrapped = close


class _Shared(nn.Module):
    """Our actor and critic, as an SB3 `mlp_extractor` whose policy output is the action's mean."""

    def __init__(self) -> None:
        super().__init__()
        own, shop, (width, _), (wide, _) = len(PRODUCT_FEATURES), len(SHOP_FEATURES), CONFIG.hidden, CONFIG.value_hidden
        self.layers = nn.ModuleList(nn.Linear(n, width) for n in (own, shop, width, width))
        self.last = nn.Linear(width, 1)
        self.critic = nn.Sequential(nn.Linear(own + shop, wide), nn.SiLU(), nn.Linear(wide, wide), nn.SiLU())
        self.latent_dim_pi, self.latent_dim_vf = CONFIG.n_products, wide

    def _split(self, obs: Any) -> tuple[Any, Any]:
        return obs[:, : -len(SHOP_FEATURES)].unflatten(1, (CONFIG.n_products, -1)), obs[:, -len(SHOP_FEATURES) :]

    def forward_actor(self, obs: Any) -> Any:
        products, shop = self._split(obs)
        x = torch.nn.functional.silu(self.layers[0](products) + self.layers[1](shop)[:, None])
        return 0.1 * self.last(torch.nn.functional.silu(self.layers[2](x) + self.layers[3](x.mean(1))[:, None]))[..., 0]

    def forward_critic(self, obs: Any) -> Any:
        products, shop = self._split(obs)
        return self.critic(torch.cat([products.mean(1), shop], 1))

    def forward(self, obs: Any) -> tuple[Any, Any]:
        return self.forward_actor(obs), self.forward_critic(obs)


class SharedPolicy(ActorCriticPolicy):
    def _build_mlp_extractor(self) -> None:
        self.mlp_extractor = _Shared()

    def _build(self, schedule: Any) -> None:
        super()._build(schedule)
        self.action_net = nn.Identity()


def race(clock: Clock, config: Config) -> None:
    torch.set_num_threads(1)  # Quicker than two, which contend with the environment's.
    shops = MarketVectorEnv(
        config.num_envs, sample_markets(100, config.seed), config.reward, config.discounting, stagger=True
    )
    env = VecNormalize(Batched(shops), norm_reward=False, epsilon=config.normalize_observations_std_eps)
    model = PPO(
        SharedPolicy,
        env,
        config.learning_rate,
        n_steps=config.unroll_length,
        batch_size=config.batch_size * config.unroll_length,
        n_epochs=config.num_updates_per_batch,
        gamma=config.discounting,
        gae_lambda=config.gae_lambda,
        clip_range=config.clipping_epsilon,
        max_grad_norm=config.max_grad_norm,
        policy_kwargs={"log_std_init": -0.75},
        seed=config.seed,
        device="cpu",
    )

    def predict(obs: Any) -> Any:
        return model.predict(env.normalize_obs(np.asarray(obs)), deterministic=True)[0]

    shape = jax.ShapeDtypeStruct((config.n_products,), jnp.float32)
    acting = FunctionPolicy(lambda obs: jax.pure_callback(predict, shape, obs, vmap_method="expand_dims"))
    while True:  # Until the clock stops it. A falling learning rate gets SB3 there no sooner.
        model.learn(config.num_envs * config.unroll_length, reset_num_timesteps=not model.num_timesteps)
        clock.lap(acting)
