"""Executes a study's runs in worker processes on this machine."""

from __future__ import annotations

from phantom_market.common.errors import InputError
from phantom_market.lab.execution.pool import Exit, Launch
from phantom_market.lab.execution.user_code import code_of
from phantom_market.lab.execution.worker import Worker
from phantom_market.market.runtime.accelerators import gpus_for_slot, likely_platform


class LocalPool:
    """A pool of local workers. An idle worker is reused by a run that starts before the next `poll`, or closed."""

    def __init__(self, slots: int) -> None:
        self.slots = slots
        self._workers: dict[str, Worker] = {}
        self._slots: dict[str, int] = {}
        self._idle: dict[int, Worker] = {}

    def start(self, launch: Launch) -> None:
        free = sorted(set(range(self.slots)) - {self._slots[name] for name in self._workers})
        slot, code = next((slot for slot in free if slot in self._idle), free[0]), code_of(launch.options)
        environment = {**self._devices_for(slot, launch), **launch.environment}
        worker = self._idle.pop(slot, None)
        if worker and worker.can_take(launch.options, environment, code):
            worker.begin(launch.options, environment, code=code)
        else:
            if worker:
                worker.close()
            worker = Worker(launch.options, environment, code=code, stays=True)
        self._slots[launch.name], self._workers[launch.name] = slot, worker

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
        self._let_idle_go()
        ended = [
            Exit(name, status, worker.last_words())
            for name, worker in self._workers.items()
            if (status := worker.poll()) is not None
        ]
        self._idle = {self._slots[end.name]: self._workers.pop(end.name) for end in ended}
        return ended

    def stop(self, name: str) -> None:
        self._workers[name].stop()

    def close(self) -> None:
        self._let_idle_go()
        while self._workers:
            self._workers.popitem()[1].close()

    def _let_idle_go(self) -> None:
        while self._idle:
            self._idle.popitem()[1].close()
