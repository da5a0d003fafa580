"""The two places where we reach into Brax's PPO trainer, which is otherwise called as it is.

Its public callbacks show neither the optimiser nor the environments, and run on one host only.
Both hooks lean on Brax 0.14's internals, which is why the package pins that series.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from phantom_market.envs import shim  # noqa: F401  # isort: skip  (It must come before Brax.)

import jax
import jax.numpy as jnp
from brax.training.agents.ppo import losses
from brax.training.agents.ppo import train as trainer

from phantom_market.core.errors import RunFailed
from phantom_market.core.patches import replaced


@contextlib.contextmanager
def around_epochs(
    before_first: Callable[[Any, Any], tuple[Any, Any]], after_each: Callable[[Any, Any, dict[str, Any]], None]
) -> Iterator[None]:
    """Lets `before_first` replace (training state, env state), and shows `after_each` every epoch's.

    The trainer passes exactly those through `_strip_weak_type` on both sides of an epoch, on every host.
    """
    strip, started = trainer._strip_weak_type, False

    def hook(states: tuple[Any, ...]) -> Any:
        nonlocal started
        if not started:
            started, states = True, before_first(*states)
        elif len(states) == 3:
            after_each(*states)
        return strip(states)

    with replaced(trainer, "_strip_weak_type", hook):
        yield
    if not started:
        raise RunFailed('This version of Brax trains without our hook. Run: pip install "brax==0.14.*"')


@contextlib.contextmanager
def with_diagnostics() -> Iterator[None]:
    """Adds `entropy`, `clip_fraction` and `explained_variance` to the metrics of Brax's loss."""
    brax_loss = losses.compute_ppo_loss

    def loss(params: Any, normalizer: Any, data: Any, rng: jax.Array, **options: Any) -> tuple[jax.Array, Any]:
        total, metrics = brax_loss(params, normalizer, data, rng, **options)
        return total, metrics | _diagnose(params, normalizer, data, rng, metrics, options)

    with replaced(losses, "compute_ppo_loss", loss):
        yield


def _diagnose(params: Any, normalizer: Any, data: Any, rng: jax.Array, metrics: Any, options: Any) -> dict[str, Any]:
    # The same expressions as in the loss, so XLA computes the networks only once.
    networks, data = options["ppo_network"], jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), data)
    acted, distribution = data.extras["policy_extras"], networks.parametric_action_distribution
    parameters = networks.policy_network.apply(normalizer, params.policy, data.observation)
    ratio = jnp.exp(distribution.log_prob(parameters, acted["raw_action"]) - acted["log_prob"])

    values = networks.value_network.apply(normalizer, params.value, data.observation)
    last_value = networks.value_network.apply(normalizer, params.value, data.next_observation[-1])
    truncation = data.extras["state_extras"]["truncation"]
    targets, _ = losses.compute_gae(
        truncation=truncation,
        termination=(1 - data.discount) * (1 - truncation),
        rewards=data.reward * options["reward_scaling"],
        values=values,
        bootstrap_value=last_value,
        lambda_=options["gae_lambda"],
        discount=options["discounting"],
    )
    cost = options["entropy_cost"]
    return {
        "entropy": -metrics["entropy_loss"] / cost if cost else distribution.entropy(parameters, rng).mean(),
        "clip_fraction": jnp.mean(jnp.abs(ratio - 1) > options["clipping_epsilon"]),
        "explained_variance": 1 - jnp.var(targets - values) / (jnp.var(targets) + 1e-12),
    }
