"""Runs the command that the command line names, and turns its outcome into an exit status."""

from __future__ import annotations

import gc
import sys
from collections.abc import Sequence

from phantom_market.cli import commands
from phantom_market.cli.help import overview
from phantom_market.cli.parser import parse
from phantom_market.common.console import say
from phantom_market.common.errors import InputError, suggest
from phantom_market.common.exits import end_process, exit_status
from phantom_market.common.signals import watch_signals


def main(words: Sequence[str] | None = None) -> int:
    """Runs `phantom WORDS`. Returns 0 when done, 1 on failure, 2 on bad input, and 128 + a stopping signal."""
    return exit_status(lambda: _dispatch(list(sys.argv[1:] if words is None else words)))


def run_as_program(words: Sequence[str] | None = None) -> None:
    """`main`, for a process that does nothing else."""
    gc.set_threshold(200_000)  # Importing and tracing make millions of objects, and little garbage.
    watch_signals()
    end_process(main(words))


def _dispatch(words: list[str]) -> int | None:
    if words[:1] == ["--version"]:
        from phantom_market import __version__

        say(f"phantom-market {__version__}")
        return 0
    name = next((name for name in commands.COMMANDS if name.split() == words[: len(name.split())]), None)
    if name is None:
        asked = " ".join(word for word in words[:2] if not word.startswith("-"))
        if asked and not {"-h", "--help"} & set(words):
            asked = asked if any(known.startswith(f"{words[0]} ") for known in commands.COMMANDS) else words[0]
            raise InputError(f"{asked!r} is not a command. {suggest(asked, commands.COMMANDS)}")
        say(overview({name: make.__doc__ or "" for name, make in commands.COMMANDS.items()}))
        return 0 if {"-h", "--help"} & set(words) else 2
    make, rest = commands.COMMANDS[name], words[len(name.split()) :]
    command = make()
    if command.takes_rest:
        cut = rest.index("--") if "--" in rest else len(rest)
        return command.run(rest[cut + 1 :], parse(name, make.__doc__ or "", command, rest[:cut])[1])
    operands, options = parse(name, make.__doc__ or "", command, rest)
    return command.run(*operands, options)
