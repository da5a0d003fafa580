"""Checks, saves and loads datasets of logged transitions.

A dataset is an `.npz` file that `collect` writes and offline learners read. docs/fmq.md describes the format.
"""

from __future__ import annotations

import dataclasses
import zipfile
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.common.memory import check_memory
from phantom_market.common.reading import input_file
from phantom_market.common.upgrade import FORMAT, upgrade
from phantom_market.common.writes import StrPath, replacing
from phantom_market.shop.layout import LAYOUTS, Layout, check_observation_version, features_rule
from phantom_market.shop.settings import Settings

_REQUIRED = ("observations", "actions", "rewards", "next_observations", "terminated", "truncated")
_VERSIONS = ("format", "observation_version")
_BLOCK = 2**14


@dataclasses.dataclass(frozen=True)
class Dataset:
    """n rows. Making one checks it, and raises `InputError` with the array and the first bad row.

    observations, next_observations: (n, size); the latter from before any reset.
    actions: (n, P), from -1 to 1. rewards: (n,). terminated, truncated: bool (n,).
    product_rewards: (n, P), each product's part of the reward, if known.
    action_scale: (2,), the price factors of the actions -1 and 1, if known.
    part_features: the names of the features that parts added to each product's observation.
    """

    observations: NDArray
    actions: NDArray
    rewards: NDArray
    next_observations: NDArray
    terminated: NDArray
    truncated: NDArray
    product_rewards: NDArray | None = None
    action_scale: NDArray | None = None
    part_features: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        arrays = {name: np.asarray(array) for name, array in self._arrays().items()}
        for name, array in arrays.items():
            if array.dtype.kind not in "biuf":
                raise InputError(f"The array {name} holds {array.dtype}, but it must hold numbers. Save it as float32.")
        object.__setattr__(self, "part_features", features_rule("part_features", self.part_features))
        _check_shapes(arrays, self.part_features)
        for name, array in arrays.items():
            is_flag = name in ("terminated", "truncated")
            if is_flag:
                _check_rows(name, array, lambda block: (block == 0) | (block == 1), "true or false")
            with np.errstate(over="ignore"):
                array = np.ascontiguousarray(array, bool if is_flag else np.float32)
            _check_rows(name, array, np.isfinite, "finite")
            object.__setattr__(self, name, array)
        _check_rows("actions", self.actions, lambda block: np.abs(block) <= 1 + 1e-6, "from -1 to 1")
        if self.product_rewards is not None:
            gap = np.abs(self.product_rewards.sum(axis=1) - self.rewards)
            gap[gap <= 1e-3 * (1 + np.abs(self.product_rewards).sum(axis=1))] = 0
            _check_rows("product_rewards", gap, lambda block: block == 0, "0 away from rewards when summed")

    def __len__(self) -> int:
        return len(self.rewards)

    def _arrays(self) -> dict[str, NDArray]:
        return {name: array for name, array in vars(self).items() if array is not None and name != "part_features"}

    @property
    def n_products(self) -> int:
        return int(self.actions.shape[1])

    @property
    def observation_version(self) -> int:
        return _version_of(self.observations, self.n_products, self.part_features)

    @property
    def layout(self) -> Layout:
        return LAYOUTS[self.observation_version].extended(self.part_features)

    def layout_options(self) -> dict[str, Any]:
        """The options of a run that reads these observations."""
        return {"observation_version": self.observation_version, "part_features": self.part_features or None}

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._arrays().values())

    def fingerprint(self) -> str:
        checksum = 0
        for array in self._arrays().values():
            checksum = zlib.crc32(array.data, checksum)
        return f"{len(self)}-{checksum:08x}"

    def check_fits(self, n_products: int, settings: Settings) -> None:
        if n_products != self.n_products:
            raise InputError(
                f"The dataset's actions have {self.n_products} products, but the markets have {n_products}. "
                "Collect and train on the same markets."
            )
        if self.observation_version != settings.observation_version:
            raise InputError(
                f"The dataset has observation version {self.observation_version}, but the run has "
                f"{settings.observation_version}. Use --observation_version {self.observation_version}."
            )
        ours, theirs = (",".join(names or ["none"]) for names in (self.part_features, settings.part_features))
        if ours != theirs:
            raise InputError(
                f"The dataset's extra features from parts are {ours}, but the run's are {theirs}. Use "
                f"--part_features {ours}."
            )
        scale = settings.action_scale_low, settings.action_scale_high
        if self.action_scale is not None and not np.allclose(self.action_scale, scale):
            low, high = self.action_scale
            raise InputError(
                f"The dataset's action_scale is {low:g} to {high:g}, but the run's is {scale[0]:g} to {scale[1]:g}. "
                f"Use --action_scale_low {low:g} --action_scale_high {high:g}."
            )

    def save(self, path: StrPath) -> None:
        contents: dict[str, Any] = {"format": FORMAT, "observation_version": self.observation_version, **self._arrays()}
        contents |= {"part_features": np.array(self.part_features)} if self.part_features else {}
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, **contents)


def _version_of(observations: NDArray, n_products: int, features: tuple[str, ...]) -> int:
    """No two versions share a size. If none has this one, the first, whose size a message can then name."""
    sizes = {(layout.extended(features).size(n_products),): version for version, layout in LAYOUTS.items()}
    return sizes.get(observations.shape[-1:], 1)


def _check_shapes(arrays: Mapping[str, NDArray], features: tuple[str, ...]) -> None:
    actions = arrays["actions"]
    if not actions.size or not arrays["observations"].size:
        name = "observations" if actions.size else "actions"
        raise InputError(
            f"The dataset is empty: {name} has no rows, but at least one is needed. Collect some episodes."
        )
    if actions.ndim != 2:
        raise InputError(f"The array actions has shape {actions.shape}, but it must be (rows, products). Reshape it.")
    counts = [len(array) for name, array in arrays.items() if array.ndim and name != "action_scale"]
    n, n_products = max(counts, key=counts.count), actions.shape[1]
    layout = LAYOUTS[_version_of(arrays["observations"], n_products, features)].extended(features)
    states, per_product = (n, layout.size(n_products)), (n, n_products)
    shapes = {
        "observations": states,
        "next_observations": states,
        "actions": per_product,
        "product_rewards": per_product,
    }
    for name, array in arrays.items():
        wanted = (2,) if name == "action_scale" else shapes.get(name, (n,))
        if array.shape != wanted:
            raise InputError(
                f"The array {name} has shape {array.shape}, but with {n} rows, and {n_products} products in actions, "
                f"it must be {wanted}. Give every array one row for each transition."
            )


def _check_rows(name: str, array: NDArray, is_good: Callable[[NDArray], NDArray], rule: str) -> None:
    for start in range(0, len(array), _BLOCK):
        block = array[start : start + _BLOCK]
        if not (good := is_good(block)).all():
            place = np.argwhere(~good)[0]
            raise InputError(
                f"The array {name} has {float(block[tuple(place)]):g} in row {start + place[0]} (counting from 0), "
                f"but every value must be {rule}. Correct that row, or drop it from every array."
            )


def load_dataset(path: StrPath) -> Dataset:
    """A checked dataset. Nothing in the file is unpickled."""
    path = input_file(path, "dataset")
    wanted = [*(field.name for field in dataclasses.fields(Dataset)), *_VERSIONS]
    name = "file"
    try:
        with zipfile.ZipFile(path) as archive:
            check_memory({"the rows of --dataset": float(sum(member.file_size for member in archive.infolist()))})
        with np.load(path, allow_pickle=False) as file:
            arrays, found = {}, list(file)
            for name in (name for name in wanted if name in found):
                arrays[name] = file[name]
    except InputError:
        raise
    except (zipfile.BadZipFile, ValueError, OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"{path} is not a whole .npz of plain arrays (reading {name}: {error}). Write it with numpy.savez."
        ) from error
    if missing := [name for name in (*_REQUIRED, *_VERSIONS) if name not in arrays]:
        raise InputError(f"{path} lacks the array {', '.join(missing)}. It has: {', '.join(found) or 'none'}. Add it.")
    arrays = upgrade(arrays | {name: np.squeeze(arrays[name]).tolist() for name in _VERSIONS}, path)
    _, version = (arrays.pop(name) for name in _VERSIONS)
    check_observation_version(version, path)
    try:
        dataset = Dataset(**arrays)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if dataset.observation_version != version:
        raise InputError(
            f"{path} says observation version {version}, but has the size of version "
            f"{dataset.observation_version}. Correct that."
        )
    return dataset
