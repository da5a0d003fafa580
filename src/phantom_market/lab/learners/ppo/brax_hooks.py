"""Patches a few internals of Brax's PPO trainer, which is otherwise used unchanged.

Brax's public callbacks expose neither the optimiser nor the environments and run on one host only, and Brax compiles in
as constants some settings that could be passed as data. The hooks depend on the internals of Brax 0.14, which is why
the package pins that series. If a hook's target is missing or is never called, an error names it before the first epoch
runs.
"""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from phantom_market.market.envs import shim  # noqa: F401  # isort: skip  (It must come before Brax.)

import jax
import jax.numpy as jnp
import numpy as np
import optax
from brax.training import acting, gradients
from brax.training.agents.ppo import losses
from brax.training.agents.ppo import train as trainer

from phantom_market.market.noise import hashed_key
from phantom_market.market.runtime.cores import mean_over_devices
from phantom_market.market.runtime.patches import hooked, patch_target, replaced, require_called

# The loss's arguments that travel as data, so that runs which differ in them share their compiled code. They ride
# in `info["episode_metrics"]`, the one thing that Brax carries from an environment to its loss.
COEFFICIENTS = ("entropy_cost", "discounting", "reward_scaling", "gae_lambda", "clipping_epsilon", "vf_coefficient")


class FallingRate(NamedTuple):
    """The learning rate, in the optimiser's state: `rate` at first, and less by `fall` of that in each update."""

    rate: Any
    fall: Any
    updates: Any


@contextlib.contextmanager
def around_epochs(
    before_first: Callable[[Any, Any], tuple[Any, Any]], after_each: Callable[[Any, Any, dict[str, Any]], None]
) -> Iterator[None]:
    """Lets `before_first` replace (training state, env state), and shows `after_each` every epoch's.

    The trainer passes exactly those through `_strip_weak_type` on both sides of an epoch, on every host.
    """
    strip, started = patch_target(trainer, "_strip_weak_type"), False

    def hook(states: tuple[Any, ...]) -> Any:
        nonlocal started
        if not started:
            require_called("jax.pmap")
            started, states = True, before_first(*states)
        elif len(states) == 3:
            after_each(*states)
        return strip(states)

    with hooked(trainer, "_strip_weak_type", hook):
        yield
        require_called("_strip_weak_type")


@contextlib.contextmanager
def on_devices(count: int, program_of_epoch: Callable[[Any], Any]) -> Iterator[None]:
    """Trains on `count` devices, which need not be JAX's own. `program_of_epoch` takes the place of `jax.pmap`.

    The other programs of the trainer reset its environments, which `around_epochs` replaces, so they need no devices.
    """

    def pmap(function: Any, **_: Any) -> Any:
        @functools.wraps(function)
        def checked(*arguments: Any) -> Any:
            require_called("_strip_weak_type")
            results = function(*arguments)
            require_called()  # Tracing an epoch reaches the last of the hooks.
            return results

        return program_of_epoch(checked) if function.__name__ == "training_epoch" else jax.vmap(function)

    with (
        hooked(trainer, "jax.pmap", pmap),
        hooked(trainer, "jax.local_device_count", lambda: count),
        hooked(gradients, "jax.lax.pmean", mean_over_devices),
    ):
        yield


@contextlib.contextmanager
def with_less_to_compile(has_own_rate: bool) -> Iterator[None]:
    """The same training from fewer and smaller programs. With `has_own_rate`, Adam takes a `FallingRate`."""

    def generate_unroll(*arguments: Any, **options: Any) -> Any:
        state, data = acting.generate_unroll(*arguments, **options)
        # The loss reads only the last, and the rest would be shuffled with every minibatch.
        return state, data._replace(next_observation=data.next_observation[-1:])

    def unpmap(tree: Any) -> Any:
        """Brax fetches the step counter and the weights after each epoch, but with us it reads only the counter."""
        return tree if isinstance(tree, tuple) else jax.tree.map(lambda leaf: np.asarray(leaf)[0], tree)

    hooks: dict[str, Callable[..., Any]] = {
        "jax.random.PRNGKey": lambda seed: hashed_key(np.random.SeedSequence(seed).generate_state(2)),
        "acting.generate_unroll": generate_unroll,
        "acting.Evaluator": lambda *_, **__: None,
        "_unpmap": unpmap,
        **({"optax.adam": _adam} if has_own_rate else {}),
    }
    with contextlib.ExitStack() as stack:
        # It would compile a program to do at the end what `training/machine.py` does after every epoch.
        stack.enter_context(replaced(patch_target(trainer, "pmap"), "assert_is_replicated", lambda _: None))
        for path, hook in hooks.items():
            stack.enter_context(hooked(trainer, path, hook))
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
    brax_loss, brax_gae = (patch_target(losses, name) for name in ("compute_ppo_loss", "compute_gae"))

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
        with hooked(losses, "compute_gae", gae):
            total, metrics = brax_loss(params, normalizer, data, rng, **options)
            require_called("compute_gae")
        targets, ratio = seen["gae"][0], jnp.exp(seen["log_prob"] - acted["log_prob"].T)
        return total, {
            **{name: metrics[name] for name in ("policy_loss", "v_loss", "kl_mean")},
            "entropy": seen["entropy"].mean(),
            "clip_fraction": jnp.mean(jnp.abs(ratio - 1) > options["clipping_epsilon"]),
            "explained_variance": 1 - jnp.var(targets - seen["values"]) / (jnp.var(targets) + 1e-12),
        }

    with hooked(losses, "compute_ppo_loss", loss):
        yield
