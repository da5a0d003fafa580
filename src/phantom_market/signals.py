"""SIGINT and SIGTERM: the first asks for a clean stop, and a second Ctrl-C quits at once."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import threading
from collections.abc import Iterator
from types import FrameType

from phantom_market.errors import Interrupted


class Stop:
    """`signal` is the first one caught, or 0. While `at_once`, it also raises `Interrupted` on the spot."""

    def __init__(self, at_once: bool) -> None:
        self.signal, self.at_once = 0, at_once

    def catch(self, number: int, _: FrameType | None) -> None:
        is_repeat = self.signal and number == signal.SIGINT
        self.signal = self.signal or number
        if self.at_once or is_repeat:
            self.at_once = False
            raise Interrupted(self.signal)

    def check(self) -> None:
        if self.signal:
            raise Interrupted(self.signal)


@contextlib.contextmanager
def catching_signals(at_once: bool = False) -> Iterator[Stop]:
    stop, numbers = Stop(at_once), (signal.SIGINT, signal.SIGTERM)
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, stop.catch) for number in numbers} if is_main else {}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def quit_on_second_interrupt() -> None:
    """For a process of our own. Python runs no handler while XLA works, so a thread counts the Ctrl-Cs."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())

    def watch() -> None:
        is_stopping = False
        while number := reader.recv(1)[0]:
            if is_stopping and number == signal.SIGINT:
                os._exit(128 + number)
            is_stopping = is_stopping or number in (signal.SIGINT, signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
