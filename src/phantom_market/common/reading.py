"""These functions read text, JSON and TOML files, and explain what is wrong with one that cannot be read."""

from __future__ import annotations

import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any

import numpy as np

from phantom_market.common.errors import InputError
from phantom_market.common.upgrade import upgrade
from phantom_market.common.writes import StrPath

MAX_INPUT_BYTES = 2 * 1024**3
_ENCODINGS = "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"


# On a cluster's node: where each file that the user named has been put. Runs keep the user's own paths.
shipped_files: dict[str, str] = {}


def input_file(path: StrPath, what: str) -> Path:
    """`path`, once it is known to be a readable file within the size limit."""
    path = Path(shipped_files.get(os.fspath(path), path))
    if not os.path.isfile(path):
        problem = "is a folder" if os.path.isdir(path) else "does not exist"
        raise InputError(f"The {what} {path} {problem}. Give the path of a file.")
    if not os.access(path, os.R_OK):
        raise InputError(f"The {what} {path} may not be read. Change its permissions.")
    if (size := path.stat().st_size) > MAX_INPUT_BYTES:
        raise InputError(f"The {what} {path} has {size / 1024**3:.1f} GiB, but the limit is 2 GiB. Split it.")
    return path


def decode(data: bytes, path: StrPath) -> str:
    """Text as editors and spreadsheets save it: UTF-8, UTF-16 or Windows-1252, with or without a BOM."""
    import chardet  # Here, so that a `Pricer` needs only NumPy.

    try:
        return data.decode(
            chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)["encoding"] or ""
        )
    except (LookupError, UnicodeDecodeError):
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it again as UTF-8.") from None


def read_text(path: StrPath, what: str) -> str:
    return decode(input_file(path, what).read_bytes(), path)


def read_json(path: StrPath, what: str) -> Any:
    text = read_text(path, what)
    check_json_nesting(text.encode(), f"The {what} {path}")
    try:
        data = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"The {what} {path} is not whole, valid JSON: {error}. Fix or replace it.") from error
    return upgrade(data, path) if isinstance(data, dict) else data


def read_toml(path: StrPath, what: str) -> dict[str, Any]:
    return parse_toml(read_text(path, what), f"The {what} {path}")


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
