"""Calls a part's methods and checks what they return.

The checks run while JAX traces the code, so they cost nothing once it is compiled.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from phantom_market.common.errors import InputError
from phantom_market.common.named import blaming
from phantom_market.market.parts.base import Part

_PURE = "It must be a pure JAX function, with the arguments that phantom_market.Part gives it."


def call(part: Part, method: str, *arguments: Any, like: Any = ...) -> Any:
    """The part's `method`. Its result must have the structure and shapes of `like`, and takes its types."""
    with blaming(f"{type(part).__name__}.{method}", _PURE):
        result = getattr(part, method)(*arguments)
    return result if like is ... else conformed(part, method, result, like)


def conformed(part: Part, method: str, result: Any, like: Any) -> Any:
    """`result` with the types of `like`. It is refused unless it has the same structure and shapes."""
    if not part.needs_checking:
        return result

    import jax
    import jax.numpy as jnp

    what = f"{type(part).__name__}.{method}"
    if isinstance(like, tuple) and type(result) is tuple and hasattr(like, "_fields") and len(result) == len(like):
        result = type(like)(*result)
    if shapes_of(result) != shapes_of(like):
        raise InputError(f"{what} returned {shapes_of(result)}, but it must return {shapes_of(like)}. Fix its shapes.")
    for new, old in zip(jax.tree.leaves(result), jax.tree.leaves(like), strict=True):
        if jnp.issubdtype(jnp.result_type(new), jnp.floating) > jnp.issubdtype(jnp.result_type(old), jnp.floating):
            raise InputError(f"{what} returned floats where the state began with whole numbers. Begin with floats.")
    return jax.tree.map(lambda new, old: jnp.asarray(new, jnp.result_type(old)), result, like)


def shapes_of(tree: Any) -> str:
    """A pytree with its leaves as their shapes, for a message."""
    import jax

    return str(jax.tree.map(lambda leaf: f"array{np.shape(leaf)}", tree)).replace("'", "")
