"""Runs the training of FMQ (flow map Q-guidance): an offline phase, and then an online one.

Both phases are compiled, and the replay buffer stays on the device.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from phantom_market.market.envs.shim import device_put_replicated  # isort: skip  (It must come before Brax.)
from phantom_market.market.envs.shim import shard_over  # isort: skip  (It must come before Brax.)

import jax
import jax.numpy as jnp
import numpy as np
import optax

from phantom_market.common.errors import RunFailed
from phantom_market.lab.learners.context import AXIS, Carry, TrainingContext
from phantom_market.lab.learners.fmq import updates
from phantom_market.lab.learners.replay import Replay, Transition, transition

_EPOCH_UPDATES = {"cpu": 200, "gpu": 1000, "tpu": 1000}
_FIGURES = ("policy_loss", "value_loss", "mean_q", "mean_eta")


def train(context: TrainingContext, market_steps: Callable[[int], int]) -> None:
    """`market_steps` gives the steps taken in markets after a number of updates."""
    config, plan = context.config, context.plan
    assert context.dataset is not None
    env = context.environment()
    logged = _shard_rows(context, updates.logged_rows(config, context.dataset))
    batch_size = config.batch_size // context.device_count
    capacity = max(1, min(config.buffer_size, market_steps(plan.end)) // context.device_count)

    def offline_step(carry: Carry, logged: Transition, key: jax.Array) -> tuple[Carry, Any]:
        batch_key, update_key = jax.random.split(key)
        batch = updates.mixed_batch(logged, None, batch_key, batch_size)
        params, state, figures = updates.update(config, carry.params, carry.state, batch, update_key, False, AXIS)
        return carry._replace(params=params, state=state), figures

    def online_step(carry: Carry, logged: Transition, key: jax.Array) -> tuple[Carry, Any]:
        action_key, batch_key, update_key = jax.random.split(key, 3)
        action, bad_actions = updates.explore(config, carry.params, carry.env_state.obs, action_key)
        after = env.step(carry.env_state, action)
        replay = carry.scratch.add(transition(carry.env_state, action, after, logged.reward.shape[-1]))
        state = carry.state | {"bad_actions": carry.state["bad_actions"] + jax.lax.psum(bad_actions, AXIS)}
        batch = updates.mixed_batch(logged, replay, batch_key, batch_size)
        params, state, figures = optax.tree_utils.tree_where(
            replay.filled >= min(capacity, config.learning_starts // context.device_count),
            updates.update(config, carry.params, state, batch, update_key, True, AXIS),
            (carry.params, state, dict.fromkeys(_FIGURES, 0.0)),
        )
        return Carry(params, state, replay, after), figures

    params = context.start.params if context.start else updates.fresh_params(config, context.dataset, context.seed)
    replay = context.pmap(functools.partial(Replay.empty, capacity=capacity))(logged)
    carry = Carry(*context.restored(params, updates.fresh_state(params)), replay, context.start_environments(env))
    epochs = [
        context.program(one.__name__, context.pmap(functools.partial(_epoch, one), donate_argnums=0), env)
        for one in (offline_step, online_step)
    ]
    longest = max(1, min(_EPOCH_UPDATES[config.platform], plan.end // config.num_evals))

    step, key = plan.start, context.device_keys(1)
    context.report_carry(step, carry, {})
    while step < plan.end:
        if step == config.offline_steps:
            carry = carry._replace(state=updates.freeze_anchor(carry.params, carry.state))
        is_online = step >= config.offline_steps
        length = min(longest, (plan.end if is_online else config.offline_steps) - step)
        before = _counters(carry)
        carry, key, sums = epochs[is_online](
            carry, logged, key, device_put_replicated(np.int32(length), context.devices)
        )
        step, after = step + length, _counters(carry)
        tried, skipped = (after[name] - before[name] for name in ("k", "skipped_updates"))
        if skipped > max(tried / 2, 1) or (skipped == tried == length and before["skipped_updates"]):
            raise RunFailed(
                f"{skipped} of the {tried} updates before step {step:,} had a loss that was not finite. The last good "
                "weights are saved. Try a lower --actor_lr and --critic_lr."
            )
        means = {name: np.asarray(total) / max(tried - skipped, 1) for name, total in sums.items()}
        counts = {name: after[name] for name in ("skipped_updates", "bad_actions")}
        context.report_carry(step, carry, means | counts | {"market_steps": market_steps(step)})


def _epoch(
    one_step: Any, carry: Carry, logged: Transition, key: jax.Array, length: jax.Array
) -> tuple[Carry, jax.Array, Any]:
    """`length` is data, so that a phase can end on any step without compiling again."""
    key, steps_key = jax.random.split(key)

    def body(index: jax.Array, both: tuple[Carry, Any]) -> tuple[Carry, Any]:
        carry, figures = one_step(both[0], logged, jax.random.fold_in(steps_key, index))
        return carry, jax.tree.map(jnp.add, both[1], figures)

    carry, sums = jax.lax.fori_loop(0, length, body, (carry, dict.fromkeys(_FIGURES, jnp.zeros(()))))
    return carry, key, sums


def _counters(carry: Carry) -> dict[str, int]:
    return {name: int(np.asarray(carry.state[name])[0]) for name in ("k", "skipped_updates", "bad_actions")}


def _shard_rows(context: TrainingContext, rows: Transition) -> Transition:
    """Deals the rows out to the devices, so that none holds the whole dataset unless it is alone."""
    if context.device_count == 1:
        return shard_over(jax.tree.map(lambda column: column[None], rows), context.devices)
    each = np.arange(-(-len(rows.obs) // context.device_count))
    index = (each * context.device_count + np.array(context.ranks)[:, None]) % len(rows.obs)
    return shard_over(jax.tree.map(lambda column: column[index], rows), context.devices)
