"""Builds a command's flags from its table of options.

argparse only splits the command line into flags. Each option's own rule checks its value.
"""

from __future__ import annotations

import argparse
import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from phantom_market.cli.config_files import read_config
from phantom_market.cli.help import MOST_USED, description, epilogue
from phantom_market.common.errors import InputError
from phantom_market.common.options import Option, Options, check_options, extended
from phantom_market.common.rules import switch, table, text

# Flags that may be given several times, and what a flag means when it has no value, or no_ before it.
_REPEATABLE = ("vary",)
_BARE, _NEGATED = {"jitter": "1", "deviate": "1"}, {"compile_cache": "off"}
_CONFIG = Option(text, "read options from a TOML file, or from an earlier run's JSON log; flags override them")


@dataclasses.dataclass(frozen=True)
class Command:
    """`run` takes the operand, or with `takes_rest` the words after `--`, and the options that were given.

    usual: for an option whose default depends on others, the case that the help shows and the default in that case.
    """

    options: Options
    run: Any
    operand: tuple[str, str] | None = None
    default_operand: str | None = None
    takes_rest: bool = False
    takes_several: bool = False
    usual: Mapping[str, tuple[str, Any]] = dataclasses.field(default_factory=dict)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See: {self.prog} --help")


def parse(name: str, about: str, command: Command, words: Sequence[str]) -> tuple[list[Any], dict[str, Any]]:
    """The operand, and the options from `--config` with the flags on top."""
    options = extended(command.options, _bringing(words, command.options))
    shown = _shown(name, command, options, words)
    parser = _Parser(
        f"phantom {name}",
        f"%(prog)s {command.operand[0] + ' ' if command.operand else ''}[flags]",
        description(name, about),
        epilogue(name, sum(option.rule is not table and key not in shown for key, option in options.items())),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    if command.operand:
        optional: dict[str, Any] = {"nargs": "?", "default": command.default_operand} if command.default_operand else {}
        parser.add_argument("operand", **optional, metavar=command.operand[0], help=command.operand[1])
    parser.add_argument("--config", metavar="FILE", help=_CONFIG.help)
    groups: dict[str, Any] = {"options": parser}
    for option_name, option in (shown | dict(options)).items():
        if option.rule is not table:
            title = option.group if len(shown) == len(options) else "options"
            if title not in groups:
                groups[title] = parser.add_argument_group(title)
            said = option.help + _default_note(option, command.usual.get(option_name))
            _add(
                groups[title],
                option_name,
                option,
                said.replace("%", "%%") if option_name in shown else argparse.SUPPRESS,
            )

    parsed, unknown = parser.parse_known_args(_normalised(words, options))
    more = [word for word in unknown if not word.startswith("-")] if command.takes_several else []
    if unknown != more:
        if (misspelt := next((word for word in unknown if word.startswith("--")), None)) is not None:
            check_options({misspelt[2:].partition("=")[0]: None}, options)
        raise InputError(f"{unknown[0]!r} belongs to no flag. Write a list with commas and no spaces, or see --help.")
    given = {key: value for key, value in vars(parsed).items() if value is not None}
    operands = [[given.pop("operand"), *more] if more else given.pop("operand")] if command.operand else []
    return operands, read_config(given.pop("config"), given) if "config" in given else given


def _shown(name: str, command: Command, options: Options, words: Sequence[str]) -> dict[str, Option]:
    """The options that the help lists: all of them after `--help all`, and else the most used and the user's own."""
    if name not in MOST_USED or {("--help", "all"), ("-h", "all")} & set(itertools.pairwise(words)):
        return dict(options)
    return {key: options[key] for key in (*MOST_USED[name], *(key for key in options if key not in command.options))}


def _bringing(words: Sequence[str], options: Options) -> dict[str, Any]:
    """The options that bring others, such as `--parts`, which must be known before the rest can be parsed."""
    flags = (word.removeprefix("--").partition("=") for word in _normalised(words, {**options, "config": _CONFIG}))
    given = {name: value for name, equals, value in flags if equals}
    return read_config(given.pop("config"), given) if "config" in given else given


def _default_note(option: Option, usual: tuple[str, Any] | None) -> str:
    case, default = usual if usual and option.default is None else ("", option.default)
    shown = ",".join(map(str, default)) if isinstance(default, tuple) else str(default).lower()
    return "" if shown in ("none", "false", "") else f" (default{case}: {shown})"


def _add(group: Any, name: str, option: Option, said: str) -> None:
    form: dict[str, Any] = {"metavar": "|".join(getattr(option.rule, "words", "X"))}
    if option.rule is switch:
        form = {"nargs": "?", "metavar": "BOOL"}
    action = "append" if name in _REPEATABLE else "store"
    group.add_argument(f"--{name}", action=action, help=said, **form)


def _normalised(words: Sequence[str], options: Options) -> list[str]:
    """Every known flag as `--name=value`, which settles both spellings, switches and negative numbers."""
    result, rest = [], list(words)
    while rest:
        word = rest.pop(0)
        name, equals, value = word.partition("=")
        name = name[2:].replace("-", "_") if word.startswith("--") else ""
        negated = name.removeprefix("no_")
        if name not in options and negated in options and options[negated].rule is switch and not equals:
            name, equals, value = negated, "=", "false"
        elif name not in options and negated in options and negated in _NEGATED and not equals:
            name, equals, value = negated, "=", _NEGATED[negated]
        if name in options and not equals:
            following = rest[0] if rest else "--"
            if options[name].rule is switch:
                value = rest.pop(0) if re.fullmatch(r"(?i)true|false|yes|no|on|off|0|1", following) else "true"
            elif not following.startswith("--"):
                value = rest.pop(0)
            elif name in _BARE:
                value = _BARE[name]
            else:
                raise InputError(f"--{name} has no value, but it needs one: {options[name].help}.")
        result.append(f"--{name}={value}" if name in options else word)
    return result
