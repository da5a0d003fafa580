"""Runs in processes of this machine."""

from __future__ import annotations

from phantom_market.execution.pool import Exit, Launch
from phantom_market.execution.user_code import code_of
from phantom_market.execution.worker import Worker


class LocalPool:
    def __init__(self, slots: int) -> None:
        self.slots = slots
        self._workers: dict[str, Worker] = {}

    def start(self, launch: Launch) -> None:
        # Runs side by side must not each take most of a GPU's memory.
        sharing = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} if self.slots > 1 else {}
        self._workers[launch.name] = Worker(
            launch.options, {**sharing, **launch.environment}, code=code_of(launch.options)
        )

    def poll(self) -> list[Exit]:
        ended = [
            (tag, status) for tag, worker in self._workers.items() if (status := worker.process.poll()) is not None
        ]
        return [Exit(tag, status, self._workers.pop(tag).close()) for tag, status in ended]

    def stop(self, name: str) -> None:
        self._workers[name].process.terminate()

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()
