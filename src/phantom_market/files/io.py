"""Atomic writes, and reads that explain what is wrong with a file."""

from __future__ import annotations

import contextlib
import glob
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from phantom_market.errors import InputError, RunFailed

FORMAT = 1
MAX_INPUT_BYTES = 2 * 1024**3

StrPath = str | os.PathLike[str]

# On a cluster's node: where each file that the user named has been put. Runs keep the user's own paths.
shipped_files: dict[str, str] = {}


@contextlib.contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yields a temporary path, which takes the place of `path` only once it is whole and on disk."""
    path = Path(path)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise RunFailed(
            f"Cannot write {path}: {error.strerror or error}. Earlier files are whole. "
            "Free some space, or choose a writable place with --out."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def remove_partials(path: Path) -> None:
    """Removes what a killed process left of its writes to `path`."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        partial.unlink(missing_ok=True)


def write_bytes(path: StrPath, data: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data)


def to_json(data: Any, indent: int | None = 1) -> str:
    """Strict JSON: a number that is not finite becomes null."""
    return json.dumps(plain(data), indent=indent, allow_nan=False)


def write_json(path: StrPath, data: Any) -> None:
    write_bytes(path, (to_json(data) + "\n").encode())


def plain(data: Any) -> Any:
    """`data` in the types that JSON has."""
    if isinstance(data, dict):
        return {str(key): plain(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [plain(value) for value in data]
    if hasattr(data, "tolist"):
        return plain(data.tolist())
    if isinstance(data, float) and not math.isfinite(data):
        return None
    return os.fspath(data) if isinstance(data, os.PathLike) else data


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


def output_file(path: StrPath, overwrite: bool) -> Path:
    """`path`, once it is known that writing it loses nothing unasked."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"--out is {path}, which is a folder, but a file is written. Add a file name.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists, and is not replaced unasked. Choose another --out, or add --overwrite.")
    return path


def output_folder(path: StrPath) -> Path:
    """`path`, once it is known that it is a writable folder or can become one."""
    path = Path(path)
    nearest = next(folder for folder in (path, *path.absolute().parents) if os.path.exists(folder))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        problem = "is read-only" if nearest.is_dir() else "is a file"
        raise InputError(f"--out is {path}, but {nearest} {problem}. Choose a folder that can be written.")
    return path


def decode(data: bytes) -> str:
    """Text as editors and spreadsheets save it: UTF-8, UTF-16 or Windows-1252, with or without a BOM."""
    if data[:2] in (b"\xff\xfe", b"\xfe\xff"):
        return data.decode("utf-16", errors="replace")
    head = data[:200]
    if head.count(0) > len(head) // 4:
        return data.decode("utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def read_text(path: StrPath, what: str) -> str:
    return decode(input_file(path, what).read_bytes())


def read_json(path: StrPath, what: str) -> Any:
    try:
        data = json.loads(read_text(path, what))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"The {what} {path} is not whole, valid JSON: {error}. Mend or replace it.") from error
    if isinstance(data, dict):
        check_format(data.get("format", FORMAT), path)
    return data


def check_format(found: Any, path: StrPath) -> None:
    if not isinstance(found, int) or found < 1:
        raise InputError(f"{path} has format {found!r}, but a format is a whole number from 1. Use {FORMAT}.")
    if found > FORMAT:
        raise NewerFormat(f"{path} has format {found}, but this release reads up to {FORMAT}. Upgrade phantom-market.")


class NewerFormat(InputError):
    """A whole file from a later release, which must not be mistaken for a torn one."""
