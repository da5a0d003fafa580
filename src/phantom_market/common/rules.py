"""A rule turns a flag's text, a file's cell or a Python value into a checked value.

It is called with the name to use in an error message, and the raw value. Nothing here imports JAX or NumPy, so that a
mistake in a flag is reported at once.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from phantom_market.common.errors import InputError, suggest
from phantom_market.common.named import is_reference

Rule = Callable[[str, Any], Any]

# Beyond these, products of prices and counts leave float32.
LARGEST, SMALLEST = 1e15, 1e-12


def shown(value: Any) -> str:
    """A value as it should appear in a message."""
    if isinstance(value, float):
        return f"{value:g}"
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= 80 else text[:77] + "..."


@dataclass(frozen=True)
class Number:
    """A finite number from `low` to `high`; above `low` if `above`; an int if `whole`."""

    low: float = 0.0
    high: float = LARGEST
    above: bool = False
    whole: bool = False

    @property
    def wording(self) -> str:
        kind = "a whole number" if self.whole else "a number"
        if self.low == -math.inf:
            return kind
        low, high = (f"{int(x):,}" if x == int(x) and x < 1e10 else f"{x:g}" for x in (self.low, self.high))
        if self.high == LARGEST:
            return f"{kind} above {low}" if self.above else f"{kind} of {low} or more"
        return f"{kind} above {low} and at most {high}" if self.above else f"{kind} from {low} to {high}"

    def __call__(self, name: str, raw: Any) -> Any:
        try:
            value = math.nan if isinstance(raw, bool) else float(raw)
        except (TypeError, ValueError, OverflowError):
            value = math.nan
        too_low = value < self.low + SMALLEST if self.above else value < self.low
        if not math.isfinite(value) or too_low or value > self.high or (self.whole and value % 1):
            rule = self.wording
            if self.high == LARGEST and math.isfinite(value) and value > self.low and not self.whole:
                rule = f"a number from {SMALLEST:g} to {LARGEST:g}"
            elif self.high == LARGEST and math.isfinite(value) and value > LARGEST:
                rule = f"at most {LARGEST:g}"
            given = raw if isinstance(raw, str) and math.isfinite(value) else shown(raw)
            raise InputError(f"{name} is {given}, but it must be {rule}. Give a value in that range.")
        return int(value) if self.whole else value


def count(low: int = 1, high: float = LARGEST) -> Number:
    return Number(low, high, whole=True)


SHARE = Number(0, 1)
POSITIVE = Number(0, above=True)
NOT_NEGATIVE = Number(0)
SEED = count(0, 2**31 - 1)


@dataclass(frozen=True)
class Choice:
    """One of a few words, in any letter case."""

    words: tuple[str, ...]
    # What else is allowed, where this is only one branch of a rule.
    otherwise: str = ""

    def __call__(self, name: str, raw: Any) -> str:
        word = str(raw).strip().lower()
        if word not in self.words:
            hint = suggest(word, self.words)
            hint = hint if hint.startswith("Did") else "Choose one of those."
            allowed = ", ".join(self.words) + (f", or {self.otherwise}" if self.otherwise else "")
            raise InputError(f"{name} is {shown(raw)}, but it must be one of: {allowed}. {hint}")
        return word


def choice(*words: str) -> Choice:
    return Choice(words)


@dataclass(frozen=True)
class OursOrYours:
    """One of `words`, or what `own` makes of `module:name` or of a user's object."""

    words: tuple[str, ...]
    own: Rule

    def __call__(self, name: str, raw: Any) -> Any:
        is_word = isinstance(raw, str) and not is_reference(raw)
        return Choice(self.words, "your own as module:name")(name, raw) if is_word else self.own(name, raw)


@dataclass(frozen=True)
class ListOf:
    """A comma-separated text or a sequence, as a tuple of values that each obey `item`."""

    item: Rule
    distinct: bool = False
    may_be_empty: bool = False

    def __call__(self, name: str, raw: Any) -> tuple[Any, ...]:
        if isinstance(raw, str):
            parts: Iterable[Any] = [part.strip() for part in raw.split(",")] if raw.strip() else []
        else:
            parts = raw if _is_sequence(raw) else [raw]
        items = tuple(self.item(name, part) for part in parts)
        if not items and not self.may_be_empty:
            raise InputError(f"{name} is empty, but it needs a value. Separate several with commas.")
        if self.distinct and len(set(items)) < len(items):
            raise InputError(f"{name} is {shown(raw)}, but no value may be repeated. Give each once.")
        return items


@dataclass(frozen=True)
class PerProduct:
    """One number for every product, or a list with one for each."""

    item: Number

    def __call__(self, name: str, raw: Any) -> float | tuple[float, ...]:
        items = ListOf(self.item)(name, raw)
        return items if len(items) > 1 or _is_sequence(raw) else items[0]


@dataclass(frozen=True)
class PerSeller(PerProduct):
    """One number for every seller, or a list with one for each. A list of full length may be filled up with zeros."""

    most: int

    def __call__(self, name: str, raw: Any) -> float | tuple[float, ...]:
        if _is_sequence(raw) and len(raw := list(raw)) == self.most:
            while len(raw) > 1 and raw[-1] == 0:
                raw.pop()
        items = ListOf(self.item)(name, raw)
        if len(items) > self.most:
            raise InputError(f"{name} has {len(items)} values, but there are at most {self.most} sellers. Give fewer.")
        return items if len(items) > 1 else items[0]


@dataclass(frozen=True)
class Range:
    """`low,high`, both obeying `item`."""

    item: Number

    def __call__(self, name: str, raw: Any) -> tuple[float, float]:
        ends = ListOf(self.item)(name, raw)
        if len(ends) != 2 or ends[0] > ends[1]:
            raise InputError(
                f"{name} is {shown(raw)}, but a range is two numbers with the lower one first. Write it as low,high."
            )
        return ends[0], ends[1]


def _is_sequence(raw: Any) -> bool:
    return isinstance(raw, list | tuple | range) or getattr(raw, "ndim", 0) > 0


def switch(name: str, raw: Any) -> bool:
    word = str(raw).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise InputError(f"{name} is {shown(raw)}, but it is a switch. Use true or false.")
    return word in ("true", "yes", "on", "1")


def text(name: str, raw: Any) -> str:
    if not isinstance(raw, str | os.PathLike | int) or not str(raw).strip() or "\0" in str(raw):
        raise InputError(f"{name} is {shown(raw)}, but it must be a non-empty text. Give a name or a path.")
    return str(raw)


def table(name: str, raw: Any) -> dict[str, Any]:
    if not isinstance(raw, dict):
        raise InputError(f"{name} is {shown(raw)}, but it must be a table of names and values. Set it in a file.")
    return raw


def tag(name: str, raw: Any) -> str:
    """A run's name, which becomes part of its files' names."""
    word = str(raw)
    if (
        not word.strip()
        or word.startswith(".")
        or len(word.encode(errors="replace")) > 150
        or re.search(r"[/\\\x00-\x1f\x7f]", word)
    ):
        raise InputError(
            f"{name} is {shown(raw)}, but a tag is a file name: at most 150 bytes, with no slash and no "
            "leading dot. Use a name such as my-run, and choose the folder with --out."
        )
    if word.lower() in ("summary", "benchmark"):
        raise InputError(f"{name} is {word!r}, but {word}.json holds the results of a study. Use another name.")
    return word
