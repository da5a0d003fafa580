"""Carries a prepared run from start to end: it builds the markets, trains, and prints the results."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from phantom_market.common import console
from phantom_market.common.caveats import caveats_of
from phantom_market.common.console import counted
from phantom_market.common.errors import InputError, Interrupted, RunFailed
from phantom_market.common.memory import check_memory
from phantom_market.common.named import is_importable, named_in, reason_of
from phantom_market.common.options import as_command
from phantom_market.common.progress import activity, progress_bar
from phantom_market.common.records import History, RunLog
from phantom_market.common.signals import catching_signals, keeping_interrupts
from phantom_market.lab.evaluation.policy_checks import clicks_caveat
from phantom_market.lab.evaluation.rivals import find_rivals, with_rivals
from phantom_market.lab.evaluation.splits import drawn_split, file_split, scoring_conditions
from phantom_market.lab.learners import data_options_of, learner_of
from phantom_market.lab.learners.context import TrainingContext
from phantom_market.lab.learners.epochs import Plan
from phantom_market.lab.learners.footprint import needs_by_place
from phantom_market.lab.learners.networks import check_network
from phantom_market.lab.learners.snapshot import Snapshot
from phantom_market.lab.learners.spec import PolicySpec
from phantom_market.lab.options.config import Config
from phantom_market.lab.options.flags import Flags
from phantom_market.lab.options.world import without_kernels
from phantom_market.lab.training import machine, resume
from phantom_market.lab.training.meter import Meter
from phantom_market.lab.training.prepare import Origin, Prepared
from phantom_market.lab.training.recorder import Recorder, new_history, snapshot_in
from phantom_market.lab.training.scores import Scorer
from phantom_market.lab.training.stopwatch import Stopwatch
from phantom_market.lab.training.supervisor import Supervisor
from phantom_market.market.declarations import as_a_seller_has, blindness_caveat, is_planned, oracle_caveat
from phantom_market.market.envs.batched import head_starts
from phantom_market.market.fields import Parts
from phantom_market.market.populations.solved import MarketSet, over_intervals
from phantom_market.market.populations.streams import SPLITS, TEST_MARKETS
from phantom_market.market.runtime.programs import in_32_bits
from phantom_market.results.stats import ONE_MARKET_NOTE, ONE_SEED_NOTE, with_interval

_PLANNED_IN_A_SMOKE_RUN = 32
_WHAT_A_CLASSIC_POLICY_IS_FOR = (
    "",
    "This policy is for comparing learners in the classic markets, and is unreliable in any others.",
    'To price a shop, use the shipped policy "pretrained", or train one in a few minutes:',
    "  phantom train --population dynamic --algo apg --n_markets 1000",
)


@in_32_bits
def run(prepared: Prepared) -> RunLog:
    config, inputs = prepared.config, prepared.inputs
    learner, files = learner_of(config.algo), config.files
    _check_device_memory(prepared)
    check_network(PolicySpec.of(config))
    rivals = find_rivals(config)
    start, history = _starting_point(prepared.origin, config)
    plan = learner.plan(config, start.step if start else 0)
    is_first_host = machine.is_first_host()
    quiet = config.quiet or not is_first_host
    say, stopwatch = console.speaker(quiet), Stopwatch(history["seconds"])

    with stopwatch.listening(), activity("Preparing the markets"):
        splits = {
            split: file_split(config, inputs.entries, split) if inputs.entries else drawn_split(config, split)
            for split in SPLITS
        }
        splits["train"] = splits["train"].first(_markets_in_reach(config, plan, start))
        settings = dict.fromkeys(splits, scoring_conditions(config)[1]) | {"train": config.settings}
        sets = {
            name: with_rivals(split.solved(settings[name], config.own_parts), settings[name], rivals)
            for name, split in splits.items()
        }
        scored = _scored_markets(config, sets)
        if config.robust_training == "cover":
            sets["train"] = over_intervals(config.settings, sets["train"])
        test_markets = {name: splits[name]._asdict() for name in ("validation", "heldout")} if inputs.entries else None
        say(_opening(config, plan, len(scored["heldout"]), scored["heldout"].label))
        if is_first_host:
            _warn_of_unseen_markets(config, plan)
            _warn_of_what_it_cannot_see(config, sets["train"])
        if is_first_host and config.overwrite:
            files.clear()

        with (
            progress_bar(plan.end, f"Compiling the training step of {config.algo}", quiet) as show,
            catching_signals() as stop,
        ):
            last = start if prepared.origin.checkpoint else None
            recorder = Recorder(config, history, stopwatch, inputs.fingerprints, test_markets)
            meter = Meter(plan.end, learner.latest, stopwatch, show)
            supervisor = Supervisor(config, plan, Scorer(config, scored), recorder, meter, stop, last)

            def save_and_explain() -> str:
                supervisor.abort("interrupted")
                step = supervisor.last.step if supervisor.last else 0
                return f"Stopped and saved at step {step:,}. To go on, {_how_to_resume(prepared.flags)}"

            try:
                with keeping_interrupts():
                    if jax.process_count() == 1:  # Several hosts must stop together, at the end of an epoch.
                        stop.at_once, stop.rescue = True, save_and_explain
                        stop.check()
                    supervisor.open()
                    if plan.epochs:
                        context = TrainingContext(
                            config=config,
                            plan=plan,
                            population=sets["train"],
                            start=start,
                            report=supervisor.report,
                            dataset=inputs.dataset,
                            data_options=data_options_of(config),
                        )
                        learner.train(context)
                    document = supervisor.finish()
            except KeyboardInterrupt as error:
                raise Interrupted(getattr(error, "signal", 2), save_and_explain()) from None
            except Exception as error:
                machine.abandon_hosts(1)
                reason = str(error) if isinstance(error, RunFailed | InputError) else f"{reason_of(error)}."
                supervisor.abort("failed", reason)
                raise RunFailed(f"The run {config.tag!r} failed. {reason}") from error
    if is_first_host:
        say(
            _closing(document["final"], config, as_a_seller_has(sets["heldout"].markets.parts, config.settings.sellers))
        )
    return document


def _scored_markets(config: Config, sets: Mapping[str, MarketSet]) -> dict[str, MarketSet]:
    is_costly = is_planned(sets["heldout"].markets.parts)
    most = _PLANNED_IN_A_SMOKE_RUN if config.smoke and is_costly else TEST_MARKETS
    return {split: markets.first(most) for split, markets in sets.items()}


def _check_device_memory(prepared: Prepared) -> None:
    if limit := machine.device_memory("bytes_limit"):
        config, (platform, devices, hosts, _) = prepared.config, prepared.hardware
        _, on_devices = needs_by_place(config, learner_of(config.algo), prepared.inputs.dataset_bytes, hosts)
        check_memory(on_devices, limit * devices, f"JAX, on {counted(devices, platform.upper())},")


def _starting_point(origin: Origin, config: Config) -> tuple[Snapshot | None, History]:
    if record := origin.checkpoint:
        history = record["history"]
        history["resumes"].append({"step": record["step"], "changed": resume.changes(record["config"], config)})
        return snapshot_in(record), history
    return Snapshot(0, origin.weights) if origin.weights else None, new_history()


def _markets_in_reach(config: Config, plan: Plan, start: Snapshot | None) -> int:
    """The most training markets that this run can come to, if every episode ends as early as it can."""
    settings, learner = config.settings, learner_of(config.algo)
    shortest = (
        settings.episode_length
        if settings.margin_floor <= -1
        else min(settings.episode_length, settings.margin_floor_patience)
    )
    episodes = 3 * config.num_envs + learner.market_steps(config, plan.end) // shortest
    passed = (max(start.cursors, default=0) + 1) * len(start.cursors) if start else 0
    return max(TEST_MARKETS, passed + episodes)


def _how_to_resume(flags: Flags) -> str:
    options = {name: value for name, value in without_kernels(flags.given).items() if name != "overwrite"}
    if all(map(is_importable, named_in(options))):
        return f"run:\n  {as_command('train', options | {'resume': True})}"
    return f"call train again with the same arguments, and tag={flags.tag!r}, resume=True."


def _opening(config: Config, plan: Plan, n_heldout: int, heldout: str) -> str:
    hosts = jax.process_count()
    where = counted(config.devices, f"{config.platform.upper()} device")
    if hosts > 1:
        where += f" on each of {hosts} hosts"
    learner = {
        name: ",".join(map(str, value)) if isinstance(value, tuple) else value
        for name, value in config.learning.items()
        if value is not None
    }
    against = ", ".join(config.rivals) or "copies of the policy itself"
    steps = f"{plan.end:,} will run ({config.steps:,} asked for)"
    return "\n".join(
        [
            f"Run       {config.tag}: {config.algo}, {config.settings.action} actions, seed {config.seed}, {where}",
            f"Markets   {counted(config.n_markets, 'market')} of {counted(config.n_products, 'product')}; "
            f"scored on {n_heldout} {heldout}",
            *([f"Sellers   {config.settings.sellers}, against {against}"] if config.settings.sellers > 1 else []),
            f"Steps     {steps}" + (f", going on from {plan.start:,}" if plan.start else ""),
            console.wrapped("Settings  ", [f"{name}={value}" for name, value in learner.items()]),
            "",
        ]
    )


def _warn_of_unseen_markets(config: Config, plan: Plan) -> None:
    length, steps = config.settings.episode_length, learner_of(config.algo).market_steps(config, plan.end)
    episodes = int(np.ceil((steps / config.num_envs + head_starts(config.num_envs, length)) / length).sum())
    episodes //= 1 if config.rivals else config.settings.sellers
    if steps and episodes < config.n_markets:
        console.warn(
            f"This run has about {episodes:,} episodes, too few to train on all {config.n_markets:,} markets. "
            f"Use --steps {config.n_markets * length}, or fewer markets."
        )


def _warn_of_what_it_cannot_see(config: Config, training: MarketSet) -> None:
    if note := clicks_caveat("This policy", config.settings.layout.needs_clicks, training.markets):
        console.warn(note)
    if note := blindness_caveat(
        "This policy", config.settings, as_a_seller_has(training.markets.parts, config.settings.sellers)
    ):
        console.warn(note)


def _closing(final: dict[str, Any], config: Config, parts: Parts) -> str:
    over = ONE_SEED_NOTE if len(final["scores"]["heldout"]) > 1 else ONE_MARKET_NOTE
    is_classic = config.population == "classic" and not (config.markets or config.parts or config.smoke)
    return "\n".join(
        [
            "",
            f"Held-out score  {with_interval(final['heldout'])}   on {final['heldout_on']}",
            f"Static prices   {with_interval(final['static'])}",
            f"Intervals are 95%. {over} {oracle_caveat(parts)}".strip() + caveats_of([final]),
            f"Wrote {config.files.policy} and {config.files.log}",
            *(_WHAT_A_CLASSIC_POLICY_IS_FOR if is_classic else ()),
        ]
    )
