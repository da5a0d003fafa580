"""Estimates a learner's work, and from it the length of an epoch: the compiled work between two returns to Python.

About a second of work makes those returns cheap, and limits how long a signal such as Ctrl-C must wait. The length is
computed from a run's sizes and never from the clock, because it affects the random numbers and the same seed must give
the same result.
"""

from __future__ import annotations

from typing import NamedTuple

from phantom_market.lab.options.config import Config

_EPOCH_SECONDS = 1.0
_EPOCH_STEPS = {"cpu": 40_960, "gpu": 1_000_000, "tpu": 1_000_000}
# Fitted to PPO and APG on an NVIDIA H200: the time to launch the kernels of one stage, and the rate at which the
# bytes of `shop_bytes` and `activation_bytes` are worked through.
_STAGE_SECONDS, _BYTES_PER_SECOND = 3e-4, 8e11


class Plan(NamedTuple):
    """The rest of a run: `epochs` compiled calls, each of `rounds` rounds of `round_steps` steps."""

    start: int
    round_steps: int
    rounds: int
    epochs: int

    @property
    def epoch_steps(self) -> int:
        return self.round_steps * self.rounds

    @property
    def end(self) -> int:
        return self.start + self.epochs * self.epoch_steps


class Work(NamedTuple):
    """One round of a learner.

    stages: the batched market steps and gradient steps that must follow one another.
    market_steps: single markets' steps. gradient_rows: observations that a gradient is taken on.
    """

    stages: int
    market_steps: int
    gradient_rows: int


def layer_widths(config: Config) -> tuple[int, ...]:
    """The hidden layers of the policy and the critic together."""
    return (*config.learning.get("hidden", ()), *config.learning.get("value_hidden", ()))


def activation_bytes(config: Config, rows: int) -> float:
    """Estimates the bytes of activations in one gradient step on `rows` observations."""
    network, products = config.learning.get("network"), config.n_products
    per_row = sum(layer_widths(config)) * (1 if network == "mlp" else products)
    if network == "attention":
        per_row += 2 * products**2
    return 16.0 * per_row * rows


def shop_bytes(config: Config) -> float:
    """Estimates the bytes that one step in one environment needs."""
    return 32.0 * config.settings.n_sessions + 24 * config.settings.layout.size(config.n_products)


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
