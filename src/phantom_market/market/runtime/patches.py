"""These helpers temporarily change another library's functions, or the environment variables.

If the function to be patched no longer exists, the error names it.
"""

from __future__ import annotations

import contextlib
import functools
import os
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from phantom_market.common.errors import RunFailed

# The hooks that are in place and have not been called yet: each one's path, and its full name.
_uncalled: dict[str, str] = {}


def _not_as_expected(name: str, problem: str) -> RunFailed:
    return RunFailed(
        f"phantom-market patches {name}, but the installed library {problem}. Install the versions that it is "
        "tested with: in a checkout, run pip install -c constraints.txt ."
    )


def _full_name(owner: Any, path: str) -> str:
    return f"{getattr(owner, '__name__', type(owner).__name__)}.{path}"


def patch_target(owner: Any, path: str) -> Any:
    """What is about to be patched: the attribute of `owner` at the dotted `path`."""
    try:
        return functools.reduce(getattr, path.split("."), owner)
    except AttributeError:
        raise _not_as_expected(_full_name(owner, path), "no longer has it") from None


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = patch_target(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextlib.contextmanager
def hooked(owner: Any, path: str, hook: Callable[..., Any]) -> Iterator[None]:
    """Within the block, the module `owner` calls `hook` in place of the function at `path`.

    A path such as `jax.pmap` leads through modules that `owner` has imported. Only `owner` sees those changed.
    """
    patch_target(owner, path)

    def call(*arguments: Any, **named: Any) -> Any:
        _uncalled.pop(path, None)
        return hook(*arguments, **named)

    def with_hook(found: Any, names: list[str]) -> Any:
        if not names:
            return call
        return types.SimpleNamespace(**vars(found) | {names[0]: with_hook(getattr(found, names[0]), names[1:])})

    first, *rest = path.split(".")
    _uncalled[path] = _full_name(owner, path)
    try:
        with replaced(owner, first, with_hook(getattr(owner, first), rest)):
            yield
    finally:
        _uncalled.pop(path, None)


def require_called(*paths: str) -> None:
    """Fails if the library has passed by one of these hooks, or without `paths` by any that is in place."""
    for path in paths or list(_uncalled):
        if path in _uncalled:
            raise _not_as_expected(_uncalled[path], "no longer calls it")


@contextlib.contextmanager
def with_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Whatever else the block sets in the environment is undone too."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
