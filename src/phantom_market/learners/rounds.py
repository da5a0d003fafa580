"""The compiled loop of DQN and the Q-table: rounds within an epoch, and a report between epochs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from phantom_market.shim import device_put_replicated  # isort: skip  (It must come before Brax.)

import jax
import jax.numpy as jnp
import numpy as np
from brax.envs.base import State
from flax import serialization

from phantom_market.learners.job import AXIS, Job


class Carry(NamedTuple):
    """params and state go into checkpoints. scratch does not: it is a device's own, and starts afresh."""

    params: dict[str, Any]
    state: dict[str, Any]
    scratch: Any
    env_state: State


# (carry, key, share of the run that is done) -> (carry, diagnostics)
Round = Callable[[Carry, jax.Array, jax.Array], tuple[Carry, dict[str, jax.Array]]]


def restored(job: Job, params: dict[str, Any], state: dict[str, Any]) -> tuple[Any, Any]:
    """Fresh `params` and `state` with whatever `job.start` has in their place, on every device."""
    if job.start:
        params = serialization.from_state_dict(params, job.start.params)
        state = serialization.from_state_dict(state, job.start.state) if job.start.state else state
    return device_put_replicated((params, state), job.devices)


def report(job: Job, step: int, carry: Carry, diagnostics: dict[str, Any]) -> None:
    params, state = (serialization.to_state_dict(tree) for tree in (carry.params, carry.state))
    job.report(job.snapshot(step, params, state, carry.env_state, diagnostics))


def run_rounds(job: Job, carry: Carry, one_round: Round) -> None:
    plan = job.plan

    def epoch(carry: Carry, key: jax.Array, progress: jax.Array) -> tuple[Carry, jax.Array, dict[str, jax.Array]]:
        key, rounds_key = jax.random.split(key)
        inputs = jax.random.split(rounds_key, plan.rounds), progress
        carry, diagnostics = jax.lax.scan(lambda carry, both: one_round(carry, *both), carry, inputs)
        return carry, key, jax.tree.map(jnp.mean, diagnostics)

    compiled, key = jax.pmap(epoch, AXIS, donate_argnums=0), job.device_keys(1)
    report(job, plan.start, carry, {})
    for step in range(plan.start, plan.end, plan.epoch_steps):
        # Steps are counted in Python's integers, which do not wrap; the device gets only shares.
        progress = np.float32((step + plan.round_steps * np.arange(plan.rounds, dtype=float)) / plan.end)
        carry, key, diagnostics = compiled(carry, key, device_put_replicated(progress, job.devices))
        report(job, step + plan.epoch_steps, carry, diagnostics)
