"""Defines the commands. Each wraps one Python call, and imports what it needs only when it is run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from phantom_market.cli.parser import Command, parse
from phantom_market.common.console import counted, say, warn
from phantom_market.common.errors import InputError, RunFailed
from phantom_market.common.exits import refuse_failures
from phantom_market.common.options import Option, from_flags, table_of, with_defaults
from phantom_market.common.rules import choice, switch, text
from phantom_market.common.writes import to_json

_EVENT_LOG = "FILE", "a click log with a row for each event, as CSV, Excel, JSON lines or Parquet"
_SALES = "FILE", "a sales export of order lines or of totals by period, as CSV, Excel or Parquet"
_JSON = {"json": Option(switch, "print the result as JSON, and nothing else", False)}


def _train() -> Command:
    """Train a pricing policy on a population of simulated markets."""
    from phantom_market.lab.learners import TRAIN_OPTIONS
    from phantom_market.lab.training.train import train

    def run(options: dict[str, Any]) -> None:
        train(**options)

    return Command(TRAIN_OPTIONS, run, usual=_learner_defaults())


def _evaluate() -> Command:
    """Score a policy in markets that it has never seen, or in your own."""
    from phantom_market.lab.evaluation.evaluating import EVALUATE_OPTIONS, evaluate
    from phantom_market.lab.evaluation.text import describe

    def run(policy: str | list[str], options: dict[str, Any]) -> None:
        shown = _take(options, {**_JSON, **listing})
        document = evaluate(policy, **options)
        say(to_json(document) if shown["json"] else describe(document, 10**9 if shown["per_market"] else 20))

    listing = {"per_market": Option(switch, "list every market, however many there are", False)}
    return Command(
        _JSON | listing | EVALUATE_OPTIONS,
        run,
        ("POLICY", "pretrained, a run's .pkl, baseline:NAME or module:name; several count as one method's seeds"),
        takes_several=True,
        usual=_learner_defaults(),
    )


def _compete() -> Command:
    """Play policies against each other in a marketplace, and check for collusion."""
    from phantom_market.lab.compete.competing import compete
    from phantom_market.lab.compete.options import COMPETE_OPTIONS
    from phantom_market.lab.compete.text import describe

    def run(policies: str | list[str], options: dict[str, Any]) -> None:
        as_json = _take(options, _JSON)["json"]
        document = compete(policies, **options)
        say(to_json(document) if as_json else f"{describe(document)}\n{_written(options, 'out', 'plot')}".strip())

    return Command(
        _JSON | COMPETE_OPTIONS,
        run,
        ("POLICY...", "one for each of 2 to 8 sellers: pretrained, a run's .pkl, baseline:NAME or module:name"),
        takes_several=True,
        usual=_learner_defaults(),
    )


def _stress() -> Command:
    """Search for markets in which a policy loses to a simple rule."""
    from phantom_market.lab.stress.stressing import STRESS_OPTIONS, stress
    from phantom_market.lab.stress.text import describe

    def run(policy: str, options: dict[str, Any]) -> None:
        as_json = _take(options, _JSON)["json"]
        document = stress(policy, **options)
        written = _written(options, "out", "plot") if document["failures"] else ""
        say(to_json(document) if as_json else f"{describe(document)}\n{written}".strip())

    operand = "POLICY", "pretrained, a run's .pkl, baseline:NAME or module:name"
    return Command(_JSON | STRESS_OPTIONS, run, operand, usual=_learner_defaults())


def _sweep() -> Command:
    """Find how many training markets are enough."""
    from phantom_market.lab.studies.sweeps import SWEEP_OPTIONS, sweep

    return Command(SWEEP_OPTIONS, lambda options: refuse_failures(sweep(**options)), usual=_learner_defaults())


def _benchmark() -> Command:
    """Compare baselines and learners as the share of AI agents grows."""
    from phantom_market.lab.studies.benchmarking import BENCHMARK_OPTIONS, benchmark

    return Command(BENCHMARK_OPTIONS, lambda options: refuse_failures(benchmark(**options)), usual=_learner_defaults())


def _search() -> Command:
    """Search for good hyperparameters, with Optuna or a W&B sweep."""
    from phantom_market.lab.studies.searching import SEARCH_OPTIONS, search

    return Command(SEARCH_OPTIONS, lambda options: refuse_failures(search(**options)), usual=_learner_defaults())


def _report() -> Command:
    """Write an HTML page about a folder of runs."""
    from phantom_market.lab.report import REPORT_OPTIONS, report

    def run(folder: str, options: dict[str, Any]) -> None:
        say(f"Wrote {report(folder, **options)}")

    return Command(REPORT_OPTIONS, run, ("DIR", "a folder of runs (default: runs)"), default_operand="runs")


def _submit() -> Command:
    """Run the command that follows -- as a job on a Ray cluster."""
    from phantom_market.lab.cluster.submission import COMMAND_OPTIONS, SUBMIT_OPTIONS, submit

    def run(words: list[str], flags: dict[str, Any]) -> int:
        if not words:
            raise InputError("There is nothing to submit. Put the command after --, as in: phantom submit -- train")
        # Flags alone are train's, as they are for train.py.
        name, rest = ("train", words) if words[0].startswith("-") else (words[0], words[1:])
        name = choice(*COMMAND_OPTIONS)("The command to submit", name)
        operands, options = parse(name, "", COMMANDS[name](), rest)
        return _job_status(submit(name, options, *operands, **flags))

    return Command(SUBMIT_OPTIONS, run, takes_rest=True)


def _job(action: str, about: str) -> Callable[[], Command]:
    def make() -> Command:
        from phantom_market.lab.cluster.jobs import Jobs
        from phantom_market.lab.cluster.submission import SUBMIT_OPTIONS

        fetching = {
            "out": Option(text, "the folder to copy the results into (default: the job's --out)"),
            "overwrite": Option(switch, "replace files that already exist"),
        }
        known = {"address": SUBMIT_OPTIONS["address"], **({"status": _JSON, "fetch": fetching}.get(action, {}))}

        def run(submission_id: str, options: dict[str, Any]) -> None:
            options = with_defaults(options, known)
            jobs = Jobs(options.pop("address"))
            if action == "logs":
                say(jobs.logs(submission_id))
            elif action == "fetch":
                paths = jobs.fetch(submission_id, **options)
                say("\n".join([f"Fetched {counted(len(paths), 'file')}", *(f"  {path}" for path in paths[:20])]))
            else:
                status = getattr(jobs, action)(submission_id)
                say(
                    to_json(status)
                    if options.get("json")
                    else f"{submission_id}: {status['status']}. {status['message']}"
                )

        return Command(known, run, ("ID", "the job's submission id"))

    make.__doc__ = about
    return make


def _job_status(status: dict[str, Any]) -> int:
    if status["status"] == "failed" and status["exit_status"] not in (1, 2):
        raise RunFailed(f"The job failed: {status['message']}")
    return {"failed": status["exit_status"], "stopped": 143}.get(status["status"], 0)


def _collect() -> Command:
    """Record a policy's episodes as a dataset for offline learning."""
    from phantom_market.lab.evaluation.collecting import COLLECT_OPTIONS, collect

    def run(policy: str, options: dict[str, Any]) -> None:
        dataset = collect(policy, **_with_out(options, "logs.npz"))
        say(
            f"Wrote {len(dataset):,} transitions to {options['out']}. Their mean reward is "
            f"{dataset.rewards.mean():.3f}."
        )

    return Command(COLLECT_OPTIONS, run, ("POLICY", "pretrained, a run's .pkl, baseline:NAME or module:name"))


def _simulate() -> Command:
    """Write a simulated click log of people and AI agents."""
    from phantom_market.lab.clicks.simulation import SIMULATE_OPTIONS, shop_of, simulate, willing_chances
    from phantom_market.market.parts.own import own_parts

    def run(options: dict[str, Any]) -> None:
        log = simulate(**_with_out(options, "events.csv"))
        fields, prices = shop_of(options)
        people, agents = willing_chances(fields, prices, own_parts(options.get("parts"))) @ fields["popularity"]
        say(f"Wrote {log.height:,} events of {log['sessionId'].n_unique():,} sessions to {options['out']}.")
        say(f"At these prices, fit behaviour's --willing_share is {people:.4g},{agents:.4g}")

    return Command(SIMULATE_OPTIONS, run)


def _fit_sales() -> Command:
    """Estimate demand from a sales export, as markets to train in."""
    from phantom_market.retail.fit_sales import describe, fit_sales
    from phantom_market.retail.options import FitSalesOptions

    def run(path: str, options: dict[str, Any]) -> None:
        document = fit_sales(path, **_with_out(options, "markets.json"))
        say(f"{describe(document)}\n{_written(options | document['fit'], 'out', 'plot')}")

    return Command(table_of(FitSalesOptions), run, _SALES)


def _recommend() -> Command:
    """Write the next price list from a sales export."""
    from phantom_market.retail.options import RecommendOptions
    from phantom_market.retail.pages.screen import describe
    from phantom_market.retail.recommend import recommend_with

    def run(path: str, options: dict[str, Any]) -> None:
        details = _take(options, printing)["details"]
        say(describe(recommend_with(path, from_flags(RecommendOptions, options), "prices.csv"), details))

    printing = {"details": Option(switch, "print every note and doubt, and the reasons for more moves", False)}
    return Command(table_of(RecommendOptions) | printing, run, _SALES)


def _review() -> Command:
    """Measure what the price lists have really gained."""
    from phantom_market.retail.options import ReviewOptions
    from phantom_market.retail.review import describe, review

    def run(path: str, options: dict[str, Any]) -> None:
        as_json = _take(options, _JSON)["json"]
        document = review(path, **options)
        say(to_json(document) if as_json else f"{describe(document)}\n{_written(options, 'report')}".strip())

    return Command(_JSON | table_of(ReviewOptions), run, _SALES)


def _backtest() -> Command:
    """Test forecasts and prices on the last periods of a sales export."""
    from phantom_market.retail.backtest import backtest, describe
    from phantom_market.retail.options import BacktestOptions

    def run(path: str, options: dict[str, Any]) -> None:
        as_json = _take(options, _JSON)["json"]
        document = backtest(path, **options)
        say(
            to_json(document) if as_json else f"{describe(document)}\n{_written(options, 'out', 'predictions')}".strip()
        )

    return Command(_JSON | table_of(BacktestOptions), run, _SALES)


def _fit_behaviour() -> Command:
    """Estimate how people and AI agents browse from a click log."""
    from phantom_market.lab.clicks.kernels import BEHAVIOUR_OPTIONS, describe, fit_behaviour

    def run(path: str, options: dict[str, Any]) -> None:
        document = fit_behaviour(path, **_with_out(options, "behaviour.json"))
        say(f"{describe(document)}\n{_written(options, 'out')}, for --behaviour.")

    return Command(BEHAVIOUR_OPTIONS, run, _EVENT_LOG)


def _audit() -> Command:
    """Estimate what share of a click log's sessions are AI agents."""
    from phantom_market.lab.clicks.auditing import AUDIT_OPTIONS, audit, describe

    def run(path: str, options: dict[str, Any]) -> None:
        as_json = _take(options, _JSON)["json"]
        result = audit(path, **options)
        say(to_json(result) if as_json else describe(result))
        if result["warning"]:
            warn(result["warning"])

    return Command(_JSON | AUDIT_OPTIONS, run, _EVENT_LOG)


def _learner_defaults() -> dict[str, tuple[str, Any]]:
    """Each option is shown with its default in the first learner that has it."""
    from phantom_market.lab.learners import LEARNERS

    return {
        name: (f" for {algo} on a CPU", default)
        for algo, learner in reversed(LEARNERS.items())
        for name, default in learner.defaults_for().items()
    }


def _with_out(options: dict[str, Any], default: str) -> dict[str, Any]:
    """A Python call may write nothing, but a command's result is its file."""
    options.setdefault("out", default)
    return options


def _written(options: dict[str, Any], *names: str) -> str:
    paths = [str(options[name]) for name in names if options.get(name)]
    return f"Wrote {' and '.join(paths)}" if paths else ""


def _take(options: dict[str, Any], own: dict[str, Option]) -> dict[str, Any]:
    """Removes from `options` those that only say how to print."""
    return with_defaults({name: options.pop(name) for name in own if name in options}, own)


COMMANDS: dict[str, Callable[[], Command]] = {
    "train": _train,
    "evaluate": _evaluate,
    "compete": _compete,
    "stress": _stress,
    "sweep": _sweep,
    "report": _report,
    "benchmark": _benchmark,
    "search": _search,
    "submit": _submit,
    "job status": _job("status", "Show the status of a submitted job."),
    "job logs": _job("logs", "Print a job's log."),
    "job stop": _job("stop", "Stop a job, and keep what it has written."),
    "job fetch": _job("fetch", "Copy a job's results to this machine."),
    "collect": _collect,
    "simulate": _simulate,
    "recommend": _recommend,
    "review": _review,
    "backtest": _backtest,
    "fit sales": _fit_sales,
    "fit behaviour": _fit_behaviour,
    "audit": _audit,
}
