"""Reads the environment variables to send with a job, and hides their values in any output."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable

from dotenv.parser import parse_stream

from phantom_market.common.errors import InputError
from phantom_market.common.reading import read_text
from phantom_market.common.writes import StrPath

# Shorter values, such as 1 or cpu, are no secrets, and hiding them would garble a log.
_SHORTEST_SECRET = 6


def read_env_file(path: StrPath) -> dict[str, str]:
    """The non-empty values of a `.env` file. Nothing in one is expanded or run."""
    values = {}
    # `dotenv_values` would only warn of a bad line, and the job would run without that variable.
    for binding in parse_stream(io.StringIO(read_text(path, "env file"))):
        text = binding.original.string  # It begins with any empty lines before it.
        number = binding.original.line + text[: -len(text.lstrip())].count("\n")
        is_named = binding.key and re.fullmatch(r"[A-Za-z_]\w*", binding.key, re.ASCII)
        if is_named and binding.value is not None and "\n" not in text.strip():
            # As in "C:\temp". Nobody would see that a hidden value had gained a tab.
            if (re.search(r"[\a\b\f\r\t\v]", binding.value) and "\\" in text) or re.search(r"=\s*'.*\\[\\']", text):
                raise InputError(
                    f"{path}, line {number} has a backslash that its quotes would change. Drop the quotes."
                )
            values[str(binding.key)] = binding.value
        elif binding.key or binding.error:
            raise InputError(
                f"{path}, line {number} is not NAME=value (it is not shown, as it may hold a secret). Give it a name "
                "of letters, digits and _, close its quotes, or start it with #."
            )
    return {name: value for name, value in values.items() if value}


def hide(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return text
