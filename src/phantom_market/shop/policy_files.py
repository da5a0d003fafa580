"""Saves and loads pickles that hold only built-in types and NumPy arrays.

The loader refuses anything else, so that loading a file cannot run code.
"""

from __future__ import annotations

import io
import math
import os
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np

from phantom_market.common.errors import InputError
from phantom_market.common.reading import input_file
from phantom_market.common.records import Checkpoint
from phantom_market.common.upgrade import upgrade
from phantom_market.common.writes import StrPath, write_bytes
from phantom_market.shop.layout import check_observation_version

PRETRAINED = Path(__file__).with_name("pretrained.pkl")
# The policies in the package. The first is the newest.
SHIPPED = {
    "pretrained": PRETRAINED,
    "pretrained:dynamic": PRETRAINED.with_name("pretrained_dynamic.pkl"),
    "pretrained:wide": PRETRAINED.with_name("pretrained_wide.pkl"),
}


class Forbidden(InputError):
    """The pickle names something that could run code."""


class _Stored:
    """Takes the place of a NumPy object while loading, so that a file's bytes never reach NumPy's own
    unpickling, which trusts them."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Dtype(_Stored):
    def build(self) -> np.dtype:
        dtype = np.dtype(str(self.arguments[0]))
        if dtype.kind not in "biufcSU":
            raise Forbidden(f"an array of type {dtype}")
        return dtype.newbyteorder(self.state[1]) if self.state[1] in "<>" else dtype


class _Array(_Stored):
    def build(self) -> np.ndarray:
        _, shape, dtype, is_fortran, data = self.state
        return _from_bytes(data, dtype, shape, "F" if is_fortran else "C")


class _Buffer(_Stored):
    def build(self) -> np.ndarray:
        return _from_bytes(*self.arguments[:4])


class _Scalar(_Stored):
    def build(self) -> Any:
        return _from_bytes(self.arguments[1], self.arguments[0], (), "C")[()]


def _from_bytes(data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    kind = dtype.build()
    return np.frombuffer(data, kind, math.prod(shape)).reshape(shape, order=order).copy()


_ADMITTED: dict[tuple[str, str], Callable[..., Any]] = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): _Stored,
    **{(f"numpy.{core}.multiarray", "_reconstruct"): _Array for core in ("core", "_core")},
    **{(f"numpy.{core}.multiarray", "scalar"): _Scalar for core in ("core", "_core")},
    **{(f"numpy.{core}.numeric", "_frombuffer"): _Buffer for core in ("core", "_core")},
}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ADMITTED:
            raise Forbidden(f"{module}.{name}")
        return _ADMITTED[module, name]


def _built(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _built(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return type(data)(_built(value) for value in data)
    return data.build() if isinstance(data, _Dtype | _Array | _Buffer | _Scalar) else data


def loads(data: bytes) -> Any:
    return _built(_PlainUnpickler(io.BytesIO(data)).load())


def dumps(data: Any) -> bytes:
    return pickle.dumps(data, protocol=4)


def write_pickle(path: StrPath, data: Mapping[str, Any]) -> None:
    write_bytes(path, dumps(data))


def is_shipped(path: StrPath) -> bool:
    """Whether it names a policy in the package. A user's file of that name comes first."""
    return os.fspath(path) in SHIPPED and not os.path.isfile(path)


def read_policy_file(path: StrPath) -> Checkpoint:
    """A run's `.pkl` or one of its checkpoints, or one of `SHIPPED`. Nothing in the file is ever executed."""
    raw = input_file(SHIPPED[os.fspath(path)] if is_shipped(path) else path, "policy file").read_bytes()
    try:
        data = loads(raw)
    except Forbidden as error:
        raise Forbidden(
            f"{path} holds {error}, but only built-in types and NumPy arrays are admitted; none of it was run. "
            "Use a .pkl written by phantom train."
        ) from None
    except Exception as error:  # Unpickling damaged bytes can raise nearly anything.
        raise InputError(
            f"{path} is cut short or is not a pickle. Use a whole .pkl written by phantom train."
        ) from error
    if isinstance(data, dict) and "format" in data:
        data = upgrade(data, path)
        if isinstance(data.get("params"), dict) and isinstance(data.get("config"), dict):
            check_observation_version(data.get("observation_version"), path)
            return cast(Checkpoint, data)
    raise InputError(f"{path} is a pickle, but not of a run: it needs format, params and config. Use a run's .pkl.")
