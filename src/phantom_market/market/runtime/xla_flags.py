"""Chooses the flags that make XLA, the compiler behind JAX, compile faster.

A flag is not set if the installed XLA does not know it, or if the user has already set it.
"""

from __future__ import annotations

import functools
import importlib.metadata
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phantom_market.common.errors import InputError
from phantom_market.market.runtime.accelerators import likely_platform

# These go into XLA_FLAGS, where an unknown flag aborts the process, so they go only to releases of jaxlib that are
# known to have them. docs/results.md says what they gain.
_ON_A_CPU = {
    "xla_backend_optimization_level": "2",
    # Otherwise XLA fuses our thin layers into loops of half the speed.
    "xla_cpu_experimental_ynn_fusion_type": "individual_dot",
    # XLA would end the process if one core kept another waiting for a minute, as it may on a busy machine.
    "xla_cpu_collective_call_warn_stuck_timeout_seconds": "86400",
    "xla_cpu_collective_call_terminate_timeout_seconds": "86400",
}
_KEEP_BARRIERS = {"xla_disable_hlo_passes": "cse_barrier_expander"}
_FOR_SMALL_KERNELS = {
    # The older emitters compile in half the time, and with `fusion.py` their code is also the faster.
    "xla_cpu_use_fusion_emitters": "false",
    # LLVM would unroll a short loop before it could be vectorised, into code that is slow to compile and to run.
    "xla_backend_extra_options": "xla_cpu_disable_loop_unrolling",
    "xla_cpu_prefer_vector_width": "512",
    **_KEEP_BARRIERS,
}
_CPU_FLAGS = {
    "0.10.2": _ON_A_CPU | _FOR_SMALL_KERNELS,
    **dict.fromkeys(("0.11.0", "0.11.1", "0.11.2", "0.12.0", "0.12.0.1", "0.12.1", "0.12.2"), _ON_A_CPU),
}
# These are options of single programs, so that the user's other programs keep XLA's defaults.
_NO_TRITON = {"xla_gpu_enable_triton_gemm": False}
_NO_AUTOTUNING = {"xla_gpu_autotune_level": 0}


def users_flags() -> str:
    """The flags in XLA_FLAGS. XLA takes a value that does not start with a dash for the name of a file of flags."""
    value = os.environ.get("XLA_FLAGS", "")
    if not value.strip() or value.lstrip().startswith("-"):
        return value
    try:
        return Path(value).read_text(errors="replace")
    except OSError as error:
        raise InputError(
            f"XLA_FLAGS is {value!r}, but it must be flags that start with --, or a file of them: {error.strerror}. "
            "Correct it, or unset it."
        ) from error


def _not_the_users(flags: Mapping[str, Any]) -> dict[str, Any]:
    given = set(re.findall(r"--(\w+)", users_flags()))
    return {name: value for name, value in flags.items() if name not in given}


def _known_cpu_flags() -> Mapping[str, str]:
    return _CPU_FLAGS.get(importlib.metadata.version("jaxlib"), {}) if likely_platform() == "cpu" else {}


def cpu_flags() -> dict[str, str]:
    """For the whole process, on a machine that will compute on its CPU."""
    return _not_the_users(_known_cpu_flags())


def keeps_barriers() -> bool:
    """Whether XLA is told to respect an `optimization_barrier` as it fuses a CPU's kernels, as `fusion.py` needs."""
    return _KEEP_BARRIERS.items() <= _known_cpu_flags().items()


def gpu_options(platform: str, needs_autotuning: bool = False) -> dict[str, Any]:
    """The compiler options of a program for `platform`: none, unless that is a GPU.

    A program `needs_autotuning` if it may take a weight's gradient as one long product, which without it runs on a
    single block of threads. See `lab/learners/chunked_gradients.py`.
    """
    if platform != "gpu":
        return {}
    wanted = _not_the_users(_NO_TRITON | ({} if needs_autotuning else _NO_AUTOTUNING))
    return {name: value for name, value in wanted.items() if _is_known(name, value)}


@functools.cache
def _is_known(name: str, value: Any) -> bool:
    """A GPU's compiler comes with its plugin, and has no list of its options. It refuses one that it lacks."""
    import jax

    try:
        jax.jit(lambda: 0).lower().compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True
