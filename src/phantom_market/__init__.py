"""Dynamic pricing that holds up among AI shopping agents: a Brax market, learners and evidence.

Names load on first use, so that reading stored runs imports neither JAX nor Brax.
"""

from __future__ import annotations

import importlib
from typing import Any

from phantom_market import _gym_id, _moved  # noqa: F401  (They register our id, and released module names.)

__version__ = "0.2.0"

_NAMES = {
    "core.errors": ("InputError", "Interrupted", "RunFailed"),
    "core.rules": ("Choice", "Number"),
    "market.params": ("Market", "make_market"),
    "market.parts.base": ("Crowd", "Curve", "Entries", "Field", "Orders", "Part", "Sales", "Willing"),
    "shop.behaviour": ("Behaviour",),
    "shop.knowledge": ("Catalogue", "News", "Traffic"),
    "shop.settings": ("Settings",),
    "shop.actions": ("action_towards",),
    "populations.classic": ("Ranges",),
    "populations.sampling": ("sample_markets",),
    "files.populations": ("load_markets", "save_markets"),
    "files.runs": ("load_run",),
    "files.datasets": ("Dataset", "load_dataset"),
    "options.option": ("Option",),
    "envs.market_env": ("MarketEnv",),
    "envs.gym": ("MarketGymEnv", "MarketVectorEnv"),
    "envs.randomizer": ("make_randomizer",),
    "policies.base": ("Policy", "View"),
    "policies.baselines": ("baseline",),
    "learners.base": ("Learner",),
    "learners.context": ("Carry", "TrainingContext"),
    "learners.networks": ("action_network",),
    "learners.spec": ("PolicySpec",),
    "learners.trained": ("load_policy",),
    "learners.fmq.agent": ("FMQ",),
    "evaluation.evaluating": ("evaluate",),
    "evaluation.collecting": ("collect",),
    "training.api": ("train",),
    "studies.sweeps": ("sweep",),
    "studies.benchmarking": ("benchmark",),
    "studies.searching": ("search",),
    "cluster.submission": ("submit",),
    "cluster.jobs": ("Jobs",),
    "fitting.sales": ("fit_sales",),
    "clicks.kernels": ("fit_behaviour",),
    "clicks.auditing": ("audit",),
    "clicks.simulation": ("simulate",),
    "pricing.pricer": ("Pricer",),
    "advice.recommending": ("recommend",),
    "advice.reviewing": ("review",),
    "advice.backtesting": ("backtest",),
    "results.page": ("report",),
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}
# The Gymnasium adapters need an extra, so `import *` leaves them out.
__all__ = sorted(name for name, module in _MODULES.items() if module != "envs.gym")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*_MODULES, "__version__"]
