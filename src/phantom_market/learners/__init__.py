"""The learners. Each module offers `train(job)` and `act(spec, params, obs, key)`."""

from __future__ import annotations

import importlib
from types import ModuleType

# The module that trains, and the one that acts, which needs no Brax and so loads quickly.
_MODULES = {
    "ppo": ("ppo", "actor"),
    "a2c": ("ppo", "actor"),
    "dqn": ("dqn", "action_values"),
    "qtable": ("qtable", "action_values"),
    "fmq": ("fmq.loop", "fmq.model"),
}


def training(algo: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{_MODULES[algo][0]}")


def acting(algo: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{_MODULES[algo][1]}")
