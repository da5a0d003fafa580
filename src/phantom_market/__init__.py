"""Dynamic pricing that holds up among AI shopping agents: a Brax market, learners and evidence.

Names load on first use, so that reading stored runs imports neither JAX nor Brax.
"""

from __future__ import annotations

import importlib
import sys
from typing import Any

__version__ = "0.3.0"

_NAMES = {
    "common.errors": ("InputError", "Interrupted", "RunFailed"),
    "common.rules": ("Choice", "Number"),
    "market.params": ("Market", "make_market"),
    "market.parts.base": ("Crowd", "Curve", "Entries", "Field", "Mix", "Orders", "Part", "Quotes", "Sales", "Willing"),
    "shop.behaviour": ("Behaviour",),
    "shop.knowledge": ("Catalogue", "News", "Traffic"),
    "shop.settings": ("Settings",),
    "shop.actions": ("action_towards",),
    "market.populations.classic": ("Ranges",),
    "market.populations.distribution": ("sample_markets",),
    "market.files.markets": ("load_markets", "save_markets"),
    "results.runs": ("load_run",),
    "lab.datasets": ("Dataset", "load_dataset"),
    "common.options": ("Option",),
    "market.envs.market_env": ("MarketEnv",),
    "market.envs.gym": ("MarketGymEnv", "MarketVectorEnv"),
    "market.envs.marketplace_env": ("MarketplaceEnv",),
    "market.envs.petting_zoo": ("MarketplaceParallelEnv",),
    "market.envs.randomizer": ("make_randomizer",),
    "lab.policies.base": ("Policy", "View"),
    "lab.policies.baselines": ("baseline",),
    "lab.learners.base": ("Learner",),
    "lab.learners.context": ("Carry", "TrainingContext"),
    "lab.learners.networks": ("action_network",),
    "lab.learners.spec": ("PolicySpec",),
    "lab.learners.trained": ("load_policy",),
    "lab.learners.fmq.agent": ("FMQ",),
    "lab.evaluation.evaluating": ("evaluate",),
    "lab.compete.competing": ("compete",),
    "lab.stress.stressing": ("stress",),
    "lab.evaluation.collecting": ("collect",),
    "lab.training.train": ("train",),
    "lab.studies.sweeps": ("sweep",),
    "lab.studies.benchmarking": ("benchmark",),
    "lab.studies.searching": ("search",),
    "lab.cluster.submission": ("submit",),
    "lab.cluster.jobs": ("Jobs",),
    "retail.fit_sales": ("fit_sales",),
    "lab.clicks.kernels": ("fit_behaviour",),
    "lab.clicks.auditing": ("audit",),
    "lab.clicks.simulation": ("simulate",),
    "shop.pricing.pricer": ("Pricer",),
    "retail.recommend": ("recommend",),
    "retail.review": ("review",),
    "retail.backtest": ("backtest",),
    "lab.report": ("report",),
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}
# The adapters for Gymnasium and PettingZoo need an extra, so `import *` leaves them out.
__all__ = sorted(name for name, module in _MODULES.items() if not module.endswith((".gym", ".petting_zoo")))


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*_MODULES, "__version__"]


# `gymnasium.make("phantom_market:Phantom-v0")` imports this package. Nothing else should pay for loading Gymnasium.
if hasattr(sys.modules.get("gymnasium"), "register"):
    importlib.import_module(f"{__name__}.gym")
