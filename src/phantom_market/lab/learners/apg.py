"""Trains a policy by analytic policy gradients (APG).

It differentiates the expected objective of whole episodes through the simulated market, rather than estimating that
gradient from sampled rewards. Gradients also flow through the observations, which is how the policy learns that a price
change can be worth making for the information that it brings.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from phantom_market.common.arrays import Array, namespace, sigmoid
from phantom_market.common.errors import InputError
from phantom_market.common.options import Option
from phantom_market.common.rules import NOT_NEGATIVE, POSITIVE, SHARE, choice, switch
from phantom_market.lab.learners.base import Learner
from phantom_market.lab.learners.epochs import Work
from phantom_market.lab.learners.spec import PolicySpec
from phantom_market.lab.options.config import Config
from phantom_market.market.declarations import is_planned
from phantom_market.shop.layout import LAYOUTS, Layout
from phantom_market.shop.waves import SHOP_PERIODS

if TYPE_CHECKING:
    from phantom_market.lab.learners.context import Carry, TrainingContext

# The feature `units` is this scale times their log. The bonus for testing is halved at 100 units a step.
_UNITS_SCALE = 0.3
_BUSY_UNITS = _UNITS_SCALE * math.log(100)
# A thinner margin counts as this one.
_THINNEST = 0.15


def _before_tanh(spec: PolicySpec, params: Any, obs: Array) -> Array:
    from phantom_market.lab.learners.networks import action_network

    return action_network(spec, 1).apply(params["policy"], obs)[..., 0]


def tamed(x: Array, limit: float, pull: float) -> Array:
    """`x` (envs, P), with each row's gradient clipped to the norm `limit`, and `pull` times `x` added to it."""
    import jax

    def backward(x: Array, gradient: Array) -> tuple[Array]:
        norm = jax.numpy.linalg.norm(gradient, axis=-1, keepdims=True)
        return (gradient * (limit / jax.numpy.maximum(norm, limit)) + pull * x,)

    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, x), backward)
    return identity(x)


def learning_unless(is_frozen: Any, params: Any) -> Any:
    """`params`, which get no gradient if `is_frozen`."""
    import jax

    return jax.tree.map(lambda leaf: jax.numpy.where(is_frozen, jax.lax.stop_gradient(leaf), leaf), params)


def price_test_bonus(layout: Layout, weight: float, obs: Array) -> Array:
    """(envs,): a reward for prices that rise and fall with the shop's slowest random wave.

    A log price that is off by a share x of the margin loses about x² / 2 of the profit, so the best answer is a wave
    whose amplitude is `weight` times the margin. It is for shops that sell much, in which a policy soon stops testing.
    """
    import jax

    xp, fixed = namespace(obs), jax.lax.stop_gradient(obs)
    importance, margin, units = (layout.feature(fixed, "product", name) for name in ("importance", "margin", "units"))
    is_busy = sigmoid((units - _BUSY_UNITS) / _UNITS_SCALE)
    along = layout.feature(fixed, "shop", f"wave.height_{max(SHOP_PERIODS)}") * layout.room_to_bounds(obs)[0]
    return weight * xp.sum(importance * is_busy * along / xp.maximum(margin, _THINNEST), axis=-1) / importance.sum(-1)


class APG(Learner):
    """Analytic policy gradients. A round plays an episode in each of `num_envs` markets and makes one update."""

    options: ClassVar = {
        # A policy in a loop with its market can be chaotic, and one such episode would swamp a batch.
        "max_step_gradient": Option(
            POSITIVE, "limit on the norm of the gradient of an episode's reward with respect to one step's actions", 1.0
        ),
        # At a price bound, or where tanh is flat, the market gives no gradient that would pull an action back.
        "action_cost": Option(
            NOT_NEGATIVE,
            "weight of a penalty on the policy's squared outputs, before tanh turns them into actions",
            0.002,
        ),
        "optimizer": Option(choice("adam", "muon"), "the optimiser that updates the network's weights", "adam"),
        # Otherwise a policy never meets the records of a shop that it has priced for a thousand steps.
        "long_lived_share": Option(
            SHARE,
            "share of the environments that keep the same shop for eight episodes on average, rather than one",
            0.0,
        ),
        # A policy that has stopped testing cannot find out that a rival's moves have misled it.
        "price_test_bonus": Option(
            SHARE, "reward slow random price tests of about this share of the margin (observation version 4)", 0.0
        ),
        # Two copies of a policy that leads unseen followers would lead each other towards a monopoly's prices.
        "lead_unseen_competitors": Option(
            switch, "let the policy learn that a competitor whose prices it cannot see may follow its own", True
        ),
    }
    defaults: ClassVar = {
        "steps": 2_000_000,
        "num_envs": 32,
        "network": "shared",
        "activation": "swish",
        "learning_rate": 0.006,
        "anneal_lr": True,
        "max_grad_norm": 0.3,
    }
    on_dynamic: ClassVar = {"optimizer": "muon", "hidden": (64, 64), "learning_rate": 0.01, "steps": 3_000_000}
    on_accelerator: ClassVar = {"steps": 200_000_000, "num_envs": 1024}
    # It needs updates more than steps, so more environments would lower its score.
    tuned: ClassVar = {
        ("gpu", 1): {"steps": 12_000_000},
        ("gpu", 2): {"steps": 30_000_000},
        ("gpu", 3): {"steps": 30_000_000},
        ("gpu", 4): {"steps": 30_000_000},
    }
    on_smoke: ClassVar = {"num_envs": 16}
    least_envs_per_core = 4

    def check_resume(self, stored: Mapping[str, Any], step: int, config: Config) -> None:
        if (before := stored.get("optimizer", "adam")) != config.optimizer:
            raise InputError(
                f"--optimizer is {config.optimizer}, but the run has the state of {before}. Leave the flag out, or "
                "start a new run with another --tag and --init_from."
            )

    def settle(self, options: dict[str, Any], given: Mapping[str, Any], is_resumed: bool, devices: int) -> None:
        bonus, version = options["price_test_bonus"], options["observation_version"]
        if bonus and not LAYOUTS[version].has_random_waves:
            raise InputError(
                f"--price_test_bonus is {bonus:g}, but observation version {version} has no random waves to test by."
                " Add --observation_version 4, or leave it out."
            )

    def round_steps(self, config: Config) -> int:
        return int(config.num_envs * config.settings.episode_length)

    def round_work(self, config: Config) -> Work:
        """Each step is taken, taken again for its gradient, and differentiated."""
        return Work(config.settings.episode_length, 3 * self.round_steps(config), 3 * self.round_steps(config))

    def data_options(self, config: Config) -> tuple[str, ...]:
        return ("learning_rate",)

    def memory(self, config: Config) -> dict[str, float]:
        return {"--num_envs, --episode_length or --n_products": 1000.0 * self.round_steps(config) * config.n_products}

    def act(self, spec: PolicySpec, params: Any, obs: Array, key: Array | None) -> Array:
        return namespace(obs).tanh(_before_tanh(spec, params, obs))

    def train(self, context: TrainingContext) -> None:
        import jax
        import optax

        from phantom_market.lab.learners.networks import action_network
        from phantom_market.lab.learners.optimiser import descend, optimiser
        from phantom_market.market.planner import AFTERMATH

        config, spec, env = context.config, context.spec, context.environment(per_product=False)

        steps = self.round_steps(config) // context.device_count  # The loss is a mean over these.

        # Where prices have after-effects, the steps after an episode keep the policy from profiting by its end.
        has_after_effects = is_planned(context.population.markets.parts) or config.settings.sellers > 1
        aftermath = AFTERMATH if has_after_effects else 0

        long_lived = math.ceil(config.long_lived_share * config.num_envs / context.device_count)
        env.opens_shops = long_lived > 0
        way = optimiser(config.optimizer)
        bonus = (
            functools.partial(price_test_bonus, spec.layout, config.price_test_bonus)
            if config.price_test_bonus
            else None
        )

        def act(params: Any, obs: Array, is_after: Any = False) -> Array:
            params = learning_unless(is_after, params) if aftermath else params
            pull = 2 * config.action_cost / (steps * config.n_products)
            return jax.numpy.tanh(tamed(_before_tanh(spec, params, obs), config.max_step_gradient / steps, pull))

        def one_round(carry: Carry, key: Array, progress: Array) -> tuple[Carry, dict[str, Array]]:
            def loss(params: Any) -> tuple[Array, Any]:
                policy = functools.partial(act, params)
                reward, after = env.whole_episodes(
                    carry.env_state, policy, aftermath, long_lived, bonus, config.lead_unseen_competitors
                )
                return -reward, after

            (policy_loss, after), gradients = jax.value_and_grad(loss, has_aux=True)(carry.params)
            gradients = jax.lax.pmean(gradients, context.axis)
            rate = context.as_data(carry).learning_rate
            if config.anneal_lr:
                rate *= 0.5 + 0.5 * jax.numpy.cos(np.pi * progress)
            moments = carry.state[config.optimizer]
            params, moments = descend(way, carry.params, moments, gradients, rate, config.max_grad_norm)
            figures = {"policy_loss": policy_loss, "gradient_norm": optax.tree.norm(gradients), "learning_rate": rate}
            return carry._replace(params=params, state={config.optimizer: moments}, env_state=after), figures

        params = {
            "policy": action_network(spec, 1).init(
                np.array([0, context.seed], np.uint32), np.zeros(env.observation_size, np.float32)
            )
        }
        context.run_rounds(env, one_round, params, {config.optimizer: way.init(params)})
