"""Provides `search`, a hyperparameter search that also reports which settings matter most.

Each trial tries one combination of settings. Trials are ranked on the validation markets, and the best one's score is
reported on the held-out markets.
"""

from __future__ import annotations

import dataclasses
import importlib.util
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phantom_market.common import console
from phantom_market.common.errors import InputError, missing_extra
from phantom_market.common.options import check_options, documented, flag, option, table_of
from phantom_market.common.records import BOOKKEEPING, RunLog
from phantom_market.common.rules import SEED, ListOf, choice, count, switch, text
from phantom_market.common.upgrade import FORMAT
from phantom_market.common.writes import plain, write_json
from phantom_market.lab.evaluation.evaluating import score_markets
from phantom_market.lab.execution.pool import Launch
from phantom_market.lab.learners import applies_to
from phantom_market.lab.options.world import WORLD_OPTIONS, with_markets_in_memory, world_of
from phantom_market.lab.studies import wandb_sweeps
from phantom_market.lab.studies.benchmarking import ROBUST_RADIUS, is_learner, policy_of_tier
from phantom_market.lab.studies.earlier import stored_study, with_stored_options
from phantom_market.lab.studies.space import KINDS, METHOD, RUN_CAP, SEARCHABLE, Space, read_space, shipped_space
from phantom_market.lab.studies.study import Outcome, Study, StudyOptions, code_in, failures, out_option
from phantom_market.lab.studies.trials import Trials, stored_definition
from phantom_market.lab.training.inputs import Inputs
from phantom_market.lab.training.prepare import preflight
from phantom_market.results import importance
from phantom_market.results.stats import paired_difference, resampled_units, summarise


@dataclasses.dataclass(frozen=True)
class SearchOptions(StudyOptions):
    kind: str | None = option(choice(*KINDS), "a built-in search space")
    profile: str | None = option(choice("robust_revenue"), "a variant of the built-in search space --kind train")
    space: str | None = option(text, "a TOML file that defines your own search space")
    method: str | None = option(METHOD, "how each trial's settings are chosen (default: as the search space says)")
    run_cap: int | None = option(
        RUN_CAP, "total number of trials, including any from before a restart (default: as the search space says)"
    )
    compare_best: bool = option(
        switch, "train the best trial's settings again on fresh seeds, with and without robust training", False
    )
    compare_seeds: tuple[int, ...] = option(
        ListOf(SEED, True), "random seeds of the runs that --compare_best trains", (1001, 1002, 1003)
    )
    create_sweep: bool = option(
        switch, "create a Weights & Biases sweep from the search space and print its id, without running trials", False
    )
    sweep_id: str | None = option(text, "run the trials that the Weights & Biases sweep with this id chooses")
    agents_per_node: int | None = option(count(1, 1024), "number of trials to run at the same time on each machine")
    out: str = out_option("runs/search")


_PASSED = {name: SEARCHABLE[name] for name in SEARCHABLE if name != "tier"}
SEARCH_OPTIONS = table_of(SearchOptions) | _PASSED


@documented(SEARCH_OPTIONS)
def search(**flags: Any) -> dict[str, Any]:
    """Searches for the best settings in up to `run_cap` trials, and returns a summary as a dict.

    The summary, whose `"best"` is the winning trial, is also written to `<out>/summary.json`. A search that was stopped
    or killed continues when it is called again, and keeps its own options wherever none is given. With `create_sweep`,
    it runs no trial and returns the new Weights & Biases sweep's id under `"sweep_id"`.
    """
    options, space = _settled(check_options(with_markets_in_memory(flags), SEARCH_OPTIONS))
    method, run_cap = options.method or space.method, options.run_cap or space.run_cap
    study = Study(dataclasses.replace(options, shared=space.fixed), (*space.parameters, "eval_with"), "trial_*")
    if options.create_sweep:
        sweep_id = wandb_sweeps.create_sweep(space, method, run_cap)
        study.say(f"To run agents, repeat this command with --sweep_id {sweep_id} in place of --create_sweep.")
        return {"sweep_id": sweep_id, "failed": []}
    if importlib.util.find_spec("optuna") is None:
        raise missing_extra("optuna", "search")
    _check_first_trials(space, study.is_elsewhere)

    recorded = ["kind", "profile", "space", "method", "run_cap", "compare_best"]
    if options.compare_best:
        recorded.append("compare_seeds")
    chosen = options.to_record(*recorded)
    with study.locked("summary.json", "search", chosen | {"cap_of_space": space.run_cap}):
        journal = study.out / "study.journal"
        if options.overwrite:
            journal.unlink(missing_ok=True)
        trials = Trials(journal, space, method, space.fixed.get("seed", 0))
        fixed = {name: value for name, value in space.fixed.items() if name not in BOOKKEEPING}
        definition = dataclasses.asdict(space) | {"method": method, "sweep_id": options.sweep_id, "fixed": fixed}
        trials.check_same(
            {name: value for name, value in definition.items() if name not in ("about", "run_cap")}, study.out
        )
        agents = wandb_sweeps.Agents(options.sweep_id, space) if options.sweep_id else None
        runner = _Search(options, study, space, trials, trials.limit(run_cap), agents)
        runner.run()
        summary = {"format": FORMAT, "kind": "search", "about": space.about, "method": method, "metric": space.metric}
        summary |= {"options": chosen, **runner.results()}
        write_json(study.out / "summary.json", summary)
    study.say(f"\n{console.table(*importance.trials_table(summary, most=10))}\n\n{importance.finding(summary)}")
    study.say(f"Wrote {study.out / 'summary.json'}. For the plots: phantom report {study.out}")
    return plain(summary)


def _settled(given: Mapping[str, Any]) -> tuple[SearchOptions, Space]:
    """The search's options and its space: from the folder, where they are not `given`."""
    if given.get("space") and (given.get("kind") or given.get("profile")):
        raise InputError("--space and --kind both choose the search space, so only one may be given. Drop one.")
    out, is_new = given.get("out", SearchOptions.out), given.get("overwrite") or given.get("create_sweep")
    record = {} if is_new else stored_study(given, out, "summary.json", "search")
    definition = None if is_new else stored_definition(Path(out, "study.journal"))
    stored = record.get("options", {}) if definition else {}
    # A stored path is never read, since that file could name code. A shipped space may have been retuned.
    is_other = any(
        name in given and given[name] != (stored.get(name) or default)
        for name, default in (("kind", "train"), ("profile", None))
    )
    if definition and "space" not in given and not is_other and not (stored.get("space") and "kind" in given):
        space = Space.from_definition(definition, given, record.get("about", ""), f"The search in {out}")
        space = dataclasses.replace(space, run_cap=stored.get("cap_of_space") or len(record.get("trials", ())) or None)
    else:
        path = given.get("space") or shipped_space(given.get("kind", "train"), given.get("profile"))
        space = read_space(path, given)
        # The journal has the flags of a search that never got as far as its summary.
        flags = {name: value for name, value in (definition or {}).get("fixed", {}).items() if name not in space.fixed}
        stored = {name: value for name, value in (flags | stored).items() if name not in ("kind", "profile", "space")}
    options = SearchOptions.of(with_stored_options(given, stored, SEARCH_OPTIONS, out), _PASSED)
    return options, _with_flags(space, options.shared)


def _with_flags(space: Space, shared: Mapping[str, Any]) -> Space:
    if taken := [name for name in space.parameters if name in shared]:
        console.warn(f"The flags fix {', '.join(taken)}, so the search does not vary that.")
    space = space.with_options(shared)
    tiers = {space.tier_of(params) for params in _first_trials(space)}
    for name in shared:
        if not any(applies_to(tier, name, space.learners) for tier in space.learners) and name not in world_of(shared):
            raise InputError(
                f"{flag(name)} is {shared[name]}, but no trial ({', '.join(tiers)}) would use it. Leave it out."
            )
    return space


def _first_trials(space: Space) -> list[dict[str, Any]]:
    """One trial for each learner or baseline in the space."""
    first = {name: parameter.grid()[0] for name, parameter in space.parameters.items()}
    tiers = [{name: value} for name in ("tier", "algo") if name in first for value in space.parameters[name].values]
    return [first | tier for tier in tiers] or [first]


def _check_first_trials(space: Space, is_elsewhere: bool) -> None:
    inputs = Inputs()
    for params in _first_trials(space):
        if is_learner(space.tier_of(params)):
            _, inputs = preflight(space.options(params), inputs=inputs, is_elsewhere=is_elsewhere)


@dataclasses.dataclass
class _Search:
    options: SearchOptions
    study: Study
    space: Space
    trials: Trials
    limit: int
    agents: wandb_sweeps.Agents | None
    _open: dict[str, Any] = dataclasses.field(default_factory=dict)

    def run(self) -> None:
        done = len(self.trials) - self.trials.open_count
        self.study.say(f"{console.counted(self.limit, 'trial')} in {self.study.out}, of which {done} are done")
        if done < max(self.limit, len(self.trials)):
            self.study.drive(self._next_run, self._end, self.limit, done, self._stopped_by_wandb, self._is_hopeless)

    def _stopped_by_wandb(self) -> list[str]:
        stopped = self.agents.beat() if self.agents else ()
        return [tag for tag, trial in self._open.items() if stopped and trial.user_attrs.get("wandb_run") in stopped]

    def _next_run(self) -> Launch | None:
        while (found := self._next_trial()) is not None:
            trial, params = found
            tag, run_id = _tag(trial.number), trial.user_attrs.get("wandb_run")
            if not is_learner(tier := self.space.tier_of(params)):
                value = float(self._figures(trial.number, params, "validation")[self.space.metric].mean())
                self.trials.end(trial, "finished", value)
                self.study.say(f"{tag}  {policy_of_tier(tier)}  validation {value:.3f}")
                if self.agents and run_id:
                    self.agents.report(run_id, params, value)
                    self.agents.release(run_id)
                continue
            reporting, environment = self.agents.run_settings(run_id) if self.agents and run_id else ({}, {})
            self._open[tag] = trial
            return Launch(
                tag, self.study.continued([self.space.options(params) | reporting | {"tag": tag}])[0], environment
            )
        return None

    def _next_trial(self) -> tuple[Any, dict[str, Any]] | None:
        if trial := self.trials.reopen():
            return trial, self.trials.fill(trial, trial.user_attrs.get("proposed"))
        proposal = self.agents.propose() if self.agents and len(self.trials) < self.limit else None
        if len(self.trials) >= self.limit or (self.agents and not proposal):
            return None
        # Whatever is under a new trial's tag is from a search that was overwritten.
        with self.study.files(_tag(len(self.trials))).locked() as files:
            if files.exists() and not self.options.overwrite:
                raise InputError(f"{files.log} is not of this search, and would be lost. Choose another --out.")
            files.clear()
        trial = self.trials.begin()
        if proposal:
            trial.set_user_attr("proposed", proposal[1])
            trial.set_user_attr("wandb_run", proposal[0])
        return trial, self.trials.fill(trial, proposal and proposal[1])

    def _is_hopeless(self, tag: str, run: RunLog) -> bool:
        rows, total = run["log"], run["config"]["steps"]
        curve = {10 * round(10 * row["step"] / total): row[f"validation_{self.space.metric}"] for row in rows}
        return self.trials.is_hopeless(self._open[tag], curve) and not self.agents

    def _end(self, outcome: Outcome) -> None:
        trial, value = self._open[outcome.tag], None
        if outcome.status == "finished" and outcome.run:
            self._is_hopeless(outcome.tag, outcome.run)  # Its whole curve is what later trials are held against.
            value = outcome.run["log"][-1][f"validation_{self.space.metric}"]
            if len(self.space.conditions(trial.params)) > 1:
                value = float(self._figures(trial.number, trial.params, "validation")[self.space.metric].mean())
        self.trials.end(trial, outcome.status, value, outcome.error)
        if self.agents:
            self.agents.release(trial.user_attrs.get("wandb_run"))

    def _figures(self, run: int | str, params: Mapping[str, Any], split: str) -> dict[str, Any]:
        """Each market's score and revenue per episode, averaged over the space's conditions, and their caveats."""
        from phantom_market.market.populations.solved import scored_in_all

        policy: Any = self.study.files(run if isinstance(run, str) else _tag(run)).policy
        tier, fixed = self.space.tier_of(params), self.space.fixed
        if is_learner(tier):
            world, episodes = code_in(self.space.options(params)), None
        else:
            world = self.study.kept_world | world_of(fixed)
            policy, episodes = policy_of_tier(tier), fixed.get("eval_episodes", 1 if fixed.get("smoke") else 4)
        results = [score_markets(policy, split, episodes, **world | pins) for pins in self.space.conditions(params)]
        in_all = scored_in_all(result["indices"] for result in results)

        def mean(name: str) -> NDArray:
            return np.mean([resampled_units(one[name][np.isin(one["indices"], in_all)]) for one in results], axis=0)

        return {
            "score": mean("score"),
            "revenue": mean("revenue") * fixed.get("episode_length", WORLD_OPTIONS["episode_length"].default),
            "ended_early": mean("ended_early").mean(),
            "left_out": [market for result in results for market in result["left_out"]],
        }

    def results(self) -> dict[str, Any]:
        records = [{"tag": _tag(record["number"]), **record} for record in self.trials.records()]
        finished = [record for record in records if record["status"] == "finished"]
        failed = [
            {"tag": record["tag"], "error": record.get("error")} for record in records if record["status"] == "failed"
        ]
        results: dict[str, Any] = {
            "trials": records,
            "importance": importance.importances(finished),
            "best": None,
            "failed": failed,
        }
        if finished:
            best = max(finished, key=lambda record: record["value"])
            heldout = self._figures(best["number"], best["params"], "heldout")
            results["best"] = best | {
                "heldout": summarise(heldout["score"]),
                "heldout_revenue": heldout["revenue"].mean(),
                **{name: heldout[name] for name in ("ended_early", "left_out")},
            }
            if self.options.compare_best:
                results["compare_best"] = self._compare(best["params"], failed)
        return results

    def _compare(self, params: Mapping[str, Any], failed: list[dict[str, Any]]) -> dict[str, Any] | None:
        if not is_learner(tier := self.space.tier_of(params)):
            console.warn(f"The winner is {policy_of_tier(tier)}, which is not trained, so there is nothing to compare.")
            return None
        winner, seeds = self.space.options(params), list(self.options.compare_seeds)
        radii = {"robust": winner.get("robust_radius") or ROBUST_RADIUS, "plain": 0.0}
        stem = f"best_{next(r['number'] for r in self.trials.records() if r['params'] == params):04d}"
        runs = [
            winner | {"robust_radius": radius, "seed": seed, "tag": f"{stem}_{arm}_s{seed}"}
            for seed in seeds
            for arm, radius in radii.items()
        ]
        outcomes = self.study.run_all(self.study.continued(runs))
        failed += failures(outcomes)
        seeds = [seed for seed in seeds if all(outcomes[f"{stem}_{arm}_s{seed}"].status == "finished" for arm in radii)]
        if not seeds:
            return None
        scores = {
            arm: [self._figures(f"{stem}_{arm}_s{seed}", params, "heldout")["score"] for seed in seeds] for arm in radii
        }
        return {
            "robust_radius": radii["robust"],
            "seeds": seeds,
            **{arm: summarise(values) for arm, values in scores.items()},
            "difference": paired_difference(scores["robust"], scores["plain"]),
        }


def _tag(number: int) -> str:
    return f"trial_{number:04d}"
