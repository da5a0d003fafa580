"""Makes a user's own code available to another process, on this machine or on a cluster's node."""

from __future__ import annotations

import base64
import functools
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, TypedDict

import cloudpickle

from phantom_market.common.named import (
    Named,
    blaming,
    is_importable,
    is_reference,
    is_users_file,
    named_in,
    shipped_objects,
    sole_instance,
)


class Code(TypedDict):
    """folders: for `sys.path`. objects: by name and pickled, those that no module has, such as a notebook's."""

    folders: list[str]
    objects: dict[str, str]


def code_of(options: Any) -> Code:
    objects = {}
    for named in named_in(options):
        if not _is_in_its_module(named):
            with blaming(
                f"Sending {named} to the runs' processes", "Move it into a module, and give it as module:name."
            ):
                objects[str(named)] = base64.b64encode(cloudpickle.dumps(named.target)).decode()
    return Code(folders=[str(folder) for folder in _folders(options)], objects=objects)


def receive(code: Code) -> None:
    """In the other process, before it checks its options. The pickles are from the process that started it."""
    if new := [folder for folder in code["folders"] if folder not in sys.path[: len(code["folders"])]]:
        sys.path[:0] = new
        sys.path.append(os.getcwd())  # Last, or `load` would put it first.
    shipped_objects.update({name: cloudpickle.loads(base64.b64decode(data)) for name, data in code["objects"].items()})


def forget_learner(options: Mapping[str, Any]) -> None:
    """Has the next run import a user's learner afresh. Parts and networks are pure, but a learner may keep a state."""
    if is_reference(algo := options.get("algo")):
        sole_instance.cache_clear()
        if (module := str(algo).partition(":")[0]) != "__main__" and _root(module):
            del sys.modules[module]


def source_files(options: Any) -> dict[str, Path]:
    """For another machine, by relative path: the named packages, and what has been imported from beside them."""
    folders = _folders(options)
    files = [
        (root, Path(str(module.__file__)).resolve())
        for name, module in list(sys.modules.items())
        if name != "__main__" and (root := _root(name)) in folders
    ]
    for named in named_in(options):
        if root := _root(module := named.partition(":")[0]):
            files += [(root, path) for path in (root / module.partition(".")[0]).rglob("*.py")]
    return {path.relative_to(root).as_posix(): path for root, path in files if path.is_relative_to(root)}


def _is_in_its_module(named: Named) -> bool:
    module, _, path = named.partition(":")
    try:
        found = functools.reduce(getattr, path.split("."), sys.modules[module])
    except (KeyError, AttributeError):
        return False
    # A class stands for an instance only if that holds nothing of its own.
    is_plain = type(named.target) is found and not getattr(named.target, "__dict__", None)
    return is_importable(named) and (found is named.target or is_plain)


def _folders(options: Any) -> list[Path]:
    modules = [named.partition(":")[0] for named in named_in(options) if is_reference(named)]
    # A notebook has no file, and imports from where it runs.
    roots = (_root(module) or (Path.cwd() if module == "__main__" else None) for module in modules)
    return list(dict.fromkeys(filter(None, roots)))


def _root(module: str) -> Path | None:
    """The folder that a module of the user's was imported from."""
    file = vars(sys.modules[module]).get("__file__") if isinstance(sys.modules.get(module), ModuleType) else None
    if not isinstance(file, str) or not file.endswith(".py") or not is_users_file(file):
        return None
    parents, depth = Path(file).resolve().parents, module.count(".") + file.endswith("__init__.py")
    return parents[depth] if depth < len(parents) else None
