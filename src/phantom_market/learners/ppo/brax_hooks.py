"""The places where we reach into Brax's PPO trainer, which is otherwise called as it is.

Its public callbacks show neither the optimiser nor the environments, and run on one host only; and it compiles
in what could be data. The hooks lean on Brax 0.14's internals, which is why the package pins that series.
"""

from __future__ import annotations

import contextlib
import copy
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from phantom_market.envs import shim  # noqa: F401  # isort: skip  (It must come before Brax.)

import jax
import jax.numpy as jnp
import numpy as np
import optax
from brax.training import acting
from brax.training.agents.ppo import losses
from brax.training.agents.ppo import train as trainer

from phantom_market.core.compiling import run_long
from phantom_market.core.errors import RunFailed
from phantom_market.core.patches import replaced
from phantom_market.market.noise import hashed_key

# The loss's arguments that travel as data, so that runs which differ in them share their compiled code. They ride
# in `info["episode_metrics"]`, the one thing that Brax carries from an environment to its loss.
COEFFICIENTS = ("entropy_cost", "discounting", "reward_scaling", "gae_lambda", "clipping_epsilon", "vf_coefficient")


class FallingRate(NamedTuple):
    """The learning rate, in the optimiser's state: `rate` at first, and less by `fall` of that in each update."""

    rate: Any
    fall: Any
    updates: Any


def _but(module: Any, **changes: Any) -> Any:
    """A module as the trainer alone is to see it."""
    return types.SimpleNamespace(**vars(module) | changes)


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
        raise RunFailed('This version of Brax trains without our hook. Run: pip install "brax>=0.14.2,<0.15"')


@contextlib.contextmanager
def with_less_to_compile(has_own_rate: bool, is_long: bool) -> Iterator[None]:
    """The same training from fewer and smaller programs. With `has_own_rate`, Adam takes a `FallingRate`."""

    def generate_unroll(*arguments: Any, **options: Any) -> Any:
        state, data = acting.generate_unroll(*arguments, **options)
        # The loss reads only the last, and the rest would be shuffled with every minibatch.
        return state, data._replace(next_observation=data.next_observation[-1:])

    def pmap(function: Any, **options: Any) -> Any:
        program = jax.pmap(function, **options)
        return run_long(program) if is_long and function.__name__ == "training_epoch" else program

    keys = _but(jax.random, PRNGKey=lambda seed: hashed_key(np.random.SeedSequence(seed).generate_state(2)))
    hooks = {
        "jax": _but(jax, random=keys, pmap=pmap),
        "acting": _but(acting, generate_unroll=generate_unroll, Evaluator=lambda *_, **__: None),
        "optax": _but(optax, adam=_adam) if has_own_rate else optax,
        # Each of these would compile a program for every shape of weight. We check the weights ourselves.
        "_unpmap": lambda tree: jax.tree.map(lambda leaf: np.asarray(leaf.addressable_data(0))[0], tree),
        "pmap": _but(trainer.pmap, assert_is_replicated=lambda _: None, synchronize_hosts=lambda: None),
    }
    with contextlib.ExitStack() as stack:
        for name, hook in hooks.items():
            stack.enter_context(replaced(trainer, name, hook))
        yield


def _adam(learning_rate: float) -> optax.GradientTransformation:
    scaling = optax.scale_by_adam()

    def init(params: Any) -> Any:
        moments = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(scaling.init, params))
        return moments, FallingRate(np.float32(0), np.float32(0), np.int32(0))

    def update(gradients: Any, state: Any, params: Any = None) -> Any:
        (steps, moments), (rate, fall, updates) = scaling.update(gradients, state[0]), state[1]
        now = rate * jnp.maximum(1 - fall * updates, 0.0)
        return jax.tree.map(lambda step: -now * step, steps), (moments, FallingRate(rate, fall, updates + 1))

    return optax.GradientTransformation(init, update)


@contextlib.contextmanager
def with_diagnostics() -> Iterator[None]:
    """Brax's loss, on the `COEFFICIENTS` in its data, with the metrics that we log in place of its own."""
    brax_loss, brax_gae = losses.compute_ppo_loss, losses.compute_gae

    def loss(params: Any, normalizer: Any, data: Any, rng: jax.Array, **options: Any) -> tuple[jax.Array, Any]:
        seen: dict[str, Any] = {}

        def noting(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *arguments, **named: seen.setdefault(name, function(*arguments, **named))

        def gae(**named: Any) -> Any:
            seen["values"] = named["values"]
            return noting("gae", brax_gae)(**named)

        acted, networks = data.extras["policy_extras"], options["ppo_network"]
        distribution = copy.copy(networks.parametric_action_distribution)
        for name in ("log_prob", "entropy"):
            setattr(distribution, name, noting(name, getattr(distribution, name)))
        options |= dict(zip(COEFFICIENTS, data.extras["state_extras"]["episode_metrics"][0, 0], strict=True))
        options["ppo_network"] = networks.replace(parametric_action_distribution=distribution)
        with replaced(losses, "compute_gae", gae):
            total, metrics = brax_loss(params, normalizer, data, rng, **options)
        targets, ratio = seen["gae"][0], jnp.exp(seen["log_prob"] - acted["log_prob"].T)
        return total, {
            **{name: metrics[name] for name in ("policy_loss", "v_loss", "kl_mean")},
            "entropy": seen["entropy"].mean(),
            "clip_fraction": jnp.mean(jnp.abs(ratio - 1) > options["clipping_epsilon"]),
            "explained_variance": 1 - jnp.var(targets - seen["values"]) / (jnp.var(targets) + 1e-12),
        }

    with replaced(losses, "compute_ppo_loss", loss):
        yield
