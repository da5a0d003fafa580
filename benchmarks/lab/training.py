"""Measures how much of a training run's time goes to the market, the checkpoints and the trackers."""

from __future__ import annotations

import itertools
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

from phantom_market import compat  # noqa: F401  # isort: skip  (It must come before Brax.)

import jax
from brax.envs.base import State

from benchmarks.harness import Figure, in_fresh_process
from benchmarks.market.market import population
from phantom_market import train
from phantom_market.lab.learners import LEARNERS
from phantom_market.lab.learners.context import TrainingContext
from phantom_market.lab.learners.ppo import trainer
from phantom_market.lab.learners.resolve import resolve
from phantom_market.lab.training.trackers import Trackers
from phantom_market.market.envs.batched import PopulationEnv
from phantom_market.market.runtime.compiling import prepare_jax


class IdleEnv(PopulationEnv):
    """The same shapes, and no market. Copying the action in keeps the policy inside the loop."""

    def step(self, state: State, action: jax.Array) -> State:
        return state.replace(obs=state.obs.at[:, : action.shape[-1]].set(action), reward=action[:, 0])


def epoch_speeds(kind: type[PopulationEnv]) -> list[float]:
    """Steps per second in each epoch after the first, which compiles."""
    config = resolve({"steps": 819_200}, jax.default_backend())
    plan, markets, times = LEARNERS["ppo"].plan(config), population(100), []
    context = TrainingContext(config, plan, markets, None, lambda _: times.append(time.perf_counter()))
    trainer.train(context, kind(config.settings, markets, config.reward, config.discounting))
    return [plan.epoch_steps / (end - start) for start, end in itertools.pairwise(times[1:])]


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as cache:
        prepare_jax(cache)
        rounds = [(epoch_speeds(PopulationEnv), epoch_speeds(IdleEnv)) for _ in range(2)]
    real, idle = (statistics.median(first + second) for first, second in zip(*rounds, strict=True))
    detail = f"{real:,.0f} and {idle:,.0f} steps/s"
    yield Figure("PPO on the market / on an idle environment", real / idle, detail, at_least=0.7)


def timed_default_run() -> dict[str, float]:
    """The default run with both trackers: its seconds in all, in saving, and in opening and closing them."""
    os.environ["WANDB_MODE"] = "offline"
    ends: list[float] = []

    def timed(method: Any) -> Any:
        def call(*arguments: Any) -> None:
            start = time.perf_counter()
            method(*arguments)
            ends.append(time.perf_counter() - start)

        return call

    with (
        tempfile.TemporaryDirectory() as out,
        mock.patch.multiple(Trackers, __init__=timed(Trackers.__init__), close=timed(Trackers.close)),
    ):
        start = time.perf_counter()
        row = train(out=out, quiet=True, tracker="tensorboard,wandb")["log"][-1]
        return {"all": time.perf_counter() - start, "saving": row["save_seconds"], "ends": sum(ends)}


def default_run_figures() -> Iterator[Figure]:
    seconds, peak = in_fresh_process(
        "from benchmarks.lab.training import timed_default_run\nresult = timed_default_run()"
    )
    yield Figure("the default run's peak memory, GiB", peak, f"{seconds['all']:.0f} s in all", at_most=2)
    share = 100 * (seconds["saving"] + seconds["ends"]) / seconds["all"]
    detail = f"{seconds['saving']:.2f} s while training, {seconds['ends']:.2f} s to open and close the trackers"
    yield Figure("checkpoints and both trackers, % of that run", share, detail, at_most=3)
