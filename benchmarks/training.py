"""What the market, the checkpoints and the trackers cost a training run."""

from __future__ import annotations

import statistics
import tempfile
import time
from collections.abc import Iterator

from phantom_market import compat  # noqa: F401  # isort: skip  (It must come before Brax.)

import jax
from brax.envs.base import State

from benchmarks.harness import Figure, in_fresh_process
from benchmarks.market import population
from phantom_market.learners import ppo
from phantom_market.learners.job import Job
from phantom_market.options.resolve import resolve
from phantom_market.options.sizes import plan_steps
from phantom_market.population_env import PopulationEnv


class IdleEnv(PopulationEnv):
    """The same shapes, and no market. Copying the action in keeps the policy inside the loop."""

    def step(self, state: State, action: jax.Array) -> State:
        return state.replace(obs=state.obs.at[:, : action.shape[-1]].set(action), reward=action[:, 0])


def epoch_speeds(kind: type[PopulationEnv]) -> list[float]:
    """Steps per second in each epoch after the first, which compiles."""
    config = resolve({"steps": 1_000_000}, jax.default_backend())
    plan, markets, times = plan_steps(config), population(100), []
    job = Job(config, plan, markets, None, lambda _: times.append(time.perf_counter()))
    ppo.train(job, kind(config.settings, markets, config.reward, config.discounting))
    return [plan.epoch_steps / (end - start) for start, end in zip(times[1:], times[2:], strict=False)]


def figures() -> Iterator[Figure]:
    rounds = [(epoch_speeds(PopulationEnv), epoch_speeds(IdleEnv)) for _ in range(2)]
    real, idle = (statistics.median(first + second) for first, second in zip(*rounds, strict=True))
    detail = f"{real:,.0f} and {idle:,.0f} steps/s"
    yield Figure("PPO on the market / on an idle environment", real / idle, detail, at_least=0.7)


def default_run_figures() -> Iterator[Figure]:
    def last_row(trackers: str) -> tuple[dict[str, float], float]:
        with tempfile.TemporaryDirectory() as out:
            return in_fresh_process(
                "import os, time, phantom_market\nos.environ['WANDB_MODE'] = 'offline'\n"
                "from phantom_market.training.session import Session\n"
                "spent = []\n"
                "def timed(method):\n"
                "    def call(*args, **options):\n"
                "        start = time.perf_counter()\n"
                "        result = method(*args, **options)\n"
                "        spent.append(time.perf_counter() - start)\n"
                "        return result\n"
                "    return call\n"
                "from phantom_market.training.trackers import Trackers\n"
                "Trackers.__init__, Trackers.close = timed(Trackers.__init__), timed(Trackers.close)\n"
                "start = time.perf_counter()\n"
                f"result = phantom_market.train(out={out!r}, quiet=True, tracker={trackers!r})['log'][-1]\n"
                "result |= {'wall': time.perf_counter() - start, 'ends': sum(spent)}"
            )

    row, peak = last_row("")
    yield Figure("the default run's peak memory, GiB", peak, f"{row['wall']:.0f} s in all", at_most=2)
    yield Figure("checkpoints, % of the default run", 100 * row["save_seconds"] / row["wall"], at_most=3)
    row, _ = last_row("tensorboard,wandb")
    share = 100 * (row["save_seconds"] + row["ends"]) / row["wall"]
    detail = f"{row['save_seconds']:.2f} s while training, {row['ends']:.2f} s to open and close"
    yield Figure("checkpoints and both trackers, % of the default run", share, detail, at_most=3)
