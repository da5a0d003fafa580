"""An `Option` describes one option for use as a flag, a config-file key and a Python argument."""

from __future__ import annotations

import dataclasses
import inspect
import shlex
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from phantom_market.common.errors import InputError, suggest
from phantom_market.common.rules import shown, switch


@dataclasses.dataclass(frozen=True)
class Option:
    """One option: `Option(Number(0, 1), "what it does", 0.5)`. Its `rule` checks a value.

    default: None where there is none, or where it depends on the device or the learner.
    brings: from its value to the further options that this makes available, as a part does its fields.
    names_others: the rule also takes the table of options, because the value names some of them.
    gives_way: a user's part may have a field of this name, which then takes its place.
    """

    rule: Callable[..., Any]
    help: str
    default: Any = None
    group: str = "options"
    brings: Callable[[Any], Mapping[str, Option]] | None = None
    names_others: bool = False
    gives_way: bool = False


Options = Mapping[str, Option]
Function = TypeVar("Function", bound=Callable[..., Any])
Typed = TypeVar("Typed")
BOM_OPTION = Option(
    switch, "begin a CSV file with a byte order mark, so that Excel on Windows shows accented letters correctly", False
)


def option(rule: Callable[..., Any], help: str, default: Any = None, group: str = "options", **more: Any) -> Any:
    """A field of a frozen dataclass that is also a flag, as in `seed: int = option(SEED, "what it seeds", 0)`."""
    return dataclasses.field(default=default, metadata={"option": Option(rule, help, default, group, **more)})


def table_of(kind: type[Any]) -> dict[str, Option]:
    """The flags that a dataclass declares: its own first, and then those that it inherits."""
    fields = {field.name: field for field in dataclasses.fields(kind) if "option" in field.metadata}
    order = [name for base in kind.__mro__ for name in inspect.get_annotations(base) if name in fields]
    return {name: fields[name].metadata["option"] for name in order}


def from_flags(kind: type[Typed], given: Mapping[str, Any]) -> Typed:
    """Checks the flags that were `given`, and returns them as one frozen value, with defaults for the rest."""
    return kind(**check_options(given, table_of(kind)))


def flag(name: str) -> str:
    return f"--{name}"


def extended(options: Options, given: Mapping[str, Any]) -> Options:
    """`options`, and those that the `given` ones bring."""
    found = dict(options)
    for name, option in options.items():
        if option.brings and given.get(name) is not None:
            for new, brought in option.brings(option.rule(flag(name), given[name])).items():
                # Learners may share a name, since a run has only one of them.
                is_shared = all(one.group.startswith("learner") for one in (brought, found.get(new, brought)))
                # A part's field takes the place of a built-in field, and its range that of a range.
                is_free = new not in found or (
                    name == "parts" and (found[new].group == brought.group or found[new].gives_way)
                )
                if not (is_free or is_shared or found[new] == brought):
                    raise InputError(f"{flag(name)} brings the option {new}, but {flag(new)} is taken. Rename yours.")
                found[new] = brought
    return found


def check_options(given: Mapping[str, Any], options: Options) -> dict[str, Any]:
    """The given options, each checked alone. `None` counts as not given."""
    checked, options = {}, extended(options, given)
    for key, raw in given.items():
        name = str(key).replace("-", "_")
        if name not in options:
            hint = suggest(flag(name), map(flag, options))
            advice = hint if hint.startswith("Did you mean") else "See --help."
            if "parts" in options:
                advice += " If a part or learner of yours has it, give --parts or --algo too."
            raise InputError(f"{flag(name)} is not an option here. {advice}")
        if raw is not None:
            rule = options[name].rule
            checked[name] = rule(flag(name), raw, options) if options[name].names_others else rule(flag(name), raw)
    return checked


def with_defaults(given: Mapping[str, Any], options: Options) -> dict[str, Any]:
    """Every one of `options`, checked."""
    return {name: option.default for name, option in options.items()} | check_options(given, options)


def split_options(given: Mapping[str, Any], own: Options, passed: Options) -> tuple[dict[str, Any], dict[str, Any]]:
    """A command's `own` options with their defaults, and the given ones that it passes on."""
    checked = check_options(given, {**passed, **own})
    mine = {name: checked.pop(name, option.default) for name, option in own.items()}
    return mine, checked


def documented(options: Options) -> Callable[[Function], Function]:
    """Shows `options` in the signature and the help of a function that takes them as keywords."""

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function)
        *named, rest = signature.parameters.values()
        keywords = [
            inspect.Parameter(name, rest.KEYWORD_ONLY, default=option.default) for name, option in options.items()
        ]
        function.__signature__ = signature.replace(parameters=[*named, *keywords, rest])
        groups: defaultdict[str, list[str]] = defaultdict(list)
        for name, option in options.items():
            words = " | ".join(getattr(option.rule, "words", ()))
            groups[option.group].append(
                f"    {name}: {option.help} ({words})" if words else f"    {name}: {option.help}"
            )
        sections = ["\n".join([f"{group[0].upper()}{group[1:]}:", *lines]) for group, lines in groups.items()]
        function.__doc__ = "\n\n".join([inspect.cleandoc(function.__doc__ or ""), *sections])
        return function

    return decorate


def assignments(name: str, raw: Any) -> dict[str, str]:
    """A table, or the text `a=1,b=2`. Commas that no name follows stay in the value: `a=1,2,b=3`."""
    if isinstance(raw, Mapping):
        return {str(key).replace("-", "_"): value for key, value in raw.items()}
    found: dict[str, str] = {}
    key = None
    for part in ",".join(map(str, raw) if isinstance(raw, list | tuple) else [str(raw)]).split(","):
        if "=" in part:
            key, value = (side.strip() for side in part.split("=", 1))
            key = key.replace("-", "_")
            if key in found:
                raise InputError(f"{name} sets {key} twice, but each name may come once. Join the values.")
            found[key] = value
        elif key is not None:
            found[key] += f",{part}"
        elif part.strip():
            raise InputError(f"{name} is {shown(raw)}, but it must name what it sets. Write it like alpha=0.4.")
    return found


def as_flags(options: Mapping[str, Any]) -> list[str]:
    """The command-line words that give `options`."""

    def word(value: Any) -> str:
        if isinstance(value, Mapping):
            return ",".join(f"{key}={word(item)}" for key, item in value.items())
        if isinstance(value, list | tuple) and any(isinstance(item, list | tuple) for item in value):
            return "".join(f"{word(item)};" for item in value)
        if isinstance(value, list | tuple):
            return ",".join(map(word, value))
        return str(value).lower() if isinstance(value, bool) else str(value)

    words = []
    for name, value in options.items():
        if value is True:
            words.append(flag(name))
        elif value is not None:
            words += [f"{flag(name)}={word(value)}"] if word(value).startswith("-") else [flag(name), word(value)]
    return words


def as_command(command: str, options: Mapping[str, Any]) -> str:
    """A shell command in which every value stays text."""
    return shlex.join(["phantom", *command.split(), *as_flags(options)])
