"""The limit on how deeply the lists and tables of a JSON or TOML file may be nested."""

from __future__ import annotations

import re
import tomllib
from typing import Any

import numpy as np

from phantom_market.core.errors import InputError

# Real exports nest under ten deep. Parsers recurse, and run out of stack after a few hundred.
MOST_LEVELS = 64
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"\n'))


def _too_deep(where: object) -> InputError:
    return InputError(
        f"{where} has lists or tables nested over {MOST_LEVELS} deep, but the limit is {MOST_LEVELS}. Flatten them, or "
        "leave them out."
    )


def check_json_nesting(source: bytes, where: object, by_line: bool = False) -> None:
    """Checks JSON before it is parsed. With `by_line`, each line is a document, and may be cut short."""
    skeleton = source.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    # Most strings are empty by now, and are removed much faster without a pattern.
    skeleton = re.sub(rb'"[^"\n]*"?', b"", skeleton.replace(b'""', b""))
    for document in set(skeleton.split(b"\n")) if by_line else [skeleton]:
        if len(document) > MOST_LEVELS:
            codes = np.frombuffer(document, np.uint8)
            steps = np.isin(codes, list(b"[{")).astype(np.int8) - np.isin(codes, list(b"]}"))
            if steps.cumsum().max() > MOST_LEVELS:
                raise _too_deep(where)


def parse_toml(text: str, where: object) -> dict[str, Any]:
    """Dotted keys nest tables without any bracket, so TOML is checked once it is parsed."""
    try:
        data = tomllib.loads(text)
    except RecursionError:
        raise _too_deep(where) from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{where} is not valid TOML: {error}. Write each line as name = value.") from error
    level: list[Any] = [data]
    for _ in range(MOST_LEVELS):
        inner = [item for one in level for item in (one.values() if isinstance(one, dict) else one)]
        level = [item for item in inner if isinstance(item, dict | list)]
    if level:
        raise _too_deep(where)
    return data
