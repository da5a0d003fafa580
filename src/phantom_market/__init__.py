"""Dynamic pricing that holds up among AI shopping agents: a Brax market, learners and evidence.

Names load on first use, so that reading stored runs imports neither JAX nor Brax.
"""

from __future__ import annotations

import importlib
from typing import Any

__version__ = "0.1.0"

_NAMES = {
    "errors": ("InputError", "Interrupted", "RunFailed"),
    "market.params": ("Market", "make_market"),
    "market.behaviour": ("Behaviour",),
    "populations": ("Ranges",),
    "env": ("MarketEnv",),
    "gym": ("MarketGymEnv", "MarketVectorEnv"),
    "randomize": ("make_randomizer", "sample_markets"),
    "policy": ("Policy",),
    "baselines": ("baseline",),
    "learners.trained": ("load_policy",),
    "training.api": ("train",),
    "files.runs": ("load_run",),
    "files.datasets": ("Dataset", "load_dataset"),
    "learners.fmq.agent": ("FMQ",),
    "experiments.evaluation": ("evaluate",),
    "experiments.sweeps": ("sweep",),
    "experiments.benchmarking": ("benchmark",),
    "experiments.searching": ("search",),
    "experiments.collecting": ("collect",),
    "cluster.submission": ("submit",),
    "cluster.jobs": ("Jobs",),
    "fitting.sales": ("fit_sales",),
    "fitting.kernels": ("fit_behaviour",),
    "fitting.auditing": ("audit",),
    "fitting.simulation": ("simulate",),
    "results.page": ("report",),
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}
# The Gymnasium adapters need an extra, so `import *` leaves them out.
__all__ = sorted(name for name, module in _MODULES.items() if module != "gym")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*_MODULES, "__version__"]
