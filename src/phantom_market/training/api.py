"""`train`: one run, from options to files."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

from phantom_market import console
from phantom_market.errors import InputError
from phantom_market.options.config import TRAIN_OPTIONS
from phantom_market.options.resolve import resolve, with_kernels
from phantom_market.options.spec import check_options
from phantom_market.signals import catching_signals
from phantom_market.training.prepare import Request, claim

_HOST_OPTIONS = ("coordinator", "num_processes", "process_id", "compile_cache", "threads")


def train(**options: Any) -> dict[str, Any]:
    """Trains one policy, writes `<out>/<tag>.pkl` and `<out>/<tag>.json`, and returns the latter as a dict.

    `options` are the flags of `phantom train`. Bad input raises `InputError`, a failed run
    `RunFailed`, and SIGINT or SIGTERM `Interrupted`; the last two after saving.
    """
    given = with_kernels(check_options(options, TRAIN_OPTIONS))
    hosts = resolve({name: given[name] for name in _HOST_OPTIONS if name in given})
    with contextlib.ExitStack() as stack:
        request = None if hosts.coordinator else claim(stack, given)
        if request is None or not request.finished:
            from phantom_market.training import machine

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

        from phantom_market.training.run import run

        try:
            return run(request, platform, devices)
        except InputError:
            machine.abandon_hosts(2)
            raise


def _claim_on_first_host(stack: contextlib.ExitStack, given: dict[str, Any]) -> Request:
    """Only the first host has the run's files, so it tells the others what it found, or what is wrong."""
    import jax

    from phantom_market.training.machine import from_first_host

    found: Any = None
    if jax.process_index() == 0:
        try:
            found = dataclasses.asdict(claim(stack, given))
        except InputError as error:
            found = str(error)
    found = from_first_host(found)
    if isinstance(found, str):
        raise InputError(found)
    # Every host trains by the first one's options, and keeps only its own place and paths.
    found["given"] |= {name: given[name] for name in (*_HOST_OPTIONS, "markets", "dataset") if name in given}
    return Request(**found)
