"""Trains with Brax's PPO as it comes, for the comparison in `race.py`. It cannot lower its learning rate by steps."""

from __future__ import annotations

import functools
from typing import Any

from phantom_market.market.envs.batched import PopulationEnv  # isort: skip  (It must come before Brax.)

import jax
from brax.training.agents.ppo import train as ppo

from benchmarks.lab.race import Clock, training_markets
from phantom_market.lab.learners.ppo.trainer import make_networks
from phantom_market.lab.learners.trained import PolicySpec, TrainedPolicy
from phantom_market.lab.options.config import Config

_SAME_NAMES = (
    *("num_envs", "batch_size", "num_minibatches", "num_updates_per_batch", "unroll_length", "max_grad_norm", "seed"),
    *("learning_rate", "entropy_cost", "discounting", "gae_lambda", "clipping_epsilon"),
    *("normalize_observations", "normalize_observations_std_eps"),
)


def race(clock: Clock, config: Config) -> None:
    spec = PolicySpec.of(config)
    rounds = config.steps // (config.batch_size * config.num_minibatches * config.unroll_length)

    def lap(step: int, _: Any, params: Any) -> None:
        statistics, weights, _ = jax.device_get(params)
        normalizer = {"mean": statistics.mean, "std": statistics.std}
        if step:
            clock.lap(TrainedPolicy({"normalizer": normalizer, "policy": weights}, spec))

    ppo.train(
        PopulationEnv(config.settings, training_markets(config), config.reward, config.discounting),
        config.steps - config.steps % rounds,
        wrap_env=False,
        run_evals=False,
        num_evals=rounds + 2,
        episode_length=config.settings.episode_length,
        network_factory=functools.partial(make_networks, spec),
        policy_params_fn=lap,
        **{name: getattr(config, name) for name in _SAME_NAMES},
    )
