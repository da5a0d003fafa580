"""Defines the errors that users see, and the exit status that each one stands for."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class InputError(ValueError):
    """Bad input. The message names the value, the rule and the fix. Exit status 2."""


class RunFailed(RuntimeError):
    """Work began and could not be finished. Exit status 1."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the work after it was saved. Exit status 128 + `signal`."""

    def __init__(self, signal: int, message: str = "Stopped.") -> None:
        super().__init__(message)
        self.signal = signal


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or all of them if none is near."""
    known = list(known)
    spelt = {word.lower(): word for word in known}
    if near := difflib.get_close_matches(name.lower(), spelt, n=1):
        return f"Did you mean {spelt[near[0]]}?"
    return f"Use one of: {', '.join(known)}."


def require(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(module, extra) from error


def missing_extra(module: str, extra: str) -> InputError:
    return InputError(
        f'This needs {module}, which is not installed. In a checkout of phantom-market, run: pip install ".[{extra}]"'
    )
