"""Speeds up dense layers on a GPU by computing their weights' gradient in chunks of rows.

That gradient is `x.T @ dy`, a small matrix in which each entry sums over every row of the batch. A GPU divides its work
by the entries of the result, so it gives a 32 by 32 gradient over 400,000 rows to a single block of threads. One matrix
product for each chunk of rows keeps every block busy, and the chunks' results are then added.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax.custom_derivatives import SymbolicZero

MOST_ROWS = 1024


def dense_layers_in_chunks(precision: str) -> contextlib.AbstractContextManager[None]:
    """Within it, every `nn.Dense` that is applied uses `product`. `precision` is that of a product of matrices."""

    def intercept(call: Callable[..., Any], arguments: Any, named: Any, context: Any) -> Any:
        if not isinstance(context.module, nn.Dense) or context.method_name != "__call__":
            return call(*arguments, **named)
        weights, (x,) = context.module.variables["params"], arguments
        y = product(x.reshape(-1, x.shape[-1]), weights["kernel"], precision).reshape(*x.shape[:-1], -1)
        return y + weights["bias"] if context.module.use_bias else y

    return nn.intercept_methods(intercept)


# A rule for derivatives in forward mode, which JAX transposes for gradients. FMQ needs both modes.
@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def product(x: jax.Array, kernel: jax.Array, precision: str) -> jax.Array:
    """(rows, inputs) times (inputs, outputs)."""
    return jnp.matmul(x, kernel, precision=precision)


@functools.partial(product.defjvp, symbolic_zeros=True)
def _product_jvp(precision: str, primals: tuple[Any, Any], tangents: tuple[Any, Any]) -> tuple[jax.Array, jax.Array]:
    (x, kernel), (dx, dkernel) = primals, tangents
    terms = [
        change(left, right, precision)
        for change, left, right in ((product, dx, kernel), (_chunked_product, x, dkernel))
        if not isinstance(left, SymbolicZero) and not isinstance(right, SymbolicZero)
    ]
    return product(x, kernel, precision), functools.reduce(jnp.add, terms)


def _chunked_product(x: jax.Array, kernel: jax.Array, precision: str) -> jax.Array:
    """`product`, with a copy of `kernel` for each chunk. Transposed, the copying becomes a sum, in float32."""
    chunks, rows = chunking(len(x), kernel.shape)
    if chunks == 1:
        return jnp.matmul(x, kernel, precision=precision)
    padded = jnp.pad(x, ((0, chunks * rows - len(x)), (0, 0))).reshape(chunks, rows, -1)
    copies = jnp.broadcast_to(kernel.astype(jnp.float32), (chunks, *kernel.shape)).astype(kernel.dtype)
    return jnp.matmul(padded, copies, precision=precision).reshape(chunks * rows, -1)[: len(x)]


def chunking(rows: int, kernel_shape: tuple[int, ...]) -> tuple[int, int]:
    """The number of chunks, and the rows in each. Where it can, it divides the rows evenly, since padding is a copy."""
    # A wider layer gets longer chunks, so that the chunks' gradients take no more memory than its activations.
    fewest = max(1, math.ceil(rows / max(MOST_ROWS, min(kernel_shape))))
    chunks = next((count for count in range(fewest, 2 * fewest + 1) if rows % count == 0), fewest)
    return chunks, math.ceil(rows / chunks)
