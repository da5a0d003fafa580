"""Trains PPO and A2C policies by calling Brax's trainer, and restores its state from a checkpoint."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from phantom_market.market.envs.shim import device_put_replicated  # isort: skip  (It must come before Brax.)

import jax
import jax.numpy as jnp
import numpy as np
import optax
from brax.envs.base import Env, State, Wrapper
from brax.training.agents.ppo import train as trainer
from brax.training.agents.ppo.networks import PPONetworks
from brax.training.networks import FeedForwardNetwork
from flax import serialization

from phantom_market.lab.learners.context import TrainingContext
from phantom_market.lab.learners.networks import value_network
from phantom_market.lab.learners.ppo import actor, brax_hooks
from phantom_market.lab.learners.ppo.brax_hooks import FallingRate
from phantom_market.lab.learners.ppo.masked import LevelsDistribution
from phantom_market.lab.learners.ppo.normal_tanh import NormalTanh
from phantom_market.lab.learners.shared_options import LOSS_OPTIONS
from phantom_market.lab.learners.snapshot import Snapshot
from phantom_market.lab.learners.spec import PolicySpec
from phantom_market.lab.options.config import Config
from phantom_market.market.runtime.fusion import storing_shared_values

# Brax's names for what we log.
_DIAGNOSTICS = {
    "policy_loss": "policy_loss",
    "value_loss": "v_loss",
    "entropy": "entropy",
    "approx_kl": "kl_mean",
    "clip_fraction": "clip_fraction",
    "explained_variance": "explained_variance",
}
_NO_CLIPPING = 1e9
_PASSED_ON = (
    "num_envs",
    "unroll_length",
    "entropy_cost",
    "discounting",
    "gae_lambda",
    "reward_scaling",
    "vf_loss_coefficient",
    "clipping_epsilon_value",
    "normalize_advantage",
    "normalize_observations",
    "normalize_observations_std_eps",
)


def make_networks(spec: PolicySpec, observation_shape: Any, action_size: int, **_: Any) -> PPONetworks:
    """Brax's `network_factory`, once `spec` is bound."""
    blank, policy, value = (
        np.zeros((1, *np.atleast_1d(observation_shape)), np.float32),
        actor.policy_network(spec),
        value_network(spec),
    )
    return PPONetworks(
        FeedForwardNetwork(
            init=lambda key: policy.init(key, blank),
            apply=lambda stats, weights, obs: actor.distribution_parameters(spec, stats.mean, stats.std, weights, obs),
        ),
        FeedForwardNetwork(
            init=lambda key: value.init(key, blank),
            apply=lambda stats, weights, obs: value.apply(weights, actor.normalise(spec, stats.mean, stats.std, obs)),
        ),
        LevelsDistribution(action_size, spec.settings.action_levels)
        if spec.settings.is_discrete
        else NormalTanh(action_size),
    )


def brax_arguments(context: TrainingContext) -> dict[str, Any]:
    """Everything that `ppo.train` takes but the environment, and a learning rate that travels as data."""
    config, plan = context.config, context.plan
    arguments = {name: config.learning.get(name) for name in _PASSED_ON} | _batching(config)
    if config.target_kl:
        arguments |= {
            "learning_rate": config.learning_rate,
            "learning_rate_schedule": "ADAPTIVE_KL",
            "desired_kl": config.target_kl,
            "learning_rate_schedule_min_lr": config.learning_rate * 1e-4,
            "learning_rate_schedule_max_lr": config.learning_rate,
        }
    return arguments | {
        "num_timesteps": plan.end - plan.start,
        "num_evals": plan.epochs + 1,  # With `run_evals` off, this only sets the number of epochs.
        "run_evals": False,
        "wrap_env": False,
        "episode_length": config.settings.episode_length,
        "max_grad_norm": config.max_grad_norm or None,
        "max_devices_per_host": config.devices,
        "network_factory": functools.partial(make_networks, context.spec),
        "seed": context.seed,
    }


def _batching(config: Config) -> dict[str, Any]:
    if "num_minibatches" not in config.learning:  # A2C.
        return {
            "batch_size": config.num_envs,
            "num_minibatches": 1,
            "num_updates_per_batch": 1,
            "clipping_epsilon": _NO_CLIPPING,
        }
    names = ("batch_size", "num_minibatches", "num_updates_per_batch", "clipping_epsilon")
    return {name: getattr(config, name) for name in names}


def _updates(context: TrainingContext, steps: int) -> int:
    """The gradient steps that `steps` market steps make at this run's batch size."""
    batching = _batching(context.config)
    return steps * batching["num_minibatches"] * batching["num_updates_per_batch"] // context.plan.round_steps


class _StartedElsewhere(Wrapper):
    """Brax's own reset would compile the population in as a constant. It needs only the shape of `obs`."""

    def reset(self, rng: jax.Array) -> State:
        zeros = jnp.zeros(len(rng))
        return State(None, jnp.zeros((len(rng), self.observation_size)), zeros, zeros)


def train(context: TrainingContext, env: Env | None = None) -> None:
    """`env` takes the place of the market, for probes and benchmarks; it must act like a `PopulationEnv`."""
    config = context.config
    env = env or context.environment(per_product=False)
    step, arguments = context.plan.start, brax_arguments(context)

    def program_of(epoch: Callable[..., Any]) -> Callable[..., Any]:
        return context.program("epoch", context.pmap(storing_shared_values(epoch), donate_argnums=(0, 1)), env)

    def report(training: Any, env_state: State, diagnostics: dict[str, Any]) -> None:
        params = {
            "normalizer": serialization.to_state_dict(training.normalizer_params),
            **serialization.to_state_dict(training.params),
        }
        state = {"adam": serialization.to_state_dict(_adam_in(training.optimizer_state))}
        if config.target_kl:
            state["learning_rate"] = _adaptive_in(training.optimizer_state).hyperparams["learning_rate"]
        context.report(context.snapshot(step, params, state, env_state, diagnostics))

    def before_first(training: Any, _: State) -> tuple[Any, State]:
        training = _with_rate(context, jax.tree.map(lambda replicas: np.asarray(replicas)[0], training))
        training = _restored(context, context.start, training) if context.start else training
        training, env_state = device_put_replicated(training, context.devices), context.start_environments(env)
        values = np.array([arguments[name] for name in LOSS_OPTIONS], np.float32)
        carried = device_put_replicated(np.tile(values, (env_state.obs.shape[1], 1)), context.devices)
        env_state = env_state.replace(info=env_state.info | {"episode_metrics": carried})
        report(training, env_state, {})
        return training, env_state

    def after_each(training: Any, env_state: State, metrics: dict[str, Any]) -> None:
        nonlocal step
        step += context.plan.epoch_steps
        diagnostics = {ours: metrics[theirs] for ours, theirs in _DIAGNOSTICS.items()}
        # Brax knows only a rate that it adapts itself. Ours is the epoch's mean.
        left = 1 - (step - context.plan.epoch_steps / 2) / context.plan.end if config.anneal_lr else 1.0
        rate = metrics["learning_rate"] if config.target_kl else config.learning_rate * left
        report(training, env_state, diagnostics | {"learning_rate": rate})

    with (
        brax_hooks.around_epochs(before_first, after_each),
        brax_hooks.on_devices(config.devices, program_of),
        brax_hooks.with_less_to_compile(not config.target_kl),
        brax_hooks.with_diagnostics(),
    ):
        trainer.train(_StartedElsewhere(env), **arguments)


def _with_rate(context: TrainingContext, training: Any) -> Any:
    """Brax's fresh training state, with this run's learning rate at the step that it starts from."""
    config, plan = context.config, context.plan
    fall = 1 / _updates(context, plan.end) if config.anneal_lr else 0.0
    rate = FallingRate(
        np.float32(config.learning_rate), np.float32(fall), np.int32(min(_updates(context, plan.start), 2**31 - 1))
    )
    return _replacing(training, FallingRate, lambda _: rate)


def _replacing(training: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """`training`, with `change` made to each part of its optimiser's state that is of `kind`."""
    state = jax.tree.map(
        lambda node: change(node) if isinstance(node, kind) else node,
        training.optimizer_state,
        is_leaf=lambda node: isinstance(node, kind),
    )
    return training.replace(optimizer_state=state)


def _is_adam(node: Any) -> bool:
    return isinstance(node, optax.ScaleByAdamState)


def _adam_in(optimizer_state: Any) -> optax.ScaleByAdamState:
    return next(filter(_is_adam, jax.tree.leaves(optimizer_state, is_leaf=_is_adam)))


def _adaptive_in(optimizer_state: Any) -> Any:
    return optimizer_state if hasattr(optimizer_state, "hyperparams") else optimizer_state[-1]


def _restored(context: TrainingContext, start: Snapshot, training: Any) -> Any:
    """Brax's fresh training state with the weights, the normaliser and the optimiser of `start`."""
    stored = dict(start.params["normalizer"])
    fresh = training.normalizer_params
    if stored["mean"].shape != fresh.mean.shape:  # A shared network, moving to another number of products.
        stored["mean"], stored["std"] = actor.pooled_statistics(
            context.spec, stored["mean"], stored["std"], len(fresh.mean)
        )
        seen = float(stored["count"]["hi"]) * 2**32 + float(stored["count"]["lo"])
        stored["summed_variance"] = np.maximum(stored["std"] ** 2 - stored["std_eps"], 0) * np.float32(seen)

    if start.state:
        adam = start.state["adam"]
        training = _replacing(training, optax.ScaleByAdamState, lambda node: serialization.from_state_dict(node, adam))
    if context.config.target_kl and "learning_rate" in start.state:
        rate = min(float(start.state["learning_rate"]), context.config.learning_rate)
        _adaptive_in(training.optimizer_state).hyperparams["learning_rate"] = np.float32(rate)
    return training.replace(
        normalizer_params=serialization.from_state_dict(fresh, stored).replace(std_eps=fresh.std_eps),
        params=serialization.from_state_dict(
            training.params, {name: start.params[name] for name in ("policy", "value")}
        ),
    )
