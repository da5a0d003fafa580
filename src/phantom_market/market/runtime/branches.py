"""Keeps a `cond` a real branch under `vmap`, which would otherwise compute both sides."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


@jax.custom_batching.custom_vmap
def in_any_market(flag: jax.Array) -> jax.Array:
    """`flag`, but under `vmap` one answer for the whole batch, so that a `cond` on it stays a real branch."""
    return flag


@in_any_market.def_vmap
def _in_any_of_batch(size: int, is_batched: Any, flags: jax.Array) -> tuple[jax.Array, bool]:
    return in_any_market(flags.any()), False


def stored(compute: Callable[[], Any], not_negative: jax.Array) -> Any:
    """`compute()`, whose inputs and results a CPU works out once, and not again in each kernel that reads them.

    No fusion crosses a branch, so here is one that is always taken, by a number that XLA cannot know. Unlike the
    barriers of `fusion.py`, it also holds in a user's own program.
    """
    if jax.default_backend() != "cpu":
        return compute()
    return jax.lax.cond(
        in_any_market(~(not_negative < 0)), compute, lambda: jax.tree.map(jnp.zeros_like, jax.eval_shape(compute))
    )
