"""Finds and reads a run's input files: its markets file, its dataset, its rivals and its initial weights."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phantom_market.common.reading import input_file
from phantom_market.common.writes import StrPath
from phantom_market.lab.datasets import Dataset, load_dataset
from phantom_market.lab.evaluation.rivals import rival_files
from phantom_market.lab.options.config import Config
from phantom_market.lab.options.world import parts_of, rivals_of
from phantom_market.market.files.reading import IN_MEMORY, Entry, as_columns, fingerprint, read_markets
from phantom_market.shop.policy_files import SHIPPED


@dataclasses.dataclass(frozen=True)
class Inputs:
    """What a run's markets file and dataset hold. `sources` says which those are."""

    sources: tuple[Any, ...] = (None, None, (), ())
    entries: list[Entry] | None = None
    dataset: Dataset | None = None
    fingerprints: dict[str, str] = dataclasses.field(default_factory=dict)
    _checked: set[str] = dataclasses.field(default_factory=set)

    def of(self, options: Mapping[str, Any]) -> Inputs:
        """Returns the inputs that the checked `options` name, and reads the files only if they are other ones."""
        sources = options.get("markets"), options.get("dataset"), parts_of(options), rivals_of(options)
        markets, dataset, parts, rivals = sources
        if sources == self.sources:
            return self
        entries = read_markets(markets, parts) if markets else None
        logged = load_dataset(dataset) if dataset else None
        fingerprints = {}
        if entries:
            fingerprints["markets"] = str(fingerprint(entries))
        if logged:
            fingerprints["dataset"] = logged.fingerprint()
        if files := rival_files(rivals):
            contents = b"".join(input_file(name, "policy file").read_bytes() for name in files)
            fingerprints["rivals"] = hashlib.sha256(contents).hexdigest()[:16]
        return Inputs(sources, entries, logged, fingerprints)

    @property
    def dataset_bytes(self) -> int:
        return self.dataset.nbytes if self.dataset else 0

    def check_fit(self, config: Config) -> None:
        if self.entries and (key := repr((config.pins, config.n_products))) not in self._checked:
            as_columns(self.entries, config.pins, config.n_products, config.own_parts)
            self._checked.add(key)
        if self.dataset:
            self.dataset.check_fits(config.n_products, config.settings)


def weights_file(source: str, out: StrPath) -> StrPath:
    """`--init_from` takes a `.pkl`, the run's `.json`, the tag of a run in `--out`, or a policy in the package."""
    guesses = Path(f"{source.removesuffix('.json')}.pkl"), Path(out) / f"{source}.pkl"
    if found := next((path for path in guesses if path.is_file()), None):
        return found
    return SHIPPED.get(source, source)


def named_files(options: Mapping[str, Any]) -> dict[str, Path]:
    """The files that a run reads, under the names that its options give them."""
    found = {
        options[name]: input_file(options[name], f"{name} file")
        for name in ("markets", "dataset")
        if options.get(name) not in (None, IN_MEMORY)
    }
    found |= {name: input_file(name, "policy file") for name in rival_files(rivals_of(options))}
    if source := options.get("init_from"):
        found[source] = input_file(weights_file(source, options.get("out", Config.out)), "policy file")
    return found
