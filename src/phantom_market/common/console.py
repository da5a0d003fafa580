"""Prints messages and progress: a progress bar in a terminal, and plain lines elsewhere."""

from __future__ import annotations

import contextlib
import contextvars
import re
import sys
import textwrap
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

_FIRST_WORD_SECONDS = 3
_MOST_NAMED = 5
# Whether the work in hand was asked to be quiet.
is_quiet = contextvars.ContextVar("is_quiet", default=False)


def printable(text: str) -> str:
    """Users' names stay text: a control character cannot drive the terminal, and a letter that it lacks is escaped."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text).encode(encoding, "backslashreplace").decode(encoding)


def say(text: str = "") -> None:
    # A reader that has gone, as after `| head`, must not end a run.
    with contextlib.suppress(BrokenPipeError):
        print(printable(text), flush=True)


def warn(text: str) -> None:
    with contextlib.suppress(BrokenPipeError):
        print(f"warning: {printable(text)}", file=sys.stderr, flush=True)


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


@contextlib.contextmanager
def progress_bar(total: float, note: str, quiet: bool = False) -> Iterator[Callable[[float, str], None]]:
    """Yields `update(done, note)`. Lines printed meanwhile go above the bar."""
    if quiet or not sys.stdout.isatty():
        yield lambda done, note: None
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, transient=True, refresh_per_second=2) as bar:
        task = bar.add_task(note, total=total)
        yield lambda done, note: bar.update(task, completed=done, description=note)


def with_progress(items: Sequence[Any], doing: str) -> Iterator[Any]:
    """Yields the items. Where they take more than a few seconds, it says on standard error how far they have come."""
    begun = said = 0.0
    for done, item in enumerate(items):
        now = time.monotonic()
        if done == 1:  # The first also compiles.
            begun = said = now
        elif done and now - said > (_FIRST_WORD_SECONDS if said == begun else 10) and not is_quiet.get():
            left, said = (now - begun) / (done - 1) * (len(items) - done), now
            with contextlib.suppress(BrokenPipeError):
                print(f"{doing}: {done / len(items):.0%}, {duration(left)} left", file=sys.stderr, flush=True)
        yield item


def money(value: float, signed: bool = False) -> str:
    sign, decimals = "+" if signed else "", 0 if abs(value) >= 1000 else 2
    return f"{value:{sign},.{decimals}f}"
