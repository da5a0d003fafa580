"""Compares how long our PPO and that of Stable-Baselines3 (SB3) take to reach a validation score.

Both train on the same markets and reward, each in a process whose clock runs from its start and pauses for evaluations.
Both get our compiler settings and a cache, and run with large and with small batches; SB3 also runs with its own
network and with a port of ours. A configuration's time is its median over `SEEDS`, and each side is judged by its best
configuration.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import math
import statistics
import tempfile
import time
from collections.abc import Iterator
from typing import Any

from benchmarks.harness import Figure, in_fresh_process

GOALS, MOST_SECONDS, SEEDS = (0.90, 0.93), 45.0, (0, 1, 2)
# Our side lowers its learning rate to nothing over this many steps.
STEPS = 400_000
RACERS = "ours", "shared", "MlpPolicy"
BATCHES: dict[str, dict[str, Any]] = {"large": {}, "small": {"num_envs": 128, "batch_size": 32, "num_minibatches": 4}}


class _Finished(Exception):
    pass


class Clock:
    """Call `lap` after each batch. `seconds` has the time to each of `GOALS`."""

    def __init__(self, started: float) -> None:
        self.seconds, self.best = [math.inf] * len(GOALS), 0.0
        self._started, self._next = started, 0.0

    @functools.cached_property
    def _validation(self) -> Any:
        from phantom_market.lab.evaluation.splits import drawn_split
        from phantom_market.lab.options.config import Config

        return drawn_split(Config(), "validation").solved(Config.settings, ())

    def lap(self, policy: Any) -> None:
        from phantom_market.lab.evaluation.rollouts import play
        from phantom_market.lab.options.config import Config

        if (now := time.time() - self._started) < self._next:
            return
        self.best = max(self.best, float(play(Config.settings, policy, self._validation)["score"].mean()))
        self.seconds = [min(s, now) if self.best >= goal else s for s, goal in zip(self.seconds, GOALS, strict=True)]
        if self.best >= GOALS[-1] or now > MOST_SECONDS:
            raise _Finished
        self._started, self._next = time.time() - now, 1.03 * now


def _ours(clock: Clock, options: dict[str, Any]) -> None:
    from phantom_market.lab.evaluation.splits import drawn_split
    from phantom_market.lab.learners import LEARNERS
    from phantom_market.lab.learners.base import Plan
    from phantom_market.lab.learners.context import Snapshot, TrainingContext
    from phantom_market.lab.learners.resolve import resolve
    from phantom_market.lab.learners.trained import PolicySpec, TrainedPolicy

    def report(snapshot: Snapshot) -> None:
        if snapshot.step:
            clock.lap(TrainedPolicy(snapshot.params, PolicySpec.of(config)))

    config = resolve({"steps": STEPS} | options)
    batch, markets = LEARNERS["ppo"].round_steps(config), drawn_split(config, "train").solved(config.settings, ())
    LEARNERS["ppo"].train(TrainingContext(config, Plan(0, batch, 1, config.steps // batch), markets, None, report))


def run(racer: str, batches: str, seed: int, cache: str, started: float) -> tuple[list[float], float]:
    """In a process of its own: the seconds to each goal, and the best score."""
    import gc

    from phantom_market.market.runtime.compiling import prepare_jax

    gc.set_threshold(200_000)  # As the command line does.
    prepare_jax(cache)
    clock, options = Clock(started), BATCHES[batches] | {"seed": seed}
    with contextlib.suppress(_Finished):
        if racer == "ours":
            _ours(clock, options)
        else:
            from benchmarks.lab import sb3

            sb3.race(clock, racer, options)
    return clock.seconds, clock.best


def _timed(racer: str, batches: str, seed: int, cache: str) -> list[float]:
    code = (
        f"from benchmarks.lab import race\nresult = race.run({racer!r}, {batches!r}, {seed}, {cache!r}, {time.time()})"
    )
    seconds, best = in_fresh_process(code)[0]
    times = " and ".join(map(_shown, seconds))
    print(f"  {racer}, {batches} batches, seed {seed}: {times}; best score {best:.3f}", flush=True)
    return list(seconds)


def _shown(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < math.inf else "not in time"


def figures() -> Iterator[Figure]:
    times = collections.defaultdict(list)
    # The racers take turns, so that a slow spell hits them alike.
    for seed, batches, racer in itertools.product(SEEDS, BATCHES, RACERS):
        with tempfile.TemporaryDirectory() as cache:
            for state in ("an empty", "a warm"):
                times[racer, batches, state].append(_timed(racer, batches, seed, cache))
    for (index, goal), (state, target) in itertools.product(enumerate(GOALS), (("an empty", 1), ("a warm", 3))):
        ours, ported, stock = (
            min(statistics.median(one[index] for one in times[racer, batches, state]) for batches in BATCHES)
            for racer in RACERS
        )
        detail = f"{_shown(ours)}; SB3 {_shown(ported)} with our network, and {_shown(stock)} with its own"
        name = f"time to {goal:.2f} with {state} cache, SB3 / ours"
        yield Figure(name, min(ported, stock, MOST_SECONDS) / ours, detail, at_least=None if index else target)
