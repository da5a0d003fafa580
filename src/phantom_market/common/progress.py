"""Says what a long job is doing, so that it is never silent for more than a few seconds.

A terminal gets a progress bar. Elsewhere, a line goes to standard error whenever nothing else has been printed.
"""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import sys
import threading
import time
from collections.abc import Callable, Iterator

from phantom_market.common import console

_TICK_SECONDS, _LONGEST_SILENCE = 0.25, 4.0
# The log of a job that takes hours should stay readable, so after this long its lines are a minute apart.
_LONG_JOB_SECONDS, _SILENCE_IN_A_LONG_JOB = 600.0, 60.0


@dataclasses.dataclass
class Activity:
    """One piece of work. Change its `text` as it goes on."""

    text: str


@dataclasses.dataclass
class _Job:
    """The activities that are under way, outermost first, and the function that sets the note beside a bar."""

    activities: list[Activity]
    show_note: Callable[[str], None] | None = None


_job: contextvars.ContextVar[_Job | None] = contextvars.ContextVar("job", default=None)


@contextlib.contextmanager
def activity(text: str) -> Iterator[Activity]:
    """Within it, a silence is filled with `text`, unless the work was asked to be quiet."""
    with _running_job() as job:
        job.activities.append(one := Activity(text))
        try:
            yield one
        finally:
            job.activities.pop()


@contextlib.contextmanager
def progress_bar(total: float, note: str, quiet: bool = False) -> Iterator[Callable[[float, str], None]]:
    """An activity that yields `update(done, note)`. Lines printed meanwhile go above the bar."""
    with console.quietly(quiet), _running_job() as job, activity(note) as one, _bar(job, total) as move:

        def update(done: float, note: str) -> None:
            one.text = note
            move(done)

        yield update


@contextlib.contextmanager
def _bar(job: _Job, total: float) -> Iterator[Callable[[float], None]]:
    if console.is_quiet.get() or not sys.stdout.isatty():
        yield lambda done: None
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, transient=True, refresh_per_second=2) as bar:
        task = bar.add_task("", total=total)
        job.show_note = lambda note: bar.update(task, description=note)
        try:
            yield lambda done: bar.update(task, completed=done)
        finally:
            job.show_note = None


@contextlib.contextmanager
def _running_job() -> Iterator[_Job]:
    """The job that is under way, or else a new one. Nobody reports on a quiet one."""
    if (job := _job.get()) or console.is_quiet.get():
        yield job if job and not console.is_quiet.get() else _Job([])
        return
    job, ended = _Job([]), threading.Event()
    reporter = threading.Thread(target=_report, args=(job, ended), daemon=True)
    token = _job.set(job)
    reporter.start()
    try:
        yield job
    finally:
        _job.reset(token)
        ended.set()
        reporter.join()


def _report(job: _Job, ended: threading.Event) -> None:
    began = time.monotonic()
    while not ended.wait(_TICK_SECONDS):
        now, said = time.monotonic(), [one.text for one in job.activities]
        longest = _LONGEST_SILENCE if now - began < _LONG_JOB_SECONDS else _SILENCE_IN_A_LONG_JOB
        if said and (show_note := job.show_note):
            show_note(said[-1])
        elif said and min(now - began, console.silent_seconds()) >= longest:
            console.remark(f"[{console.duration(now - began)}] {said[-1]}")
