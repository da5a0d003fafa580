"""Compiles JAX programs with their own compiler options.

In a study's worker process, it also keeps the compiled programs for the next run.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, TypeVar, cast

from phantom_market.market.runtime.xla_flags import gpu_options

# A run has about five, so this is room for a few shapes of run.
_MOST_KEPT = 32
_stores: list[dict[Hashable, Any]] = []


@contextlib.contextmanager
def keeping_programs() -> Iterator[None]:
    """Within it, a program with a `key` is traced once, however many runs use it.

    That holds only while the code that it was traced from stays as it is, so it is for workers and not for notebooks.
    """
    _stores.append({})
    try:
        yield
    finally:
        _stores.pop()


def compiled(program: Any, options: Mapping[str, Any], key: Hashable | None = None) -> Callable[..., Any]:
    """A `jit` or a `pmap`, to be compiled with these compiler `options`.

    `key` must cover all that the program depends on, apart from its arguments. Only the executable is kept under it,
    and nothing that the function closes over.
    """
    import jax

    is_kept = key is not None and bool(_stores)
    # JAX cannot compile a `pmap` over several hosts ahead of its call.
    if not (options or is_kept) or jax.process_count() > 1:
        return cast(Callable[..., Any], program)
    store = _stores[-1] if is_kept else {}

    def call(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        types = tuple((found.shape, found.dtype, found.weak_type) for found in map(jax.typeof, leaves))
        entry = key, tuple(options.items()), structure, types
        store[entry] = found = store.pop(entry, None) or program.lower(*arguments).compile(dict(options))
        if len(store) > _MOST_KEPT:
            del store[next(iter(store))]
        return found(*arguments)

    return call


def run_once(function: Callable[..., Any], key: Hashable | None = None, **options: Any) -> Callable[..., Any]:
    """`jax.jit` for a program that would take longer to optimise than to run. `key` is as for `compiled`."""
    import jax

    def call(*arguments: Any) -> Any:
        return quick()(*arguments) if _is_outermost() else function(*arguments)

    @functools.cache
    def quick() -> Callable[..., Any]:
        flags = {"xla_backend_optimization_level": 0} | gpu_options(jax.default_backend())
        return compiled(jax.jit(function, compiler_options=flags, **options), {}, key)

    return call


class GradientFreeJit:
    """`jax.jit` for a function that takes no gradient of a network's weights, so that a GPU compiles it quickly."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        import jax

        self._with = functools.cache(lambda *flags: jax.jit(function, compiler_options=dict(flags), **options))

    def __call__(self, *arguments: Any) -> Any:
        return self._jitted()(*arguments)

    def lower(self, *arguments: Any) -> Any:
        return self._jitted().lower(*arguments)

    def _jitted(self) -> Any:
        import jax

        return self._with(*(gpu_options(jax.default_backend()).items() if _is_outermost() else ()))


def _is_outermost() -> bool:
    """Within another program, that one's compiler options hold, and JAX refuses any others."""
    from jax._src.core import trace_state_clean

    return trace_state_clean()


Function = TypeVar("Function", bound=Callable[..., Any])


def in_32_bits(function: Function) -> Function:
    """Runs `function` as if `jax_enable_x64` were off, on arguments narrowed to match: the market is float32."""

    @functools.wraps(function)
    def narrowed(*arguments: Any, **named: Any) -> Any:
        import jax

        if not jax.config.values["jax_enable_x64"]:
            return function(*arguments, **named)
        arguments, named = jax.tree.map(_narrow, (arguments, named))
        with jax.enable_x64(False):
            return function(*arguments, **named)

    return cast(Function, narrowed)


def _narrow(leaf: Any) -> Any:
    kind = str(getattr(leaf, "dtype", ""))
    return leaf.astype(kind.replace("64", "32")) if kind in ("float64", "int64") else leaf
