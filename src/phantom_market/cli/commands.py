"""The commands. Each is one Python call, and imports what it needs only when it is chosen."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from phantom_market.cli.parser import Command
from phantom_market.console import counted, say
from phantom_market.errors import RunFailed
from phantom_market.files.io import to_json
from phantom_market.options.spec import Option, with_defaults
from phantom_market.values import switch

_JSON = {"json": Option(switch, "print JSON, and nothing else", False)}


def _train() -> Command:
    """Train one pricing policy on a population of markets."""
    from phantom_market.options.config import TRAIN_OPTIONS
    from phantom_market.training.api import train

    def run(options: dict[str, Any]) -> None:
        train(**options)

    return Command(TRAIN_OPTIONS, run)


def _evaluate() -> Command:
    """Score a policy on the held-out, validation, named or your own markets."""
    from phantom_market.experiments.evaluation import EVALUATE_OPTIONS, describe, evaluate

    def run(policy: str, options: dict[str, Any]) -> None:
        shown = _take(options, {**_JSON, **listing})
        document = evaluate(policy, **options)
        say(to_json(document) if shown["json"] else describe(document, 10**9 if shown["per_market"] else 20))

    listing = {"per_market": Option(switch, "list every market, however many there are", False)}
    return Command(_JSON | listing | EVALUATE_OPTIONS, run, ("POLICY", "a .pkl, or baseline:<name>"))


def _sweep() -> Command:
    """Train on populations of several sizes, and find how many markets are enough."""
    from phantom_market.experiments.sweeps import SWEEP_OPTIONS, sweep

    return Command(SWEEP_OPTIONS, lambda options: _refuse_failures(sweep(**options)))


def _collect() -> Command:
    """Log a policy's transitions, for train --algo fmq."""
    from phantom_market.experiments.collecting import COLLECT_OPTIONS, collect

    def run(policy: str, options: dict[str, Any]) -> None:
        dataset = collect(policy, **_with_out(options, "logs.npz"))
        say(f"Wrote {len(dataset):,} transitions to {options['out']}. Their mean reward is {dataset.rewards.mean():.3f}.")

    return Command(COLLECT_OPTIONS, run, ("POLICY", "a .pkl, or baseline:<name>"))


def _with_out(options: dict[str, Any], default: str) -> dict[str, Any]:
    """A Python call may write nothing, but a command's result is its file."""
    options.setdefault("out", default)
    return options


def _take(options: dict[str, Any], own: dict[str, Option]) -> dict[str, Any]:
    """Removes from `options` those that only say how to print."""
    return with_defaults({name: options.pop(name) for name in own if name in options}, own)


def _refuse_failures(result: dict[str, Any]) -> None:
    if failed := result["failed"]:
        lines = [f"  {run['tag']}: {run['error']}" for run in failed]
        raise RunFailed("\n".join([f"{counted(len(failed), 'run')} failed; the others' results are written.", *lines]))


COMMANDS: dict[str, Callable[[], Command]] = {
    "train": _train,
    "evaluate": _evaluate,
    "sweep": _sweep,
    "collect": _collect,
}
