"""Chooses the length of an epoch, which is the compiled work done between two returns to Python.

About a second of work makes those returns cheap, and limits how long a signal such as Ctrl-C must wait. The length is
computed from a run's sizes and never from the clock, because it affects the random numbers and the same seed must give
the same result.
"""

from __future__ import annotations

from typing import NamedTuple

from phantom_market.lab.learners.footprint import activation_bytes, shop_bytes
from phantom_market.lab.options.config import Config

_EPOCH_SECONDS = 1.0
_EPOCH_STEPS = {"cpu": 40_960, "gpu": 1_000_000, "tpu": 1_000_000}
# Fitted to PPO and APG on an NVIDIA H200: the time to launch the kernels of one stage, and the rate at which the
# bytes of `footprint.py` are worked through.
_STAGE_SECONDS, _BYTES_PER_SECOND = 3e-4, 8e11


class Work(NamedTuple):
    """One round of a learner.

    stages: the batched market steps and gradient steps that must follow one another.
    market_steps: single markets' steps. gradient_rows: observations that a gradient is taken on.
    """

    stages: int
    market_steps: int
    gradient_rows: int


def gpu_seconds(config: Config, work: Work) -> float:
    """A rough time for `work`, which the run's devices share."""
    width = 0.5 if config.learning.get("precision") == "bfloat16" else 1.0
    moved = work.market_steps * shop_bytes(config) + width * activation_bytes(config, work.gradient_rows)
    return work.stages * _STAGE_SECONDS + moved / config.devices / _BYTES_PER_SECOND


def rounds_in_an_epoch(config: Config, round_steps: int, work: Work | None) -> int:
    """Returns the most rounds that an epoch may have."""
    if config.platform == "gpu" and work:
        return int(_EPOCH_SECONDS / gpu_seconds(config, work))
    return _EPOCH_STEPS[config.platform] // round_steps
