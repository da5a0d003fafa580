"""Loads a user's own objects, which are passed in Python or named as `module:name`.

`load` is the only function that imports a user's module, and it receives only what the user has typed or passed. The
same text in a stored file stays a plain `str`, so reading a file never imports code.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import re
import shlex
import sys
import traceback
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast

from phantom_market.common.errors import InputError, suggest
from phantom_market.common.writes import plain

# The options that name code, and that a stored run therefore cannot supply by itself.
CODE_OPTIONS = ("parts", "population", "network", "algo", "rivals")
# These have a colon too, but are policies in the package.
_EARLIER_POLICIES = "pretrained:dynamic", "pretrained:wide"

# In a worker: the objects that were sent to it by value, because no module has them.
shipped_objects: dict[str, Any] = {}


class Named(str):
    """The text `module:name`, which is what files keep, with the object that it stands for."""

    target: Any

    def __new__(cls, name: str, target: Any = None) -> Named:
        named = super().__new__(cls, name)
        named.target = target
        return named


def is_reference(value: Any) -> bool:
    """Whether `value` is `module:name` rather than one of our own words."""
    return isinstance(value, str) and ":" in value


def is_importable(name: str) -> bool:
    """False for what a script, a notebook or a function made."""
    return bool(re.fullmatch(r"\w[\w.]*:[\w.]+", name)) and not name.startswith("__main__:")


def load(label: str, raw: Any, expected: str) -> Named:
    """The object `raw`, or the one that it names. `expected` says what `label` takes, for a message."""
    if isinstance(raw, Named):
        return raw
    if not isinstance(raw, str):
        return Named(_name_of(raw), raw)
    if raw in shipped_objects:
        return Named(raw, shipped_objects[raw])
    module_name, _, path = raw.partition(":")
    if module_name.endswith(".py") or not re.fullmatch(r"\w[\w.]*:[\w.]+", raw):
        raise InputError(
            f"{label} is {raw!r}, but it must be module:name, naming {expected}. For Rival in examples/rival.py, "
            "write examples.rival:Rival."
        )
    if not {"", os.getcwd()} & set(sys.path):  # As `python -m` would have it.
        sys.path.insert(0, os.getcwd())
    importlib.invalidate_caches()
    try:
        with contextlib.redirect_stdout(sys.stderr):  # A module that prints must not spoil --json.
            module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        is_absent = isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}.")
        fix = "Run from the folder that holds it, or add that folder to PYTHONPATH." if is_absent else "Fix the module."
        raise InputError(
            f"{label} is {raw}, which should be {expected}, but {module_name} cannot be imported: "
            f"{reason_of(error)}. {fix}"
        ) from error
    try:
        return Named(raw, functools.reduce(getattr, path.split("."), module))
    except AttributeError:
        own = [name for name, value in vars(module).items() if callable(value) and name[0] != "_"]
        hint = suggest(path, own) if own else "Define it there."
        raise InputError(
            f"{label} is {raw}, which should be {expected}, but {module_name} has no {path}. {hint}"
        ) from None


def _name_of(target: Any) -> str:
    """An object with values of its own is not what its class alone would make, so its name has their digest."""
    if isinstance(target, functools.partial):
        source, values = target.func, [target.args, target.keywords]
    elif hasattr(target, "__qualname__"):
        source, values = target, None
    else:
        source, values = type(target), getattr(target, "__dict__", None)
    text = re.sub(r" at 0x\w+", "", repr(plain(values)))
    digest = f"#{zlib.crc32(text.encode()):08x}" if values else ""
    return f"{source.__module__}:{getattr(source, '__qualname__', type(source).__name__)}{digest}"


def instance_of(kind: type, label: str, raw: Any, expected: str) -> Named:
    """`load`, for what must be a subclass of `kind` or an instance of one. The target is an instance."""
    named = load(label, raw, expected)
    if isinstance(named.target, kind):
        return named
    if not (isinstance(named.target, type) and issubclass(named.target, kind)):
        raise wrong_kind(label, named, expected)
    with blaming(f"Making {named}", "It must need no arguments."):
        return Named(named, sole_instance(cast(Any, named.target)))


@functools.cache
def sole_instance(kind: Callable[[], Any]) -> Any:
    """The same object each time, so that `jit` finds the code that it has compiled for it."""
    return kind()


def wrong_kind(label: str, named: Named, expected: str) -> InputError:
    target = named.target
    found = f"the class {target.__name__}" if isinstance(target, type) else f"of type {type(target).__name__}"
    return InputError(f"{label} is {named}, which is {found}, but it must be {expected}. See docs/extending.md.")


@contextlib.contextmanager
def blaming(what: str, expected: str) -> Iterator[None]:
    """Turns an error in a user's code into a message that names `what` ran, and says what is `expected` of it."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{what} raised {reason_of(error)}. {expected}") from error


def reason_of(error: BaseException) -> str:
    """The error in one line, with the innermost place in the user's own files."""
    reason = f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0][:300].rstrip('.')}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users_file(frame.filename)]
    return reason + (f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else "")


def is_users_file(path: str) -> bool:
    """Whether `path` is a file of neither Python, an installed library nor this package."""
    file = Path(path).resolve()
    others = Path(os.__file__).resolve().parent, Path(__file__).resolve().parents[1]
    is_installed = {"site-packages", "dist-packages"} & set(file.parts)
    return file.is_file() and not is_installed and not any(map(file.is_relative_to, others))


def references_in(value: Any) -> list[Any]:
    """The names of code in an option's value, however it is listed. A baseline or a stored policy is none."""
    if isinstance(value, list | tuple):
        return [found for item in value for found in references_in(item)]
    items = [value] if type(value) is not str else [item.strip() for item in value.split(",")]
    return [
        item
        for item in items
        if is_reference(item)
        and not (item.lower().startswith("baseline:") or item in _EARLIER_POLICIES or item.endswith((".pkl", ".json")))
    ]


def named_in(value: Any) -> list[Named]:
    """Every user's object in some options, however deep."""
    if isinstance(value, Mapping | list | tuple):
        return [named for item in (value.values() if isinstance(value, Mapping) else value) for named in named_in(item)]
    return [value] if isinstance(value, Named) else []


def object_name(reference: str) -> str:
    """What identifies code when its module may have moved, as from a notebook into a file."""
    return reference.rpartition(":")[2]


def require_named_again(
    stored: Mapping[str, Any], given: Mapping[str, Any], source: Any, names: Iterable[str] = CODE_OPTIONS
) -> None:
    """Refuses `stored` options that name code, unless the user has `given` those options too."""
    missing = {
        name: ",".join(found)
        for name in names
        if given.get(name) is None
        and (found := [item for item in references_in(stored.get(name)) if not isinstance(item, Named)])
    }
    if not missing:
        return
    # A list is given again whole, with those of its items that are no code.
    whole = {
        name: ",".join(map(str, stored[name])) if isinstance(stored[name], list | tuple) else value
        for name, value in missing.items()
    }
    flags = shlex.join(word for name, value in whole.items() for word in (f"--{name}", value))
    keywords = ", ".join(f"{name}={value!r}" for name, value in whole.items())
    fix = f"If you trust that code, name it again: add {flags} (in Python, {keywords})."
    if not all(is_importable(item) for value in missing.values() for item in value.split(",")):
        fix = (
            "That code has no importable name, so pass the same objects in Python, or move them into a module "
            f"and give {' '.join(f'--{name} module:name' for name in missing)}."
        )
    raise InputError(
        f"{source} was made with {', '.join(missing.values())}, and a stored file never imports code. {fix}"
    )
