"""Provides proximal policy optimisation (PPO) and advantage actor-critic (A2C).

Both learners use Brax's PPO trainer.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from phantom_market.common.arrays import Array
from phantom_market.common.errors import InputError
from phantom_market.common.options import Option
from phantom_market.common.rules import NOT_NEGATIVE, POSITIVE, SHARE, count, switch
from phantom_market.lab.learners.base import Learner, round_up
from phantom_market.lab.learners.epochs import Work, activation_bytes
from phantom_market.lab.learners.shared_options import LOSS_OPTIONS, SIZE
from phantom_market.lab.learners.spec import PolicySpec
from phantom_market.lab.options.config import Config

if TYPE_CHECKING:
    from phantom_market.lab.learners.context import TrainingContext

# Shorter runs that suffice for the shared networks: in the classic markets on a CPU, and in any markets on a GPU.
_ONE_PASS = {"num_updates_per_batch": 1, "learning_rate": 0.007}
_QUICK_ON_CPU = _ONE_PASS | {"steps": 1_000_000, "num_envs": 512, "batch_size": 32, "activation": "swish"}
_QUICK_ON_GPU = _ONE_PASS | {"steps": 40_000_000, "num_envs": 16_384, "batch_size": 1024}


class _ActorCritic(Learner):
    options: ClassVar = {
        "unroll_length": Option(
            count(1, 100_000), "consecutive steps that each environment plays to make one training sample", 10
        ),
        "entropy_cost": Option(NOT_NEGATIVE, "weight of the entropy bonus, which encourages exploration", 0.003),
        "gae_lambda": Option(SHARE, "lambda of generalised advantage estimation", 0.9),
        "vf_loss_coefficient": Option(
            NOT_NEGATIVE, "weight of the critic's (value function's) loss in the total loss", 0.5
        ),
        "reward_scaling": Option(POSITIVE, "factor by which rewards are multiplied before learning", 1.0),
        "normalize_advantage": Option(switch, "standardise advantages in each minibatch", True),
        "normalize_observations": Option(switch, "standardise observations by their running mean and variance", True),
        "normalize_observations_std_eps": Option(
            NOT_NEGATIVE, "constant added to the observations' running variance when they are standardised", 0.01
        ),
        "target_kl": Option(
            POSITIVE, "lower the learning rate while updates exceed this KL divergence; turns --anneal_lr off"
        ),
    }
    defaults: ClassVar = {
        "steps": 3_000_000,
        "network": "shared",
        "value_hidden": (64, 64),
        "max_grad_norm": 1.0,
        "anneal_lr": True,
        "reward": "shaped",
    }
    actions = ("continuous", "levels", "uniform")
    shapes = ("normalize_observations",)
    weights = "actor-critic"
    least_envs_per_core = 64

    def train(self, context: TrainingContext) -> None:
        from phantom_market.lab.learners.ppo import trainer

        trainer.train(context)

    def act(self, spec: PolicySpec, params: Any, obs: Array, key: Array | None) -> Array:
        from phantom_market.lab.learners.ppo import actor

        return actor.act(spec, params, obs, key)

    def settle(self, options: dict[str, Any], given: Mapping[str, Any], is_resumed: bool, devices: int) -> None:
        if "target_kl" in given and given.get("anneal_lr"):
            raise InputError(
                "--target_kl and --anneal_lr both set the learning rate, so only one may be given. Drop one."
            )
        if given.get("anneal_lr"):
            options["target_kl"] = None
        if "target_kl" in given:
            options["anneal_lr"] = False

    def round_work(self, config: Config) -> Work:
        steps, passes = self.round_steps(config), config.learning.get("num_updates_per_batch", 1)
        return Work(
            steps // config.num_envs + passes * config.learning.get("num_minibatches", 1), steps, passes * steps
        )

    def data_options(self, config: Config) -> tuple[str, ...]:
        # Brax compiles in the bounds of a rate that it adapts.
        return LOSS_OPTIONS if config.target_kl else (*LOSS_OPTIONS, "learning_rate")

    def memory(self, config: Config) -> dict[str, float]:
        unrolls = config.learning.get("batch_size", config.num_envs)
        return {
            "--batch_size, --unroll_length or --n_products": activation_bytes(config, unrolls * config.unroll_length)
        }


class PPO(_ActorCritic):
    options: ClassVar = _ActorCritic.options | {
        "num_minibatches": Option(SIZE, "minibatches into which each batch of experience is split", 16),
        "num_updates_per_batch": Option(count(1, 1000), "passes of gradient descent over each batch of experience", 2),
        "clipping_epsilon": Option(
            POSITIVE, "PPO's clip range: how far the ratio of new to old action probabilities may move from 1", 0.3
        ),
        "clipping_epsilon_value": Option(
            POSITIVE, "clip range for the change in the critic's value estimates; off unless given"
        ),
    }
    defaults: ClassVar = _ActorCritic.defaults | {
        "num_envs": 1024,
        "batch_size": 64,
        "learning_rate": 0.004,
        "discounting": 0.7,
    }
    on_wide: ClassVar = {
        "discounting": 0.8,
        "activation": "swish",
        "entropy_cost": 0.0003,
        "normalize_observations": False,
    }
    on_dynamic: ClassVar = {"discounting": 0.95, "normalize_observations": True}
    on_accelerator: ClassVar = {"steps": 100_000_000, "num_envs": 4096, "batch_size": 256, "learning_rate": 0.001}
    tuned: ClassVar = {
        ("cpu", 1): _QUICK_ON_CPU,
        ("gpu", 1): _QUICK_ON_GPU,
        ("gpu", 2): _QUICK_ON_GPU,
        ("gpu", 3): _QUICK_ON_GPU,
        ("gpu", 4): _QUICK_ON_GPU,
    }
    on_smoke: ClassVar = {"num_minibatches": 4}

    def settle(self, options: dict[str, Any], given: Mapping[str, Any], is_resumed: bool, devices: int) -> None:
        """Brax needs `batch_size` times `num_minibatches` to be a multiple of `num_envs`."""
        super().settle(options, given, is_resumed, devices)
        envs, batch, minibatches = (options[name] for name in ("num_envs", "batch_size", "num_minibatches"))
        fitting_batch = round_up(batch, math.lcm(envs // math.gcd(envs, minibatches), devices))
        if "num_envs" not in given and ("batch_size" in given or devices > 1):
            limit = min(2 * envs - 1, batch * minibatches) // devices * devices
            options["num_envs"] = next(n for n in range(limit, 0, -devices) if batch * minibatches % n == 0)
        elif "batch_size" not in given:
            options["batch_size"] = fitting_batch
        elif "num_minibatches" not in given:
            options["num_minibatches"] = round_up(minibatches, envs // math.gcd(envs, batch))
        elif fitting_batch != batch:
            raise InputError(
                f"--batch_size {batch} times --num_minibatches {minibatches} is {batch * minibatches}, but it must be "
                f"a multiple of --num_envs ({envs}). Use --batch_size {fitting_batch}, or leave one of them out."
            )

    def round_steps(self, config: Config) -> int:
        return int(config.batch_size * config.num_minibatches * config.unroll_length)


class A2C(_ActorCritic):
    """PPO with one step on each batch, so that there is nothing to clip."""

    defaults: ClassVar = _ActorCritic.defaults | {
        "unroll_length": 5,
        # With nothing to clip its steps, a higher rate or a smaller bonus lets the policy saturate its tanh.
        "learning_rate": 0.001,
        "entropy_cost": 0.01,
        "discounting": 0.85,
    }
    on_accelerator: ClassVar = {"steps": 100_000_000, "num_envs": 4096}

    def round_steps(self, config: Config) -> int:
        return int(config.num_envs * config.unroll_length)
