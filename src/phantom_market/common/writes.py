"""Writes files atomically, produces strict JSON, and checks that no file is overwritten by mistake."""

from __future__ import annotations

import contextlib
import glob
import json
import math
import os
import re
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from phantom_market.common.errors import InputError, RunFailed

StrPath = str | os.PathLike[str]
# The permissions of a file that only its owner may read.
PRIVATE = 0o600

# Endings that say what a file holds. Any other, or none, may name any result.
_KINDS = r"\.([ct]sv|xlsx?|ods|parquet|jsonl?|toml|ya?ml|xml|html?|md|tex|pdf|docx|png|svg|jpe?g|np[yz]|pkl|zip|gz)"


@contextlib.contextmanager
def replacing(path: StrPath, sync: bool = True) -> Iterator[Path]:
    """Yields a temporary path, which takes the place of `path` only once it is whole and, with `sync`, on disk.

    A file that is replaced keeps its permissions, and a symbolic link goes on pointing at it.
    """
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists():
            partial.touch(PRIVATE)
        yield partial
        if sync:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        _copy_permissions(target, partial)
        partial.replace(target)
    except OSError as error:
        raise RunFailed(
            f"Cannot write {path}: {error.strerror or error}. Earlier files are intact. Free some space, or "
            "choose a writable place with --out."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _copy_permissions(old: Path, new: Path) -> None:
    try:
        status = old.stat()
    except FileNotFoundError:
        return
    if hasattr(os, "chown"):
        # Anyone may pass a file to a group that they are in, but only root to another owner.
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.chown(new, owner, group)
    new.chmod(stat.S_IMODE(status.st_mode))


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
    if isinstance(data, os.PathLike):
        return os.fspath(data)
    return str(data) if isinstance(data, str) else data  # A subclass would put its own name into a pickle.


def output_file(path: StrPath, overwrite: bool, endings: Sequence[str] = (), flag: str = "--out") -> Path:
    """`path`, once it is known that writing it loses nothing unasked, and that its name promises no other kind."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{flag} is {path}, which is a folder, but a file is written. Add a file name.")
    if path.exists() and not path.is_file():
        raise InputError(f"{flag} is {path}, which is a device or a pipe, but a file is written. Name a file.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists, and is not replaced unasked. Choose another {flag}, or add --overwrite.")
    if endings and (ending := path.suffix.lower()) not in endings and re.fullmatch(_KINDS, ending):
        raise InputError(
            f"{flag} is {path}, but what is written is {' or '.join(endings)}. Name it {path.with_suffix(endings[0])}."
        )
    return path


class Output(NamedTuple):
    """A file that a `flag` may ask for, and the `endings` that its name may have."""

    flag: str
    path: StrPath | None
    endings: Sequence[str] = ()


def output_files(*outputs: Output, overwrite: bool, inputs: Sequence[object]) -> list[Path | None]:
    """`output_file` for each that was asked for, and None for the others. No two may be one file, or an input."""
    taken = {Path(path).resolve(): "an input" for path in inputs if isinstance(path, str | os.PathLike)}
    for flag, path, _ in outputs:
        if path and (other := taken.setdefault(Path(path).resolve(), flag)) != flag:
            raise InputError(f"{flag} is {path}, but that file is also {other}. Choose another name.")
    return [output_file(path, overwrite, endings, flag) if path else None for flag, path, endings in outputs]


def output_folder(path: StrPath) -> Path:
    """`path`, once it is known that it is a writable folder or can become one."""
    path = Path(path)
    nearest = next(folder for folder in (path, *path.absolute().parents) if os.path.exists(folder))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        problem = "is read-only" if nearest.is_dir() else "is a file"
        raise InputError(f"--out is {path}, but {nearest} {problem}. Choose a folder that can be written.")
    return path
