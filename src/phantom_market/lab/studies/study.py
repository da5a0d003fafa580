"""Manages a study's runs in one folder: it skips finished runs, retries lost ones and shows progress."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from phantom_market.common import console
from phantom_market.common.errors import InputError, Interrupted
from phantom_market.common.locks import hold
from phantom_market.common.named import CODE_OPTIONS, named_in
from phantom_market.common.options import Options, check_options, flag, option, split_options, table_of
from phantom_market.common.progress import progress_bar
from phantom_market.common.reading import read_json
from phantom_market.common.records import BOOKKEEPING, KERNELS, RunLog
from phantom_market.common.rules import switch, text
from phantom_market.common.signals import catching_signals
from phantom_market.common.upgrade import FORMAT
from phantom_market.common.writes import output_folder, plain, write_json
from phantom_market.lab.execution.executors import (
    EXECUTOR_OPTIONS,
    check_executor,
    open_pool,
    requested_platform,
    resources_for,
    threads_per_run,
)
from phantom_market.lab.execution.pool import Exit, Launch, Pool
from phantom_market.lab.learners import CODE_AGAIN, TRAIN_OPTIONS, learner_of
from phantom_market.lab.learners.footprint import memory_needs
from phantom_market.lab.options.world import with_kernels, world_of
from phantom_market.lab.studies.earlier import UNFINISHED, kept_options, tell_of_kept
from phantom_market.lab.training.inputs import Inputs
from phantom_market.lab.training.prepare import preflight
from phantom_market.lab.training.resume import is_same
from phantom_market.market.runtime.accelerators import leaving_accelerators_free
from phantom_market.results.runs import RunFiles

_POLL_SECONDS, _STOP_SECONDS = 0.1, 15.0

# `train`'s options, less those that a study sets for each run.
RUN_OPTIONS = {
    name: run_option
    for name, run_option in TRAIN_OPTIONS.items()
    if name not in ("out", "quiet", "resume", "overwrite", "threads", "coordinator", "num_processes", "process_id")
}


def out_option(default: str) -> Any:
    return option(text, "folder for the runs and the results", default)


@dataclasses.dataclass(frozen=True)
class Resources:
    """What each run is given, and how many train at once."""

    max_parallel: int | None = option(**vars(EXECUTOR_OPTIONS["max_parallel"]))
    threads: int | None = option(**vars(EXECUTOR_OPTIONS["threads"]))
    retries: int = option(**vars(EXECUTOR_OPTIONS["retries"]))
    worker_cpus: float | None = option(**vars(EXECUTOR_OPTIONS["worker_cpus"]))
    gpus_per_task: float | None = option(**vars(EXECUTOR_OPTIONS["gpus_per_task"]))
    tpus_per_task: int | None = option(**vars(EXECUTOR_OPTIONS["tpus_per_task"]))

    def suited_to(self, run: Mapping[str, Any]) -> Self:
        """With the accelerators that the `platform` among a `run`'s flags calls for."""
        return dataclasses.replace(self, **resources_for(run, vars(self)))


@dataclasses.dataclass(frozen=True)
class StudyOptions(Resources):
    """What every study takes. `shared` holds the flags of `train` that were given, which go to all of its runs."""

    out: str = out_option("runs")
    overwrite: bool = option(switch, "retrain the runs that the --out folder already holds", False)
    quiet: bool = option(**vars(TRAIN_OPTIONS["quiet"]))
    executor: str = option(**vars(EXECUTOR_OPTIONS["executor"]))
    address: str | None = option(**vars(EXECUTOR_OPTIONS["address"]))
    shared: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, flags: Mapping[str, Any], passed: Options) -> Self:
        """`passed` are the options of `train` that this kind of study takes."""
        own, shared = split_options(flags, table_of(cls), passed)
        return cls(**own, shared=shared)

    def to_record(self, *names: str) -> dict[str, Any]:
        """The options with these `names` and the shared flags, as a study's result stores them."""
        return {**{name: getattr(self, name) for name in names}, **self.shared}


@dataclasses.dataclass(frozen=True)
class Outcome:
    """`status` is `finished`, `failed` or `pruned`. `run` is the run's log, if it got as far as one."""

    tag: str
    status: str
    run: RunLog | None
    error: str | None = None


@dataclasses.dataclass
class Study:
    """varied: the options that differ between its runs. earlier_runs: a pattern for the tags that it had before."""

    options: StudyOptions
    varied: Collection[str] = ()
    earlier_runs: str | None = None

    def __post_init__(self) -> None:
        check_executor(vars(self.options))
        if self.options.executor == "ray":
            self.options = self.options.suited_to(self.options.shared)
        # Another machine's memory is for its own run to judge.
        self.is_elsewhere = bool(self.options.address)
        self.out: Path = output_folder(self.options.out)
        self.say = console.speaker(self.options.quiet)
        # What its earlier runs had of the world, where that is not today's default.
        self.kept_world: dict[str, Any] = {}
        self._run_bytes, self._inputs, self._told = 0.0, Inputs(), set[str]()

    def files(self, tag: str) -> RunFiles:
        return RunFiles(self.out, tag)

    @contextlib.contextmanager
    def locked(self, result: str, kind: str, options: Mapping[str, Any]) -> Iterator[None]:
        """Holds the folder, and keeps `options` there. Its file `result` must not be of another kind of study."""
        with (
            hold(self.out / "checkpoints" / ".study.lock", f"a study in {self.out}", "--out"),
            leaving_accelerators_free(),
        ):
            found = kind
            with contextlib.suppress(InputError, AttributeError):
                found = read_json(self.out / result, "result").get("kind", "another study")
            if found != kind and not self.options.overwrite:
                raise InputError(f"{self.out / result} is from {found}, and would be lost. Choose another --out.")
            write_json(self.out / UNFINISHED, {"format": FORMAT, "kind": kind, "options": dict(options)})
            try:
                yield
            except InputError:  # Options that were refused are not the study's.
                (self.out / UNFINISHED).unlink()
                raise
            (self.out / UNFINISHED).unlink()

    def continued(self, runs: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """`runs`, each with the options of the folder's earlier runs wherever the user gave none."""
        earlier = sorted(path.stem for path in self.out.glob(f"{self.earlier_runs}.json")) if self.earlier_runs else []
        found = (self.files(tag).read_log() for tag in dict.fromkeys([*(run["tag"] for run in runs), *earlier]))
        # A study's runs are quiet. Any other is a lone run whose tag happens to be ours, and has no say.
        logs = [] if self.options.overwrite else [log for log in found if log and log["config"].get("quiet")]
        kinds = [tuple((name, run[name]) for name in ("algo", "network") if name in run) for run in runs]
        kept: dict[Any, dict[str, Any]] = {}
        for kind, run in zip(kinds, runs, strict=True):
            alike = (log for log in logs if all(is_same(name, value, log["config"].get(name)) for name, value in kind))
            if kind not in kept and (log := next(alike, None)):
                kept[kind] = self._kept_from(log, run)
        return [
            check_options(self.kept_world | kept.get(kind, {}) | dict(run), TRAIN_OPTIONS)
            for kind, run in zip(kinds, runs, strict=True)
        ]

    def _kept_from(self, log: RunLog, run: Mapping[str, Any]) -> dict[str, Any]:
        self._inputs = self._inputs.of(run)
        kept = kept_options(run, log, self.varied, self._inputs)
        world = world_of({**run, **kept})
        learners_own = {"action", "observation_version", "part_features"}
        self.kept_world |= {name: kept[name] for name in kept.keys() & world.keys() - learners_own}
        if repr(kept) not in self._told:
            self._told.add(repr(kept))
            tell_of_kept(kept, self.out)
        return kept

    def check(self, runs: Sequence[Mapping[str, Any]]) -> None:
        """Refuses, before anything is trained, a bad run or one whose tag has other settings already."""
        for options in runs:
            files = self.files(options["tag"])
            stored = None if self.options.overwrite else files.read_log()
            before = stored["config"] | stored.get("fingerprints", {}) if stored else {}
            config, self._inputs = preflight(
                options,
                options.get("platform", before.get("platform")),
                options.get("devices", before.get("devices")),
                self._inputs,
                self.is_elsewhere,
            )
            self._run_bytes = max(self._run_bytes, sum(memory_needs(config, learner_of(config.algo)).values()))
            now = config.to_dict() | self._inputs.fingerprints
            given = with_kernels(dict(options))
            # An option that is newer than the stored run, and that the user has not given, is no difference.
            names = {*given, *(name for name in before if name not in self.varied)} - {*BOOKKEEPING, *KERNELS}
            for name in sorted(names) if stored else ():
                if not is_same(name, before.get(name), now.get(name)):
                    raise InputError(
                        f"{files.log} was trained with {flag(name)} {before.get(name)}, but this study has "
                        f"{plain(now.get(name))}, and the two must not mix. Choose another --out, or add --overwrite."
                    )

    def run_all(self, runs: Sequence[Mapping[str, Any]], nodes: Sequence[str] = ()) -> dict[str, Outcome]:
        """Brings every run to its end, and returns the outcomes by tag, in the order given.

        `nodes` names the Ray node that each run should be on, if that matters.
        """
        outcomes, waiting = {}, []
        for options, node in itertools.zip_longest(runs, nodes):
            files = self.files(options["tag"])
            if self.options.overwrite:
                with files.locked():
                    files.clear()
            if (stored := files.read_log()) and stored["status"] == "finished" and files.policy.exists():
                outcomes[files.tag] = Outcome(files.tag, "finished", stored)
            else:
                waiting.append(Launch(options["tag"], options, node=node))
        self.say(
            f"{console.counted(len(runs), 'run')} in {self.out}: skipping {len(outcomes)} finished, "
            f"{len(waiting)} to train"
        )
        if waiting:
            queue = iter(waiting)
            self.drive(lambda: next(queue, None), lambda end: outcomes.update({end.tag: end}), len(runs), len(outcomes))
        return {options["tag"]: outcomes[options["tag"]] for options in runs}

    def drive(
        self,
        next_run: Callable[[], Launch | None],
        on_end: Callable[[Outcome], None],
        total: int,
        done: int = 0,
        on_tick: Callable[[], Collection[str] | None] = lambda: None,
        is_hopeless: Callable[[str, RunLog], bool] = lambda tag, run: False,
    ) -> None:
        """Keeps the pool full until `next_run` has no more.

        `is_hopeless` sees each log as it grows, and `on_tick` may return the tags of runs to stop.
        """
        active: dict[str, _Active] = {}
        begun, done_before = time.monotonic(), done
        with (
            open_pool(vars(self.options), self._run_bytes) as pool,
            progress_bar(total, "Starting the workers", self.options.quiet) as show,
            catching_signals() as stop,
        ):
            while not stop.signal:
                while len(active) < pool.slots and (launch := next_run()):
                    active[launch.name] = _Active(self.placed(launch))
                    pool.start(active[launch.name].launch)
                if not active:
                    return
                time.sleep(_POLL_SECONDS)
                unwanted = on_tick() or ()
                for tag, run in active.items():
                    log = run.news(self.files(tag))
                    if tag in unwanted or (log and log["status"] == "running" and is_hopeless(tag, log)):
                        run.is_pruned = True
                        pool.stop(tag)
                for ended in pool.poll():
                    if outcome := self._settle(pool, ended, active[ended.name]):
                        del active[ended.name]
                        done += 1
                        self.say(f"[{done}/{total}] {console.duration(time.monotonic() - begun)}  {_verdict(outcome)}")
                        on_end(outcome)
                progress = done + sum(run.progress for run in active.values())
                pace = (time.monotonic() - begun) / (progress - done_before) if progress > done_before else None
                show(
                    progress,
                    f"{done}/{total} runs" + (f", {console.duration((total - progress) * pace)} left" if pace else ""),
                )
            wind_down(pool, set(active))
            raise Interrupted(stop.signal, "Stopped. Finished runs are kept, and the same command goes on from here.")

    def placed(self, launch: Launch) -> Launch:
        """`launch`, with the options that put its run in this study."""
        placement: dict[str, Any] = {"out": str(self.out), "threads": threads_per_run(vars(self.options))}
        # Only from this folder: with no files here, --resume would fetch another study's run of this tag from W&B.
        placement["resume"] = launch.options.get("resume") or self.files(launch.options["tag"]).exists()
        # A run that was given an accelerator fails if it finds none, rather than train on the CPU in silence.
        defaults = {"quiet": True, "platform": requested_platform(vars(self.options))}
        return launch._replace(
            options={name: value for name, value in defaults.items() if value}
            | with_kernels(dict(launch.options))
            | placement
        )

    def _settle(self, pool: Pool, ended: Exit, run: _Active) -> Outcome | None:
        """The run's outcome, or None if it was started again."""
        log = self.files(ended.name).read_log()
        if ended.status == 0 and log and log["status"] == "finished":
            for line in ended.output.splitlines():
                if line.startswith("warning: "):
                    console.warn(f"{ended.name}: {line.removeprefix('warning: ')}")
            return Outcome(ended.name, "finished", log)
        if run.is_pruned:
            return Outcome(ended.name, "pruned", log)
        # A run that reported its own failure would only fail again.
        was_lost = ended.status not in (1, 2)
        if was_lost and run.retries < self.options.retries:
            run.retries += 1
            console.warn(
                f"The process of {ended.name} died; it goes on from its last checkpoint (retry {run.retries})."
            )
            pool.start(self.placed(run.launch))
            return None
        last_line = (ended.output.splitlines() or [""])[-1].removeprefix("error: ")
        error = f"Its process died {console.counted(run.retries + 1, 'time')}. {last_line}" if was_lost else last_line
        return Outcome(ended.name, "failed", log, error.strip())


@dataclasses.dataclass
class _Active:
    launch: Launch
    retries: int = 0
    is_pruned: bool = False
    progress: float = 0.0
    _stamp: int = 0

    def news(self, files: RunFiles) -> RunLog | None:
        """The run's log, if it has changed and has a row."""
        stamp = files.log.stat().st_mtime_ns if files.log.exists() else 0
        is_new, self._stamp = stamp != self._stamp, stamp
        if not is_new or self.is_pruned or not (log := files.read_log()) or not log["log"]:
            return None
        self.progress = min(1.0, log["log"][-1]["step"] / log["config"]["steps"])
        return log


def wind_down(pool: Pool, tags: set[str]) -> None:
    for tag in tags:
        pool.stop(tag)
    deadline = time.monotonic() + _STOP_SECONDS
    while tags and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        tags -= {ended.name for ended in pool.poll()}


def _verdict(outcome: Outcome) -> str:
    if outcome.status == "finished" and outcome.run:
        final = outcome.run["final"]
        return f"{outcome.tag}  validation {final['validation']['mean']:.3f}, held-out {final['heldout']['mean']:.3f}"
    return f"{outcome.tag}  {outcome.status}" + (f": {outcome.error}" if outcome.error else "")


def failures(outcomes: Mapping[str, Outcome]) -> list[dict[str, Any]]:
    return [{"tag": tag, "error": outcome.error} for tag, outcome in outcomes.items() if outcome.status == "failed"]


def code_in(options: Mapping[str, Any]) -> dict[str, Any]:
    """The user's code among a run's options, which scoring the run needs again."""
    return {
        name: (value,) if name in CODE_AGAIN else value for name in CODE_OPTIONS if named_in(value := options.get(name))
    }
