"""Handles SIGINT and SIGTERM: the first signal asks for a clean stop, and a second Ctrl-C quits."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from types import FrameType

from phantom_market.common.errors import Interrupted

# How long the main thread may stay inside XLA after a signal, before a thread saves the run for it.
_PATIENCE_SECONDS = 3.0


class Stop:
    """`signal` is the first one caught, or 0. While `at_once`, it also raises `Interrupted` on the spot.

    `rescue` saves the work and returns what to tell the user. It is for `watch_signals`.
    """

    def __init__(self, at_once: bool) -> None:
        self.signal, self.at_once = 0, at_once
        self.rescue: Callable[[], str] | None = None
        self.answering = threading.RLock()

    def catch(self, number: int, _: FrameType | None) -> None:
        with self.answering:
            is_repeat = self.signal and number == signal.SIGINT
            self.signal = self.signal or number
        if self.at_once or is_repeat:
            self.at_once = False
            raise Interrupted(self.signal)

    def check(self) -> None:
        if self.signal:
            raise Interrupted(self.signal)


_active: list[Stop] = []


@contextlib.contextmanager
def catching_signals(at_once: bool = False) -> Iterator[Stop]:
    stop, numbers = Stop(at_once), (signal.SIGINT, signal.SIGTERM)
    if threading.current_thread() is not threading.main_thread():
        yield stop
        return
    if _active:
        stop.signal = _active[-1].signal  # One that was put off, or that a destructor swallowed.
    before = {number: signal.signal(number, stop.catch) for number in numbers}
    _active.append(stop)
    try:
        yield stop
    finally:
        _active.pop()
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextlib.contextmanager
def keeping_interrupts() -> Iterator[None]:
    """Raises an interrupt again if an error has replaced it, as happens when it lands while a lock is awaited."""
    try:
        yield
    except Exception as error:
        earlier = error.__context__
        while earlier and not isinstance(earlier, KeyboardInterrupt):
            earlier = earlier.__context__
        if earlier:
            raise earlier from None
        raise


def watch_signals() -> threading.Event:
    """Listens for signals in a thread, because Python runs no handler until a compiled epoch returns.

    Use it only in a process that this package started. It returns an event that is set once a signal has come.
    """
    (reader, writer), stopping = socket.socketpair(), threading.Event()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())

    def watch() -> None:
        while number := reader.recv(1)[0]:
            if stopping.is_set() and number == signal.SIGINT:
                os._exit(128 + number)
            if number in (signal.SIGINT, signal.SIGTERM) and not stopping.is_set():
                stopping.set()
                timer = threading.Timer(_PATIENCE_SECONDS, _rescue, [number, *_active[-1:]])
                timer.daemon = True
                timer.start()

    threading.Thread(target=watch, daemon=True).start()
    return stopping


def _rescue(number: int, stop: Stop | None = None) -> None:
    if stop is None or stop.rescue is None:
        return
    # If the main thread comes back meanwhile, it waits for this lock in `catch`.
    with stop.answering:
        if not stop.signal:
            try:
                os.write(2, f"\n{stop.rescue()}\n".encode())
            finally:
                if os.isatty(1):
                    os.write(1, b"\x1b[?25h")  # The progress bar hid the cursor.
                os._exit(128 + number)
