"""The environment variables that go with a job. Their values are never shown."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from phantom_market.errors import InputError
from phantom_market.files.io import StrPath, read_text

_FORWARDED = ("WANDB_", "JAX_", "XLA_")
# They name a process or a run of this machine, which a node must not take for its own.
_LOCAL = ("WANDB_SERVICE", "WANDB_RUN_ID", "WANDB_SWEEP_ID")
_LINE = re.compile(
    r"""(?:export\s+)?(?P<name>[A-Za-z_][A-Za-z0-9_]*)\s*=
        (?:\s*"(?P<double>(?:[^"\\]|\\.)*)"|\s*'(?P<single>[^']*)'|(?!\s*["'])(?P<bare>.*?))
        (?:\s+\#.*)?\s*""",
    re.VERBOSE,
)
# Shorter values, such as 1 or cpu, are no secrets, and hiding them would garble a log.
_SHORTEST_SECRET = 6


def forwarded_settings() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_FORWARDED) and name not in _LOCAL and value
    }


def read_env_file(path: StrPath) -> dict[str, str]:
    """The non-empty values of a `.env` file. Nothing in one is expanded or run."""
    values = {}
    for number, line in enumerate(read_text(path, "env file").splitlines(), start=1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        if not (found := _LINE.fullmatch(line.strip())):
            raise InputError(
                f"{path}, line {number} is not NAME=value (it is not shown, as it may hold a secret). Give it a name "
                "of letters, digits and _, close its quotes, or start it with #."
            )
        escaped = found["double"] and re.sub(r'\\(["\\n])', lambda m: m[1].replace("n", "\n"), found["double"])
        values[found["name"]] = escaped or found["single"] or (found["bare"] or "").strip()
    return {name: value for name, value in values.items() if value}


def hide(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return text
