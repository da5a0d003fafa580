"""Prints messages, and formats the numbers and tables in them."""

from __future__ import annotations

import contextlib
import contextvars
import re
import sys
import textwrap
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TextIO

_MOST_NAMED = 5
# Whether the work in hand was asked to be quiet.
is_quiet = contextvars.ContextVar("is_quiet", default=False)
_last_printed = [time.monotonic()]


@contextlib.contextmanager
def quietly(quiet: bool = True) -> Iterator[None]:
    """With `quiet`, nothing within it reports its progress."""
    token = is_quiet.set(quiet or is_quiet.get())
    try:
        yield
    finally:
        is_quiet.reset(token)


def printable(text: str) -> str:
    """Users' names stay text: a control character cannot drive the terminal, and a letter that it lacks is escaped."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text).encode(encoding, "backslashreplace").decode(encoding)


def _print(text: str, file: TextIO) -> None:
    _last_printed[0] = time.monotonic()
    # A reader that has gone, as after `| head`, must not end a run.
    with contextlib.suppress(BrokenPipeError):
        print(printable(text), file=file, flush=True)


def silent_seconds() -> float:
    return time.monotonic() - _last_printed[0]


def say(text: str = "") -> None:
    _print(text, sys.stdout)


def remark(text: str) -> None:
    """Prints what is no part of a command's result."""
    _print(text, sys.stderr)


def warn(text: str) -> None:
    remark(f"warning: {text}")


def speaker(quiet: bool) -> Callable[[str], None]:
    return (lambda _: None) if quiet else say


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}" if minutes >= 60 else f"{minutes}:{seconds:02d}"


def counted(n: int, noun: str) -> str:
    plural = re.sub(r"(?<![aeiou])y$", "ie", noun) + "s"
    return f"{n:,} {noun if n == 1 else plural}"


def some_of(items: Sequence[str], total: int | None = None) -> str:
    """The first few, and how many more there are."""
    named = list(items[:_MOST_NAMED])
    more = (len(items) if total is None else total) - len(named)
    return "; ".join([*named, f"and {more:,} more"] if more > 0 else named)


def amount(value: float) -> str:
    """A quantity to three figures, or whole if it has more."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def wrapped(label: str, words: Sequence[str]) -> str:
    return textwrap.fill(" ".join(words), 100, initial_indent=label, subsequent_indent=" " * len(label))


def table(header: Sequence[str], rows: Sequence[Sequence[str]], words: int = 0) -> str:
    """Aligned columns: the first and the last `words` to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    aligned = [str.rjust if 0 < index < len(widths) - words else str.ljust for index in range(len(widths))]
    return "\n".join(
        "  ".join(align(cell, width) for align, cell, width in zip(aligned, row, widths, strict=True)).rstrip()
        for row in (header, *rows)
    )


def money(value: float, signed: bool = False) -> str:
    sign, decimals = "+" if signed else "", 0 if abs(value) >= 1000 else 2
    return f"{value:{sign},.{decimals}f}"
