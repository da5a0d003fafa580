"""Sends a study's runs to Ray actors, and copies their files back into the study's folder.

It runs in the process that started the study, which Ray calls the driver.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from phantom_market.common.console import say
from phantom_market.common.writes import plain, write_bytes
from phantom_market.lab.execution.pool import Exit, Launch
from phantom_market.lab.execution.ray_actor import RemoteRun
from phantom_market.lab.execution.ray_connection import (
    IN_JOB,
    connected,
    forwarded_settings,
    job_settings,
    places,
    wanted_resources,
)
from phantom_market.lab.execution.user_code import code_of, source_files
from phantom_market.lab.execution.worker import LAST_WORDS
from phantom_market.lab.options.config import Config
from phantom_market.lab.training.inputs import named_files
from phantom_market.market.runtime.accelerators import memory_share
from phantom_market.results.runs import RunFiles

_RECHECK_SECONDS, _CLOSE_SECONDS = 10.0, 5.0


@dataclasses.dataclass
class _Run:
    """`answer` is the call to the actor that is under way."""

    launch: Launch
    actor: Any
    answer: Any
    output: str = ""


class RayPool:
    """A pool of Ray actors. One whose run succeeded is reused by a run that starts before the next `poll`."""

    def __init__(self, ray: Any, options: Mapping[str, Any], environment: Mapping[str, str]) -> None:
        self._ray, self._wanted, self._environment = ray, wanted_resources(options), environment
        per_node = options.get("agents_per_node")
        self._places = {node: min(fit, per_node or fit) for node, fit in places(ray, self._wanted).items()}
        self.slots = min(sum(self._places.values()), options["max_parallel"] or 10**9)
        self._actor_class = ray.remote(RemoteRun)
        self._runs: dict[str, _Run] = {}
        self._idle: list[_Run] = []
        self._inputs: dict[str, Any] = {}
        self._checked_at = time.monotonic()

    def start(self, launch: Launch) -> None:
        node, actor = self._actor_on(launch.node)
        environment = {**self._environment, **launch.environment}
        environment = device_settings(self._wanted, launch.options, environment) | environment
        code = code_of(launch.options), {name: path.read_bytes() for name, path in source_files(launch.options).items()}
        answer = actor.start.remote(
            plain(dict(launch.options)), environment, self._earlier(launch), *code, **self._shipped(launch)
        )
        self._runs[launch.name] = _Run(launch._replace(node=node), actor, answer)

    def _actor_on(self, wanted: str | None) -> tuple[str | None, Any]:
        """An idle actor or else a new one, and its node: the `wanted` one, or the one with the most room."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        for index, earlier in enumerate(self._idle):
            if wanted in (None, earlier.launch.node):
                return earlier.launch.node, self._idle.pop(index).actor
        taken = [run.launch.node for run in self._runs.values()]
        node = wanted or max(self._places, key=lambda node: self._places[node] - taken.count(node))
        return node, self._actor_class.options(
            num_cpus=self._wanted["CPU"],
            num_gpus=self._wanted.get("GPU", 0),
            resources={"TPU": self._wanted["TPU"]} if "TPU" in self._wanted else {},
            # Soft, so that a run moves on when its node is gone.
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=True),
        ).remote()

    def poll(self) -> list[Exit]:
        self._let_go(self._idle)
        self._idle = []
        if time.monotonic() - self._checked_at > _RECHECK_SECONDS:  # Refuses, if the last fitting node has gone.
            self._checked_at = time.monotonic()
            alive = places(self._ray, self._wanted)
            self._places = {node: self._places.get(node, fit) for node, fit in alive.items()}
        ended = [found for run in list(self._runs.values()) if (found := self._hear_from(run))]
        self._idle = [self._runs.pop(found.name) for found in ended if found.status == 0]
        self._let_go([self._runs.pop(found.name) for found in ended if found.status != 0])
        return ended

    def stop(self, name: str) -> None:
        self._runs[name].actor.stop.remote()

    def close(self) -> None:
        runs, self._idle, self._runs = [*self._idle, *self._runs.values()], [], {}
        self._let_go(runs)

    def _let_go(self, runs: Sequence[_Run]) -> None:
        if runs:
            self._ray.wait([run.actor.close.remote() for run in runs], num_returns=len(runs), timeout=_CLOSE_SECONDS)
        for run in runs:
            self._ray.kill(run.actor)

    def _hear_from(self, run: _Run) -> Exit | None:
        if not self._ray.wait([run.answer], timeout=0)[0]:
            return None
        try:
            news = self._ray.get(run.answer)
        except self._ray.exceptions.RayError as error:
            return Exit(run.launch.name, -1, str(error).strip().splitlines()[-1])
        if news:
            files = _files_of(run.launch)
            for name, data in news.files:
                write_bytes(files.out / name, data)
            if news.files:
                keep = run.launch.options.get("keep", Config.keep)
                for old in files.checkpoints()[:-keep]:
                    old.unlink()
            run.output = (run.output + news.output)[-LAST_WORDS:]
            if not run.launch.options.get("quiet"):
                for line in news.output.splitlines():
                    say(f"[{run.launch.name}] {line}")
            if news.status is not None:
                return Exit(run.launch.name, news.status, run.output.strip())
        run.answer = run.actor.poll.remote()
        return None

    def _earlier(self, launch: Launch) -> dict[str, bytes]:
        """The run's files so far, which only its first host needs."""
        if launch.options.get("process_id"):
            return {}
        files = _files_of(launch)
        paths = [files.log, files.policy, files.best, *files.checkpoints()[-2:]]
        return {path.relative_to(files.out).as_posix(): path.read_bytes() for path in paths if path.exists()}

    def _shipped(self, launch: Launch) -> dict[str, Any]:
        """Each input file goes into Ray's store once, however many runs read it."""
        named = named_files(launch.options)
        self._inputs = {
            given: self._inputs.get(given) or self._ray.put((given, path.name, path.read_bytes()))
            for given, path in named.items()
        }
        return {f"input_{index}": reference for index, reference in enumerate(self._inputs.values())}


def device_settings(
    wanted: Mapping[str, float], run: Mapping[str, Any], environment: Mapping[str, str]
) -> dict[str, str]:
    """Ray only hides the devices that a run did not ask for. It sets no limit on one that runs share."""
    if "GPU" in wanted:
        return memory_share(wanted["GPU"], environment)
    # A run that asked for no accelerator must not take one from a run that did.
    return {} if "TPU" in wanted or "platform" in run else {"JAX_PLATFORMS": "cpu"}


def _files_of(launch: Launch) -> RunFiles:
    return RunFiles(Path(launch.options["out"]), launch.options["tag"])


@contextlib.contextmanager
def open_ray_pool(options: Mapping[str, Any]) -> Iterator[RayPool]:
    to_accelerator = bool(wanted_resources(options).keys() - {"CPU"})
    environment = job_settings() if IN_JOB in os.environ else forwarded_settings(to_accelerator)
    if not options["address"]:  # The private Ray has a home folder of its own, but a run needs the user's.
        environment["HOME"] = str(Path.home())
    with connected(options["address"]) as ray, contextlib.closing(RayPool(ray, options, environment)) as pool:
        yield pool
