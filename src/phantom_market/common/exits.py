"""Ends the process, and turns an error into one message and the matching exit status."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from phantom_market.common.console import counted, printable
from phantom_market.common.errors import InputError, RunFailed
from phantom_market.common.signals import catching_signals


def exit_status(work: Callable[[], int | None]) -> int:
    try:
        with catching_signals(at_once=True):
            return work() or 0
    except (InputError, RunFailed) as error:
        if error.__cause__ and os.environ.get("PHANTOM_TRACEBACK"):
            traceback.print_exception(error.__cause__)
        return _complain(f"error: {error}", 2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt as error:
        return _complain(str(error) or "Stopped.", 128 + getattr(error, "signal", 2))


def end_process(status: int) -> NoReturn:
    """Ends a process that this package started, once its work is saved."""
    jax = sys.modules.get("jax")
    # A signal can leave XLA compiling in a thread, which an orderly exit would wait for and then crash into.
    # Hosts stop between epochs, and must leave in order.
    if status > 128 and not (hasattr(jax, "distributed") and jax.distributed.is_initialized()):  # type: ignore[union-attr]
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        os._exit(status)
    gc.freeze()  # Collecting what JAX has traced would take half a second.
    sys.exit(status)


def _complain(message: str, status: int) -> int:
    print(printable(message), file=sys.stderr, flush=True)
    return status


def refuse_failures(result: dict[str, Any]) -> None:
    """A study carries on past a failed run, but its command must not end as if all were well."""
    if failed := result["failed"]:
        lines = [f"  {run['tag']}: {run['error']}" for run in failed]
        raise RunFailed("\n".join([f"{counted(len(failed), 'run')} failed; the others' results are written.", *lines]))
