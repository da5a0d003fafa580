"""Keeps the modules of earlier releases importable under their old names.

An old name gives the contents of the modules that have replaced it. Only modules that were part of a release are listed
here, and modules added after 0.1.0 are internal unless docs/python.md names them.
"""

from __future__ import annotations

import importlib.abc
import importlib.machinery
import sys
from types import ModuleType
from typing import Any

# Each old module, and those that have its contents now.
_HOMES = {
    "baselines": "policies.baselines",
    "baselines.posterior": "policies.baselines.posterior",
    "baselines.rules": "policies.baselines.rules",
    "cluster.connection": "execution.ray_connection",
    "cluster.pool": "execution.ray_pool",
    "cluster.remote": "execution.ray_actor",
    "console": "core.console",
    "errors": "core.errors",
    "exits": "core.exits",
    "experiments": "studies",
    "experiments.benchmarking": "studies.benchmarking",
    "experiments.collecting": "evaluation.collecting",
    "experiments.evaluation": "evaluation.evaluating evaluation.text",
    "experiments.logged_episodes": "evaluation.logged_episodes",
    "experiments.pools": "execution.executors execution.pool execution.local_pool",
    "experiments.searching": "studies.searching",
    "experiments.space": "studies.space",
    "experiments.study": "studies.study",
    "experiments.subjects": "evaluation.subjects evaluation.chosen_markets",
    "experiments.sweeps": "studies.sweeps",
    "experiments.trials": "studies.trials",
    "experiments.wandb_sweeps": "studies.wandb_sweeps",
    "experiments.worker": "execution.worker",
    "files.io": "files.reading files.upgrade core.writes",
    "fitting.auditing": "clicks.auditing clicks.kernels",
    "fitting.event_columns": "clicks.columns",
    "fitting.event_log": "clicks.log",
    "fitting.event_options": "clicks.options",
    "fitting.kernels": "clicks.kernels",
    "fitting.mixture": "clicks.mixture",
    "fitting.money": "sales.money",
    "fitting.names": "sales.names",
    "fitting.order_lines": "sales.order_lines sales.zeros",
    "fitting.periods": "sales.periods",
    "fitting.sales_columns": "sales.columns sales.identities",
    "fitting.sales_options": "sales.options",
    "fitting.sales_table": "sales.reading sales.table sales.columns sales.names",
    "fitting.screening": "sales.screening sales.stock_outs",
    "fitting.simulation": "clicks.simulation",
    "fitting.tally": "sales.tally",
    "fitting.unsold": "sales.unsold",
    "gym": "envs.gym",
    "learners.action_values": "learners.q_learning.action_values learners.replay",
    "learners.actor": "learners.ppo.actor",
    "learners.brax_hooks": "learners.ppo.brax_hooks",
    "learners.dqn": "learners.q_learning.dqn",
    "learners.job": "learners.context",
    "learners.masked": "learners.ppo.masked",
    "learners.qtable": "learners.q_learning.qtable",
    "learners.rounds": "learners.context",
    "market.actions": "shop.actions",
    "market.behaviour": "shop.behaviour",
    "market.economics": "market.books market.parts.base shop.knowledge market.parts.normal market.demand",
    "market.layout": "shop.layout learners.q_learning",
    "market.observation": "shop.observation shop.knowledge",
    "market.outcomes": "shop.outcomes",
    "market.sessions": "shop.sessions",
    "market.settings": "shop.settings",
    "market_sets": "populations.solved",
    "options.defaults": "learners",
    "options.resolve": "learners.resolve options.world files.behaviours learners",
    "options.sizes": "learners.base learners.footprint core.memory",
    "options.spec": "options.option files.reading options.config_files options.config",
    "policy": "policies.base",
    "population_env": "envs.batched",
    "rollouts": "evaluation.rollouts",
    "shim": "envs.shim",
    "signals": "core.signals",
    "splits": "evaluation.splits",
    "training.judge": "training.scores",
    "training.session": "training.supervisor training.meter files.records training.recorder",
    "values": "core.rules",
}
# Today's names, and what they were.
_RENAMED = {
    "TrainingContext": "Job",
    "PolicySpec": "Spec",
    "EpisodeState": "Moment",
    "Supervisor": "Session",
    "run_scores": "judge",
    "scoring_conditions": "judging",
    "POLICY_SETTINGS": "ACTION_SETTINGS",
}

# Modules that remain, and the names that have left them.
_LEFT = {
    "populations": {
        "populations.classic": "Ranges RANGE_RULES check_pins",
        "populations.streams": "SPLITS TEST_MARKETS",
        "populations.modes": "mode_rule named_fields",
        "market.columns": "Columns stack_fields",
    },
    "core.compiling": {"core.programs": "run_long run_once"},
    "fitting.demand": {
        "fitting.curves": "LEAST_WILLING WILLINGNESS z_and_slope derivatives",
        "fitting.shared": "MOST_SUBSTITUTION",
    },
    "market.fields": {"populations.modes": "NAMED_MARKETS", "market.declarations": "oracle_caveat"},
    "options.config": {"learners": "TRAIN_OPTIONS ACTING_OPTIONS", "options.world": "SETTING_OPTIONS"},
    "learners.ppo": {"learners.ppo.trainer": "train brax_arguments make_networks FallingRate"},
    "learners.trained": {"learners.trained": "Spec"},
}


def keep_former_names(module: str) -> None:
    homes = {name: home for home, names in _LEFT[module.partition(".")[2]].items() for name in names.split()}

    def former(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return _now(f"{homes[name]}:{next((new for new, old in _RENAMED.items() if old == name), name)}")

    vars(sys.modules[module])["__getattr__"] = former


def _now(path: str) -> Any:
    module, _, attribute = path.partition(":")
    found = importlib.import_module(f"phantom_market.{module}")
    return getattr(found, attribute) if attribute else found


def _version_1() -> dict[str, Any]:
    """What stood as functions while there was one version of the observation."""
    layout = _now("shop.layout:LAYOUTS")[1]
    return {
        "OBSERVATION_VERSION": 1,
        "observation_size": layout.size,
        "products_in": layout.products_in,
        "split_observation": layout.split,
        "feature": layout.feature,
        "room_to_bounds": layout.room_to_bounds,
    }


def _default_tables() -> dict[str, Any]:
    """What stood as tables before each learner described itself."""
    learners = _now("learners:LEARNERS")
    return {
        "ALGORITHMS": tuple(learners),
        "CPU": {algo: learner.defaults_for() for algo, learner in learners.items()},
        "ACCELERATOR": {algo: dict(learner.on_accelerator) for algo, learner in learners.items()},
        "ACTIONS": {algo: learner.actions for algo, learner in learners.items()},
        "LEARNER_OPTIONS": {name for learner in learners.values() for name in learner.defaults_for()},
        "learner_defaults": lambda algo, platform, network, smoke: learners[algo].defaults_for(
            platform, network, smoke
        ),
    }


def _sizes() -> dict[str, Any]:
    learner_of = _now("learners:learner_of")
    return {
        "plan_steps": lambda config, start=0: learner_of(config.algo).plan(config, start),
        "round_steps": lambda config: learner_of(config.algo).round_steps(config),
        "market_steps": lambda config, steps: learner_of(config.algo).market_steps(config, steps),
        "memory_needs": lambda config: _now("learners.footprint:memory_needs")(config, learner_of(config.algo)),
    }


def _unsold() -> dict[str, Any]:
    def unsold_prices(series: Any, period: Any, price: Any, sales: Any, is_stated: Any) -> Any:
        return _now("sales.unsold:guess")(series, period, price, sales, is_stated, price[None][:0]).price

    return {"unsold_prices": unsold_prices}


_REBUILT = {
    "fitting.unsold": _unsold,
    "market.layout": _version_1,
    "market.observation": _version_1,
    "options.defaults": _default_tables,
    "options.sizes": _sizes,
}


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        package, _, old = name.partition(".")
        if package != "phantom_market" or old not in _HOMES:
            return None
        return importlib.machinery.ModuleSpec(
            name, self, is_package=any(other.startswith(f"{old}.") for other in _HOMES)
        )

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.partition(".")[2]
        homes = [_now(home) for home in _HOMES[old].split()]
        for home in reversed(homes):
            # Less its modules, or `baselines.rules` would be taken for loaded under its old name.
            vars(module).update(
                {
                    name: value
                    for name, value in vars(home).items()
                    if name[0] != "_" and not isinstance(value, ModuleType)
                }
            )
        vars(module).update({_RENAMED[name]: value for name, value in vars(module).items() if name in _RENAMED})
        vars(module).update(_REBUILT[old]() if old in _REBUILT else {})


sys.meta_path.append(_Finder())
