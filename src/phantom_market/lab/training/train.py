"""Provides `train`, which checks a run's options, trains the policy and writes the run's files."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

from phantom_market.common import console
from phantom_market.common.errors import InputError
from phantom_market.common.named import CODE_OPTIONS
from phantom_market.common.options import check_options, documented
from phantom_market.common.records import RunLog
from phantom_market.common.signals import catching_signals
from phantom_market.common.writes import plain
from phantom_market.lab.learners import TRAIN_OPTIONS
from phantom_market.lab.learners.resolve import resolve
from phantom_market.lab.options.config import Config
from phantom_market.lab.options.world import with_kernels, with_markets_in_memory
from phantom_market.lab.training.inputs import Inputs
from phantom_market.lab.training.prepare import Request, claim
from phantom_market.results.runs import RunFiles

_HOST_OPTIONS = ("coordinator", "num_processes", "process_id", "compile_cache", "threads")


@documented(TRAIN_OPTIONS)
def train(**options: Any) -> RunLog:
    """Trains one policy, writes `<out>/<tag>.pkl` and `<out>/<tag>.json`, and returns the JSON's content as a dict.

    The keyword arguments are the flags of `phantom train`. `markets` may also be a `Market`, and `parts`, `population`,
    `network` and `algo` may be your own objects. Bad input raises `InputError`. A run that fails raises `RunFailed`,
    and one that is stopped by SIGINT or SIGTERM raises `Interrupted`; both save the run first.
    """
    given = with_kernels(check_options(with_markets_in_memory(options), TRAIN_OPTIONS))
    hosts = resolve({name: given[name] for name in _HOST_OPTIONS if name in given})
    with contextlib.ExitStack() as stack:
        stack.callback(console.is_quiet.reset, console.is_quiet.set(given.get("quiet", False)))
        request = None if hosts.coordinator else claim(stack, given)
        if request is None or not request.finished:
            from phantom_market.lab.training import machine

            platform, devices = machine.start_jax(hosts, given.get("platform"), given.get("devices"))
            if hosts.coordinator:  # From here on the hosts wait for each other, so they must stop together.
                stack.enter_context(catching_signals())
            request = request or _claim_on_first_host(stack, given)
        if request.finished:
            final = request.finished["final"]
            console.speaker(given.get("quiet", False))(
                f"The run {given['tag']!r} is finished, at {final['steps']:,} steps. A larger --steps extends it."
            )
            return request.finished

        from phantom_market.lab.training.run import run

        try:
            return run(request, platform, devices)
        except InputError:
            machine.abandon_hosts(2)
            raise


def _newest_step(given: dict[str, Any]) -> int:
    """How far this host's files of a run that is to be resumed go, or -1 if it has none."""
    if not (given.get("resume") and "tag" in given):
        return -1
    files = RunFiles(Path(given.get("out", Config.out)), given["tag"])
    steps = (int(path.stem.removeprefix("step_")) for path in files.checkpoints())
    return max(steps, default=0 if files.log.exists() else -1)


def _claim_on_first_host(stack: contextlib.ExitStack, given: dict[str, Any]) -> Request:
    """Only the first host has the run's files, so it tells the others what it found, or what is wrong."""
    from phantom_market.lab.training.machine import choose_first_host, from_first_host, is_first_host

    found: Any = None
    inputs = Inputs()
    choose_first_host(_newest_step(given), given.get("process_id"))
    if is_first_host():
        try:
            request = claim(stack, given)
            found = vars(request) | {"given": plain(request.given)}
            inputs = found.pop("inputs")
        except InputError as error:
            found = str(error)
    found = from_first_host(found)
    if isinstance(found, str):
        raise InputError(found)
    # Every host trains by the first one's options, and keeps only its own place, paths and code.
    found["given"] |= {
        name: given[name] for name in (*_HOST_OPTIONS, *CODE_OPTIONS, "markets", "dataset") if name in given
    }
    return Request(**found | {"given": check_options(found["given"], TRAIN_OPTIONS)}, inputs=inputs)
