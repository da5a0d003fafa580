"""Compares how long our trainers and their peers take to reach a validation score.

Each trains our network on the same markets and reward, in a process whose clock runs from its start and pauses for
evaluations. Each gets our compiler flags and a cache. A set-up's time is its median over the seeds, and each racer is
judged by its best set-up.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import importlib
import itertools
import math
import statistics
import tempfile
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from benchmarks.harness import Figure, in_fresh_process

if TYPE_CHECKING:
    from phantom_market.lab.options.config import Config

GOALS = 0.90, 0.93
_OURS = "ours"
# The trainers in JAX reach 0.93 later with these, or not at all.
_SMALL_BATCHES = {"num_envs": 128, "batch_size": 32, "num_minibatches": 4}


class Course(NamedTuple):
    """options: those of `train` that all racers share. The learning rate falls to nothing over their `steps`.

    set_ups: for each racer, the further options that it is tried with. A peer is a module of this folder.
    """

    options: Mapping[str, Any]
    set_ups: Mapping[str, tuple[Mapping[str, Any], ...]]
    seeds: tuple[int, ...]
    most_seconds: float


COURSES = {
    "classic": Course(
        {"steps": 400_000},
        {_OURS: ({},), "stock_brax": ({},), "rejax_ppo": ({},), "sb3": ({}, _SMALL_BATCHES)},
        (0, 1, 2),
        45.0,
    ),
    "wide": Course(
        {"population": "wide", "n_markets": 1000, "steps": 3_000_000},
        {_OURS: ({"algo": "apg", "steps": 500_000},), "stock_brax": ({},), "rejax_ppo": ({},)},
        (0,),
        100.0,
    ),
}


class _Finished(Exception):
    pass


class Clock:
    """Call `lap` after each batch. `seconds` has the time to each of `GOALS`."""

    def __init__(self, config: Config, started: float, most_seconds: float) -> None:
        self.seconds, self.best = [math.inf] * len(GOALS), 0.0
        self._config, self._started, self._most_seconds, self._next = config, started, most_seconds, 0.0

    @functools.cached_property
    def _validation(self) -> Any:
        from phantom_market.lab.evaluation.splits import drawn_split

        return drawn_split(self._config, "validation").solved(self._config.settings, ())

    def lap(self, policy: Any) -> None:
        from phantom_market.lab.evaluation.rollouts import play

        if (now := time.time() - self._started) < self._next:
            return
        self.best = max(self.best, float(play(self._config.settings, policy, self._validation)["score"].mean()))
        self.seconds = [min(s, now) if self.best >= goal else s for s, goal in zip(self.seconds, GOALS, strict=True)]
        if self.best >= GOALS[-1] or now > self._most_seconds:
            raise _Finished
        self._started, self._next = time.time() - now, 1.03 * now


def training_markets(config: Config) -> Any:
    from phantom_market.lab.evaluation.splits import drawn_split

    return drawn_split(config, "train").solved(config.settings, ())


def _ours(clock: Clock, config: Config) -> None:
    from phantom_market.lab.learners import learner_of
    from phantom_market.lab.learners.base import Plan
    from phantom_market.lab.learners.context import Snapshot, TrainingContext
    from phantom_market.lab.learners.trained import PolicySpec, TrainedPolicy

    def report(snapshot: Snapshot) -> None:
        if snapshot.step:
            clock.lap(TrainedPolicy(snapshot.params, PolicySpec.of(config)))

    learner = learner_of(config.algo)
    plan = Plan(0, batch := learner.round_steps(config), 1, config.steps // batch)
    learner.train(TrainingContext(config, plan, training_markets(config), None, report))


def run(racer: str, options: dict[str, Any], cache: str, started: float, most_seconds: float) -> tuple[Any, float]:
    """In a process of its own: the seconds to each goal, and the best score."""
    import gc

    from phantom_market.common import console
    from phantom_market.lab.learners.resolve import Facts, Hardware, build_config, read_flags
    from phantom_market.market.runtime.compiling import prepare_jax, thread_count

    gc.set_threshold(200_000)  # As the command line does.
    prepare_jax(cache)
    config = build_config(read_flags(options), Facts(Hardware(cores=thread_count() if racer == _OURS else 1)))
    clock = Clock(config, started, most_seconds)
    with contextlib.suppress(_Finished), console.quietly():
        race = _ours if racer == _OURS else importlib.import_module(f"benchmarks.lab.{racer}").race
        race(clock, config)
    return clock.seconds, clock.best


def _timed(racer: str, options: Mapping[str, Any], cache: str, most_seconds: float) -> list[float]:
    arguments = racer, options, cache, time.time(), most_seconds
    seconds, best = in_fresh_process(f"from benchmarks.lab import race\nresult = race.run{arguments!r}")[0]
    print(f"  {racer}, {options}: {' and '.join(map(_shown, seconds))}; best score {best:.3f}", flush=True)
    return list(seconds)


def _shown(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < math.inf else "not in time"


def _figures_of(name: str, course: Course) -> Iterator[Figure]:
    times: dict[tuple[str, str], dict[int, list[list[float]]]] = collections.defaultdict(dict)
    entrants = [(racer, *numbered) for racer, set_ups in course.set_ups.items() for numbered in enumerate(set_ups)]
    # The racers take turns, so that a slow spell hits them alike.
    for seed, (racer, number, set_up) in itertools.product(course.seeds, entrants):
        with tempfile.TemporaryDirectory() as cache:
            for state in ("an empty", "a warm"):
                seconds = _timed(racer, {**course.options, **set_up, "seed": seed}, cache, course.most_seconds)
                times[racer, state].setdefault(number, []).append(seconds)
    for (index, goal), state in itertools.product(enumerate(GOALS), ("an empty", "a warm")):
        best = {
            racer: min(statistics.median(one[index] for one in runs) for runs in times[racer, state].values())
            for racer in course.set_ups
        }
        detail = "; ".join(f"{racer} {_shown(seconds)}" for racer, seconds in best.items())
        ratio = best.pop(_OURS) / min(*best.values(), course.most_seconds)
        yield Figure(f"{name}, to {goal:.2f} with {state} cache: ours / the best peer", ratio, detail, at_most=1)


def figures() -> Iterator[Figure]:
    for name, course in COURSES.items():
        yield from _figures_of(name, course)
