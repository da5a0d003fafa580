"""`train`, which takes a run from its flags to its files.

1. `learners.resolve.read_flags` turns the keywords into `Flags`.
2. `prepare.claim` gathers the `Facts`, from which `learners.resolve.build_config` builds the `Config`.
3. `machine.start_jax` finds the devices, and `run.run` trains on them.

JAX is imported only for the last step, so that bad input is refused at once.
"""

from __future__ import annotations

import contextlib
from typing import Any

from phantom_market.common import console
from phantom_market.common.errors import InputError
from phantom_market.common.named import CODE_OPTIONS
from phantom_market.common.options import documented
from phantom_market.common.progress import activity
from phantom_market.common.records import RunLog
from phantom_market.common.signals import catching_signals
from phantom_market.common.writes import plain
from phantom_market.lab.learners import TRAIN_OPTIONS
from phantom_market.lab.learners.resolve import Hardware, read_flags
from phantom_market.lab.options.flags import Flags
from phantom_market.lab.options.world import with_markets_in_memory
from phantom_market.lab.training.inputs import Inputs
from phantom_market.lab.training.prepare import Finished, Origin, Prepared, claim, prepare
from phantom_market.market.runtime.accelerators import likely_platform

# Every host trains by the first one's options, and keeps only its own place, paths and code.
_OF_EACH_HOST = (
    *("coordinator", "num_processes", "process_id", "compile_cache", "threads"),
    *("markets", "dataset"),
    *CODE_OPTIONS,
)


@documented(TRAIN_OPTIONS)
def train(**options: Any) -> RunLog:
    """Trains one policy, writes `<out>/<tag>.pkl` and `<out>/<tag>.json`, and returns the JSON's content as a dict.

    The keyword arguments are the flags of `phantom train`. `markets` may also be a `Market`, and `parts`, `population`,
    `network` and `algo` may be your own objects. Bad input raises `InputError`. A run that fails raises `RunFailed`,
    and one that is stopped by SIGINT or SIGTERM raises `Interrupted`; both save the run first.
    """
    flags = read_flags(with_markets_in_memory(options))
    with contextlib.ExitStack() as stack:
        stack.enter_context(console.quietly(flags.quiet))
        stack.enter_context(activity("Starting JAX"))
        claimed = _claim_with_other_hosts(stack, flags) if flags.coordinator else _claim_alone(stack, flags)
        if isinstance(claimed, Finished):
            steps = claimed.log["final"]["steps"]
            console.speaker(flags.quiet)(
                f"The run {flags.tag!r} is finished, at {steps:,} steps. A larger --steps extends it."
            )
            return claimed.log

        from phantom_market.lab.training import machine, run

        with machine.abandoning_hosts_on_bad_input():
            return run.run(claimed)


def _claim_alone(stack: contextlib.ExitStack, flags: Flags) -> Prepared | Finished:
    claimed = claim(stack, flags, Hardware(flags.platform or likely_platform(), flags.devices or 1))
    if isinstance(claimed, Finished):
        return claimed

    from phantom_market.lab.training import machine

    return claimed.on(machine.start_jax(flags))


def _claim_with_other_hosts(stack: contextlib.ExitStack, flags: Flags) -> Prepared | Finished:
    """Only the first host has the run's files, so it tells the others what it found, or what is wrong."""
    from phantom_market.lab.training import machine

    hardware = machine.start_jax(flags)
    stack.enter_context(catching_signals())  # From here on the hosts wait for each other, so they must stop together.
    machine.choose_first_host(_newest_step(flags), flags.process_id)

    if machine.is_first_host():
        try:
            claimed = claim(stack, flags, hardware)
        except InputError as error:
            machine.from_first_host({"error": str(error)})
            raise
        if isinstance(claimed, Finished):
            machine.from_first_host({"finished": claimed.log})
        else:
            machine.from_first_host({"given": plain(claimed.flags.given), "origin": vars(claimed.origin)})
        return claimed

    told = machine.from_first_host(None)
    if "error" in told:
        raise InputError(told["error"])
    if "finished" in told:
        return Finished(told["finished"])
    own = {name: flags.given[name] for name in _OF_EACH_HOST if name in flags.given}
    with machine.abandoning_hosts_on_bad_input():
        prepared = prepare(read_flags(told["given"] | own), Origin(**told["origin"]), hardware, Inputs())
        prepared.check_host_memory(hardware.platform)
    return prepared


def _newest_step(flags: Flags) -> int:
    """How far this host's files of a run that is to be resumed go, or -1 if it has none."""
    if not flags.resume:
        return -1
    steps = (int(path.stem.removeprefix("step_")) for path in flags.files.checkpoints())
    return max(steps, default=0 if flags.files.log.exists() else -1)
