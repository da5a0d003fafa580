"""The sizes of a run: what must divide evenly, the steps that will really run, and the memory."""

from __future__ import annotations

import math
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from phantom_market.errors import InputError
from phantom_market.market.layout import PRODUCT_FEATURES, TABLE_FEATURES, observation_size
from phantom_market.options.config import Config

# Steps between two returns to Python: about a second's work, which bounds the wait for a signal.
_EPOCH_STEPS = {"cpu": 40_960, "gpu": 1_000_000, "tpu": 1_000_000}


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def fit_sizes(options: dict[str, Any], given: Collection[str], devices: int) -> None:
    """Adjusts the sizes in `options` that were not `given`, so that all divide evenly over `devices`."""
    for name in ("num_envs", "batch_size"):
        if name in options:
            even = round_up(options[name], devices)
            if name in given and even != options[name]:
                raise InputError(
                    f"--{name} is {options[name]}, but it must be a multiple of the devices ({devices}). "
                    f"Use --{name} {even}."
                )
            options[name] = even
    if options["algo"] != "ppo":
        return
    envs, batch, minibatches = (options[name] for name in ("num_envs", "batch_size", "num_minibatches"))
    fitting_batch = round_up(batch, math.lcm(envs // math.gcd(envs, minibatches), devices))
    if "num_envs" not in given and ("batch_size" in given or devices > 1):
        limit = min(2 * envs - 1, batch * minibatches) // devices * devices
        options["num_envs"] = next(n for n in range(limit, 0, -devices) if batch * minibatches % n == 0)
    elif "batch_size" not in given:
        options["batch_size"] = fitting_batch
    elif "num_minibatches" not in given:
        options["num_minibatches"] = round_up(minibatches, envs // math.gcd(envs, batch))
    elif fitting_batch != batch:
        raise InputError(
            f"--batch_size {batch} times --num_minibatches {minibatches} is {batch * minibatches}, but it must be "
            f"a multiple of --num_envs ({envs}). Use --batch_size {fitting_batch}, or leave one of them out."
        )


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


def round_steps(config: Config) -> int:
    """The steps that a learner takes between two looks at its schedule: its smallest unit of work."""
    if config.algo == "ppo":
        return config.batch_size * config.num_minibatches * config.unroll_length
    if config.algo == "fmq":
        return 1
    if config.algo == "dqn":
        return round_up(config.train_freq, config.num_envs)
    return config.num_envs * (config.unroll_length or 1)


def plan_steps(config: Config, start: int = 0) -> Plan:
    """Rounds the steps up to whole rounds, and by at most 1% more to get equal epochs."""
    unit = round_steps(config)
    if config.algo == "fmq":  # Its epochs vary in length, so it ends on the very step.
        return Plan(start, unit, 1, max(0, config.steps - start))
    total = -(-config.steps // unit)
    longest = max(1, min(_EPOCH_STEPS[config.platform] // unit, total // config.num_evals))
    rounds = next(n for n in range(longest, 0, -1) if round_up(total, n) <= 1.01 * total)
    return Plan(start, unit, rounds, max(0, -(-(config.steps - start) // (unit * rounds))))


def market_steps(config: Config, steps: int) -> int:
    """The steps taken in markets by the time that a run has done `steps` of its own."""
    return max(0, steps - config.offline_steps) * config.num_envs if config.algo == "fmq" else steps


def memory_needs(config: Config) -> dict[str, float]:
    """Rough bytes that each part of a run needs, under the flags that shrink it."""
    products, obs = config.n_products, 4 * observation_size(config.n_products)
    layers = (*(config.hidden or ()), *(config.value_hidden or ()))
    rows_in_batch = (config.batch_size or config.num_envs) * (config.unroll_length or 1)
    per_row = sum(layers) * (1 if config.network == "mlp" else products)
    if config.network == "attention":
        per_row += 2 * products**2
    inputs = obs // 4 if config.network == "mlp" else len(PRODUCT_FEATURES)
    weights = sum(a * b for a, b in zip((inputs, *layers), layers, strict=False))
    needs = {
        "--n_markets or --n_products": 16.0 * config.n_markets * (6 * products + 10),
        "--num_envs or --n_sessions": config.num_envs * (32.0 * config.settings.n_sessions + 6 * obs),
        "--batch_size, --unroll_length or --n_products": 5.0 * obs * round_steps(config)
        + 16.0 * per_row * rows_in_batch,
        "--hidden": 32.0 * weights,
    }
    if config.buffer_size:
        needs["--buffer_size"] = 2.0 * config.buffer_size * (2 * obs + 12 * products)
    if config.bins:
        needs["--bins"] = 24.0 * config.bins ** len(TABLE_FEATURES) * config.settings.action_levels
    return needs


def host_memory() -> int:
    """Bytes, within a container's limit if there is one."""
    limit = Path("/sys/fs/cgroup/memory.max")
    allowed = limit.read_text().strip() if limit.exists() else ""
    return min(psutil.virtual_memory().total, int(allowed) if allowed.isdigit() else 2**63)


def check_memory(needs: dict[str, float], available: float | None = None) -> None:
    available = available or host_memory()
    if (total := sum(needs.values())) > available:
        raise InputError(
            f"This needs about {total / 2**30:,.1f} GiB of memory, but the machine has {available / 2**30:,.1f} GiB. "
            f"Lower {max(needs, key=needs.__getitem__)}."
        )
