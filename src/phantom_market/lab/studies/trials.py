"""Chooses, prunes and records a search's trials, in an Optuna study that is stored on disk."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phantom_market.common.errors import InputError, require
from phantom_market.common.upgrade import upgrade
from phantom_market.common.writes import plain
from phantom_market.lab.studies.space import Parameter, Space

# A run is hopeless if, past this share of its steps, it is in the worst quarter of the finished ones.
_PRUNE_AFTER_PERCENT, _KEPT_PERCENTILE, _FINISHED_BEFORE_PRUNING = 30, 75.0, 4
_USUAL_CAP = 20
# A Bayesian search draws this many trials at random, before it models their results.
_RANDOM_AT_FIRST = 6


class Trials:
    """Trials that were open when the last search was killed come back first, with the same parameters."""

    def __init__(self, path: Path, space: Space, method: str, seed: int) -> None:
        self._optuna = optuna = require("optuna", "search")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space, self._method, self._seed = space, method, seed
        self._grid = space.grid(seed) if method == "grid" else []
        journal = optuna.storages.journal
        # A journal needs no database. The study's folder is locked already, so it needs no lock of its own.
        storage = journal.JournalStorage(journal.JournalFileBackend(str(_without_torn_end(path)), lock_obj=_NoLock()))
        pruner = optuna.pruners.PercentilePruner(
            _KEPT_PERCENTILE, n_startup_trials=_FINISHED_BEFORE_PRUNING, n_warmup_steps=_PRUNE_AFTER_PERCENT
        )
        self._study = optuna.create_study(
            storage=storage, study_name="search", direction="maximize", pruner=pruner, load_if_exists=True
        )
        self._reopened = [trial for trial in self._study.trials if not trial.state.is_finished()]

    def __len__(self) -> int:
        return len(self._study.get_trials(deepcopy=False))

    @property
    def open_count(self) -> int:
        """Trials from an earlier start that have not come back yet."""
        return len(self._reopened)

    def limit(self, run_cap: int | None) -> int:
        """How many trials the search will have: the cap, unless a grid is smaller."""
        return min(run_cap or len(self._grid), len(self._grid)) if self._grid else run_cap or _USUAL_CAP

    def check_same(self, definition: Mapping[str, Any], out: Path) -> None:
        """Refuses to add trials of another search to this one."""
        now = plain(dict(definition))
        before = upgrade(self._study.user_attrs.get("definition", now), out)
        if name := next((name for name in {**before, **now} if before.get(name) != now.get(name)), None):
            raise InputError(
                f"The search in {out} has {name} {before.get(name)}, but this one has {now.get(name)}, and the two "
                "must not mix. Choose another --out, or add --overwrite."
            )
        self._study.set_user_attr("definition", now)

    def reopen(self) -> Any:
        """An open trial from an earlier start, or None."""
        return self._optuna.Trial(self._study, self._reopened.pop(0)._trial_id) if self._reopened else None

    def begin(self) -> Any:
        return self._study.ask()

    def fill(self, trial: Any, proposed: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The trial's parameters: those that it has, or else `proposed`, the grid's, or the sampler's."""
        samplers, space = self._optuna.samplers, self._space
        # A seed for each trial, so that a search that starts again does not repeat its first draws.
        seed = (self._seed * 100_003 + trial.number) % 2**32
        sampler = (
            samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_AT_FIRST)
            if self._method == "bayes"
            else samplers.RandomSampler(seed)
        )
        params: dict[str, Any] = {}
        with warnings.catch_warnings(action="ignore", category=self._optuna.exceptions.ExperimentalWarning):
            if chosen := proposed or (self._grid and self._grid[trial.number]):
                sampler = samplers.PartialFixedSampler(dict(chosen), sampler)
            self._study.sampler = sampler
            for name in sorted(space.parameters, key=lambda name: name not in ("tier", "algo")):
                if name in ("tier", "algo") or name in space.applicable(params | {name: None}):
                    params[name] = _suggest(trial, name, space.parameters[name])
        return params

    def is_hopeless(self, trial: Any, curve: Mapping[int, float]) -> bool:
        """Returns whether to prune a trial. A grid search prunes none.

        `curve` maps each percentage of the run to the validation result at that point.
        """
        with warnings.catch_warnings(action="ignore"):  # Optuna warns of each point that it has already.
            for percent, value in curve.items():
                trial.report(value, percent)
        return not self._grid and max(curve) < 100 and trial.should_prune()

    def end(self, trial: Any, status: str, value: float | None = None, error: str | None = None) -> None:
        states = self._optuna.trial.TrialState
        if error:
            trial.set_user_attr("error", error)
        self._study.tell(
            trial, value, {"finished": states.COMPLETE, "pruned": states.PRUNED, "failed": states.FAIL}[status]
        )

    def records(self) -> list[dict[str, Any]]:
        statuses = {"COMPLETE": "finished", "PRUNED": "pruned", "FAIL": "failed"}
        return [
            {
                "number": trial.number,
                "status": statuses.get(trial.state.name, "running"),
                "params": trial.params,
                "value": trial.value,
                **trial.user_attrs,
            }
            for trial in self._study.trials
        ]


def stored_definition(path: Path) -> dict[str, Any] | None:
    """What the search whose journal this is varies and fixes, if there is one."""
    if not path.exists():
        return None
    optuna = require("optuna", "search")
    storage = optuna.storages.journal.JournalStorage(
        optuna.storages.journal.JournalFileBackend(str(path), lock_obj=_NoLock())
    )
    found = [study.user_attrs.get("definition") for study in storage.get_all_studies()]
    return upgrade(found[0], path) if found and found[0] else None


def _suggest(trial: Any, name: str, parameter: Parameter) -> Any:
    if parameter.values:
        return trial.suggest_categorical(name, parameter.values)
    suggest = trial.suggest_int if parameter.whole else trial.suggest_float
    return suggest(name, parameter.low, parameter.high, log=parameter.log)


def _without_torn_end(path: Path) -> Path:
    """A kill can cut the journal's last line short, and the next line would then be spoilt too."""
    if path.exists():
        with path.open("rb+") as file:
            file.truncate(file.read().rfind(b"\n") + 1)
    return path


class _NoLock:
    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass
