"""Our PPO beside Stable-Baselines3's, on the same markets, reward and settings.

SB3 gets our batched environment, which is far quicker than any pool of processes. It runs once
with its own MlpPolicy and once with a port of our shared network. Each side's clock starts when
it is asked to train, so it counts compiling, and stops for evaluations.
"""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from torch import nn

from benchmarks.harness import Figure
from benchmarks.market import population
from phantom_market import MarketVectorEnv, sample_markets
from phantom_market.evaluation.rollouts import play
from phantom_market.learners import LEARNERS
from phantom_market.learners.base import Plan
from phantom_market.learners.context import Snapshot, TrainingContext
from phantom_market.learners.ppo import trainer
from phantom_market.learners.resolve import resolve
from phantom_market.learners.trained import PolicySpec, TrainedPolicy
from phantom_market.policies.base import FunctionPolicy
from phantom_market.populations.solved import solve
from phantom_market.shop.layout import PRODUCT_FEATURES, SHOP_FEATURES

GOAL, LEAST_BATCHES, MOST_SECONDS = 0.85, 20, 40.0
CONFIG = resolve({})
BATCH = LEARNERS["ppo"].plan(CONFIG).round_steps


class Race(NamedTuple):
    """`seconds` and `steps` to the goal are infinite if it was not reached. `warm` leaves out the first batch."""

    speed: float
    seconds: float
    warm: float
    steps: float
    best: float


class _Finished(Exception):
    pass


class _Clock:
    """Call `lap` after each batch."""

    def __init__(self) -> None:
        self.laps: list[float] = []
        self.scores: list[float] = []
        self._since = time.perf_counter()

    def lap(self, score: Callable[[], float]) -> None:
        self.laps.append(time.perf_counter() - self._since)
        has_won = max(self.scores, default=0) >= GOAL
        is_due = len(self.laps) <= LEAST_BATCHES or len(self.laps) % 10 == 0
        self.scores.append(score() if is_due and not has_won else 0.0)
        if (has_won and len(self.laps) >= LEAST_BATCHES) or sum(self.laps[1:]) > MOST_SECONDS:
            raise _Finished
        self._since = time.perf_counter()

    def result(self) -> Race:
        usual, best = float(np.median(self.laps[1:])), max(self.scores)
        if best < GOAL:
            return Race(BATCH / usual, math.inf, math.inf, math.inf, best)
        n = int(np.argmax(np.array(self.scores) >= GOAL)) + 1
        return Race(BATCH / usual, sum(self.laps[:n]), n * usual, n * BATCH, best)


class Batched(VecEnv):
    """`MarketVectorEnv` as SB3 wants it."""

    def __init__(self, shops: MarketVectorEnv) -> None:
        self._shops = shops
        super().__init__(shops.num_envs, shops.single_observation_space, shops.single_action_space)

    def reset(self) -> Any:
        return self._shops.reset(seed=0)[0]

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
        self.critic = nn.Sequential(nn.Linear(own + shop, wide), nn.ReLU(), nn.Linear(wide, wide), nn.ReLU())
        self.latent_dim_pi, self.latent_dim_vf = CONFIG.n_products, wide

    def _split(self, obs: Any) -> tuple[Any, Any]:
        return obs[:, : -len(SHOP_FEATURES)].unflatten(1, (CONFIG.n_products, -1)), obs[:, -len(SHOP_FEATURES) :]

    def forward_actor(self, obs: Any) -> Any:
        products, shop = self._split(obs)
        x = torch.relu(self.layers[0](products) + self.layers[1](shop)[:, None])
        return 0.1 * self.last(torch.relu(self.layers[2](x) + self.layers[3](x.mean(1))[:, None]))[..., 0]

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


def race_ours(score: Callable[[Any], float]) -> Race:
    markets, clock = population(100), _Clock()

    def report(snapshot: Snapshot) -> None:
        if snapshot.step:
            clock.lap(lambda: score(TrainedPolicy(snapshot.params, PolicySpec.of(CONFIG))))

    with contextlib.suppress(_Finished):
        trainer.train(TrainingContext(CONFIG, Plan(0, BATCH, 1, CONFIG.steps // BATCH), markets, None, report))
    return clock.result()


def race_sb3(policy: Any, rate: float, score: Callable[[Any], float]) -> Race:
    shops = MarketVectorEnv(CONFIG.num_envs, sample_markets(100), CONFIG.reward, CONFIG.discounting, stagger=True)
    clock = _Clock()
    env = VecNormalize(Batched(shops), norm_reward=False, epsilon=CONFIG.normalize_observations_std_eps)
    model = PPO(
        policy,
        env,
        rate,
        n_steps=CONFIG.unroll_length,
        batch_size=CONFIG.batch_size * CONFIG.unroll_length,
        n_epochs=CONFIG.num_updates_per_batch,
        gamma=CONFIG.discounting,
        gae_lambda=CONFIG.gae_lambda,
        clip_range=CONFIG.clipping_epsilon,
        max_grad_norm=CONFIG.max_grad_norm,
        policy_kwargs={"log_std_init": -0.75},
        seed=0,
        device="cpu",
    )

    def predict(obs: Any) -> Any:
        return model.predict(env.normalize_obs(np.asarray(obs)), deterministic=True)[0]

    shape = jax.ShapeDtypeStruct((CONFIG.n_products,), jnp.float32)
    acting = FunctionPolicy(lambda obs: jax.pure_callback(predict, shape, obs, vmap_method="expand_dims"))
    try:
        while True:
            model.learn(BATCH, reset_num_timesteps=not clock.laps)
            clock.lap(lambda: score(acting))
    except _Finished:
        return clock.result()


def figures() -> Iterator[Figure]:
    validation = solve(CONFIG.settings, sample_markets(512, split="validation"), "validation markets")

    def score(policy: Any) -> float:
        return float(play(CONFIG.settings, policy, validation)["score"].mean())

    ours = race_ours(score)
    rivals = {
        "shared network": race_sb3(SharedPolicy, CONFIG.learning_rate, score),
        "MlpPolicy": race_sb3("MlpPolicy", 1e-3, score),
    }
    for name, theirs in rivals.items():
        yield Figure(
            f"steps/s, ours / SB3's {name}", ours.speed / theirs.speed, f"{ours.speed:,.0f} and {theirs.speed:,.0f}"
        )
        if math.isinf(theirs.seconds):
            detail = (
                f"at least; SB3 had {theirs.best:.2f} when stopped after {MOST_SECONDS:.0f} s, and we "
                f"took {ours.seconds:.1f} s"
            )
            yield Figure(f"time to {GOAL}, SB3's {name} / ours", MOST_SECONDS / ours.seconds, detail, at_least=10)
            continue
        detail = f"{theirs.seconds:.1f} s and {ours.seconds:.1f} s; {theirs.steps:,} and {ours.steps:,} steps"
        yield Figure(f"time to {GOAL}, SB3's {name} / ours", theirs.seconds / ours.seconds, detail, at_least=10)
        yield Figure(
            "the same, once both have compiled", theirs.warm / ours.warm, f"{theirs.warm:.2f} s and {ours.warm:.2f} s"
        )
