"""Lets one run train on several of a CPU's cores, as one JAX device for each.

XLA's own threads gain little on kernels as small as ours. The devices belong to a client of their own, so that
`jax.devices()` stays as it is for the rest of a user's program, and it does not matter whether JAX has started.
"""

from __future__ import annotations

import functools
from typing import Any

import jax
from jax.flatten_util import ravel_pytree
from jaxlib import xla_client


def training_devices(count: int) -> list[Any]:
    """This host's first `count` devices. On a CPU, JAX usually has only one."""
    found = jax.local_devices()
    return found[:count] if count <= len(found) else _cpu_devices(count)


@functools.cache
def _cpu_devices(count: int) -> list[Any]:
    client: Any = xla_client.make_cpu_client(num_devices=count)
    return list(client.local_devices())


def mean_over_devices(tree: Any, axis_name: str) -> Any:
    """`jax.lax.pmean`, as one vector. A CPU's devices wait for each other twice for every array that they exchange."""
    if jax.lax.axis_size(axis_name) == 1:
        return tree
    flat, unravel = ravel_pytree(tree)
    return unravel(jax.lax.pmean(flat, axis_name))
