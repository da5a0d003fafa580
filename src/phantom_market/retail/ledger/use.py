"""Which ledger a run of `recommend` uses, and whether it records its list there."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from phantom_market.common.writes import StrPath
from phantom_market.retail.ledger import fingerprints, search
from phantom_market.retail.ledger.earlier_lists import EarlierLists, export_end
from phantom_market.retail.ledger.file import Ledger, open_ledger, read_ledger
from phantom_market.retail.options import RecommendOptions
from phantom_market.retail.sales.table import Sales
from phantom_market.shop.pricing.rhythm import random_seed


@dataclasses.dataclass(frozen=True)
class LedgerUse:
    """folder: where the list is written, if anywhere."""

    ledger: Ledger | None = None
    is_recording: bool = False
    folder: Path | None = None

    def seed(self, given: int | None, sales: Sales) -> int:
        """A seed that cannot be kept must follow from the sales, so that the same input gives the same list."""
        for seed in (given, self.ledger.seed if self.ledger else None):
            if seed is not None:
                return seed
        return random_seed() if self.is_recording else fingerprints.seed_of(sales)

    def record(self, entry: dict[str, Any], sales: Sales, earlier: EarlierLists) -> dict[str, str]:
        """Adds the entry if this run records. Returns the ledger's `path`, and the `use` that was made of it."""
        assert self.ledger
        if not self.is_recording:
            return {"path": str(self.ledger.path), "use": "read" if self.ledger.path.exists() else "none"}
        use = "added" if self.ledger.entries else "started"
        if not self.ledger.add(entry | {"takings": fingerprints.takings_by_period(sales)}, bool(earlier.this_period)):
            use = "repeated"
        if self.folder:
            search.point_to(self.ledger.path, self.folder, has_trial=bool(entry["control"]))
        return {"path": str(self.ledger.path), "use": use}


@contextlib.contextmanager
def use_ledger(source: StrPath, sales: Sales, folder: Path | None, options: RecommendOptions) -> Iterator[LedgerUse]:
    """Yields the ledger that `--ledger` names, or else the shop's own in `folder`, locked if the run records in it."""
    named = Path(options.ledger) if options.ledger else None
    wants_trial = options.control_share or options.end_control
    if not (named or wants_trial or (folder and sales.calendar)):
        yield LedgerUse()
        return
    end = export_end(sales)
    path = named or search.shops_ledger(folder or Path(), sales)
    near = [*filter(None, [folder]), *(search.folders_near(named) if named else []), Path(source).parent]
    if options.is_recorded:
        with open_ledger(path, is_private=not named) as ledger:
            search.check_no_other_trial(ledger, near, sales)
            yield LedgerUse(ledger, True, folder)
        return
    ledger = read_ledger(path) if path.exists() else Ledger(path, [], [])
    search.check_no_other_trial(ledger, near, sales)
    # A run that only tries something out plans as the real one would, which starts a ledger if there is none.
    is_used = path.exists() or (options.dry_run and (named or options.out or wants_trial))
    yield LedgerUse(ledger.until(end) if is_used else None)
