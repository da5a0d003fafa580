"""This module registers the environment `Phantom-v0` with Gymnasium, without importing Gymnasium itself.

It works whether Gymnasium is imported before or after this package.
"""

from __future__ import annotations

import importlib.abc
import importlib.machinery
import importlib.util
import sys
from types import ModuleType
from typing import Any


def _register(gymnasium: Any) -> None:
    home = "phantom_market.envs.gym"
    gymnasium.register("Phantom-v0", f"{home}:MarketGymEnv", vector_entry_point=f"{home}:MarketVectorEnv")


class _OnImport(importlib.abc.MetaPathFinder):
    """Registers when Gymnasium is imported later, since `gymnasium.make` does not run this package's import again."""

    _is_looking = False

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name != "gymnasium" or self._is_looking:
            return None
        self._is_looking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_looking = False
        if spec and isinstance(loader := spec.loader, importlib.machinery.SourceFileLoader):
            spec.loader = _Registering(loader.name, loader.path)
        return spec


class _Registering(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _register(module)


if hasattr(sys.modules.get("gymnasium"), "register"):
    _register(sys.modules["gymnasium"])
else:
    sys.meta_path.insert(0, _OnImport())
