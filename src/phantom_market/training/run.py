"""A claimed run from start to end: its markets, its learner, and what it says."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import jax
import numpy as np

from phantom_market import console, learners
from phantom_market.console import counted
from phantom_market.errors import Interrupted, RunFailed
from phantom_market.files.runs import RunFiles
from phantom_market.learners.job import Job, Snapshot
from phantom_market.market.params import Market
from phantom_market.market_sets import solve
from phantom_market.options.config import Config
from phantom_market.options.defaults import LEARNER_OPTIONS
from phantom_market.options.sizes import Plan, check_memory, market_steps, memory_needs, plan_steps
from phantom_market.options.spec import as_command
from phantom_market.population_env import head_starts
from phantom_market.populations import SPLITS
from phantom_market.results.stats import ONE_SEED_NOTE, with_interval
from phantom_market.signals import catching_signals
from phantom_market.splits import drawn_split, file_split, judging
from phantom_market.training import machine, resume
from phantom_market.training.prepare import Request, configure
from phantom_market.training.session import History, Session, snapshot_in
from phantom_market.training.stopwatch import Stopwatch


def run(request: Request, platform: str, devices: int) -> dict[str, Any]:
    config, inputs = configure(request, platform, devices, jax.process_count())
    if limit := machine.device_memory("bytes_limit"):
        check_memory(memory_needs(config), limit * devices * jax.process_count())
    start, history = _starting_point(request, config)
    plan, files = plan_steps(config, start.step if start else 0), RunFiles(Path(config.out), config.tag)
    is_first_host = jax.process_index() == 0
    quiet = config.quiet or not is_first_host
    say, stopwatch = console.speaker(quiet), Stopwatch(history.seconds)

    with stopwatch.listening():
        splits = {
            split: file_split(config, inputs.entries, split) if inputs.entries else drawn_split(config, split)
            for split in SPLITS
        }
        sets = {
            split: solve(config.settings if split == "train" else judging(config)[1], Market(**columns), label, names)
            for split, (columns, label, names, _) in splits.items()
        }
        extras: dict[str, Any] = {"fingerprints": inputs.fingerprints}
        if inputs.entries:  # So that `evaluate` finds these markets without the file.
            extras["test_markets"] = {split: splits[split]._asdict() for split in ("validation", "heldout")}
        say(_opening(config, plan, len(sets["heldout"]), sets["heldout"].label))
        if is_first_host:
            _warn_of_unseen_markets(config, plan)
            if config.overwrite:
                files.clear()

        with console.progress_bar(plan.end, "compiling", quiet) as show, catching_signals() as stop:
            last = start if request.checkpoint else None
            session = Session(config, plan, files, sets, history, extras, stopwatch, stop, show, last)

            def save_and_explain() -> str:
                session.abort("interrupted")
                step = session.last.step if session.last else 0
                return f"Stopped and saved at step {step:,}. To go on, run:\n  {_resume_command(request)}"

            try:
                if jax.process_count() == 1:  # Several hosts must stop together, at the end of an epoch.
                    stop.at_once, stop.rescue = True, save_and_explain
                    stop.check()
                session.open()
                if plan.epochs:
                    job = Job(config, plan, sets["train"], start, session.report, inputs.dataset)
                    learners.training(config.algo).train(job)
                document = session.finish()
            except KeyboardInterrupt as error:
                raise Interrupted(getattr(error, "signal", 2), save_and_explain()) from None
            except Exception as error:
                machine.abandon_hosts(1)
                reason = str(error) if isinstance(error, RunFailed) else f"{type(error).__name__}: {error}"
                session.abort("failed", reason)
                raise RunFailed(f"The run {config.tag!r} failed. {reason}") from error
    if is_first_host:
        say(_closing(document["final"], files))
    return document


def _starting_point(request: Request, config: Config) -> tuple[Snapshot | None, History]:
    if record := request.checkpoint:
        history = History(**record["history"])
        history.resumes.append({"step": record["step"], "changed": resume.changes(record["config"], config)})
        return snapshot_in(record), history
    return Snapshot(0, request.weights) if request.weights else None, History()


def _resume_command(request: Request) -> str:
    # Kernels have no flag, and the stored run has them already.
    options = {name: value for name, value in request.given.items() if name not in ("overwrite", "kernels")}
    return as_command("train", options | {"resume": True})


def _opening(config: Config, plan: Plan, n_heldout: int, heldout: str) -> str:
    hosts = jax.process_count()
    where = counted(config.devices, f"{config.platform.upper()} device") + (f" on each of {hosts} hosts" * (hosts > 1))
    learner = {
        name: ",".join(map(str, value)) if isinstance(value, tuple) else value
        for name, value in config.to_dict().items()
        if name in LEARNER_OPTIONS and name != "steps" and value is not None
    }
    steps = f"{plan.end:,} will run ({config.steps:,} asked for)"
    return "\n".join(
        [
            f"Run       {config.tag}: {config.algo}, {config.settings.action} actions, seed {config.seed}, {where}",
            f"Markets   {counted(config.n_markets, 'market')} of {counted(config.n_products, 'product')}; "
            f"scored on {n_heldout} {heldout}",
            f"Steps     {steps}" + (f", going on from {plan.start:,}" if plan.start else ""),
            console.wrapped("Settings  ", [f"{name}={value}" for name, value in learner.items()]),
            "",
        ]
    )


def _warn_of_unseen_markets(config: Config, plan: Plan) -> None:
    length, steps = config.settings.episode_length, market_steps(config, plan.end)
    episodes = int(np.ceil((steps / config.num_envs + head_starts(config.num_envs, length)) / length).sum())
    if steps and episodes < config.n_markets:
        console.warn(
            f"This run has about {episodes:,} episodes, too few to train on all {config.n_markets:,} markets. "
            f"Use --steps {config.n_markets * length}, or fewer markets."
        )


def _closing(final: dict[str, Any], files: RunFiles) -> str:
    return "\n".join(
        [
            "",
            f"Held-out score  {with_interval(final['heldout'])}   on {final['heldout_on']}",
            f"Static prices   {with_interval(final['static'])}",
            f"Intervals are 95%. {ONE_SEED_NOTE}",
            f"Wrote {files.policy} and {files.log}",
        ]
    )
