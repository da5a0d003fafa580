"""Runs in processes of this machine."""

from __future__ import annotations

from phantom_market.core.accelerators import gpus_for_slot, likely_platform
from phantom_market.core.errors import InputError
from phantom_market.execution.pool import Exit, Launch
from phantom_market.execution.user_code import code_of
from phantom_market.execution.worker import Worker


class LocalPool:
    def __init__(self, slots: int) -> None:
        self.slots = slots
        self._workers: dict[str, Worker] = {}
        self._slots: dict[str, int] = {}

    def start(self, launch: Launch) -> None:
        slot = min(set(range(self.slots)) - {self._slots[name] for name in self._workers})
        environment = {**self._devices_for(slot, launch), **launch.environment}
        self._slots[launch.name] = slot
        self._workers[launch.name] = Worker(launch.options, environment, code=code_of(launch.options))

    def _devices_for(self, slot: int, launch: Launch) -> dict[str, str]:
        platform = launch.options.get("platform") or likely_platform()
        if self.slots == 1 or platform == "cpu":
            return {}
        if platform == "tpu":
            raise InputError(
                f"{self.slots} runs would go at once, but a TPU serves one process. Use --max_parallel 1, or "
                "--executor ray with --tpus_per_task."
            )
        return gpus_for_slot(slot, self.slots, launch.options.get("devices"))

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
