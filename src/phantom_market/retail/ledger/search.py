"""Finds a shop's ledger beside its price list, and any other ledger in which the shop has a trial running."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from phantom_market.common.errors import InputError
from phantom_market.common.writes import write_bytes
from phantom_market.retail.ledger.file import Ledger, is_ledger, read_ledger
from phantom_market.retail.ledger.fingerprints import Likeness, likeness, name_of
from phantom_market.retail.sales.names import natural_key
from phantom_market.retail.sales.table import Sales

FOLDER = "phantom-ledgers"
# A file with this ending holds the path of a ledger that lies elsewhere, for as long as that ledger has a trial.
_POINTER = ".path"


class _Found(NamedTuple):
    """ledger: only its last list, and any damaged lines after it."""

    ledger: Ledger
    likeness: Likeness


def ledgers_in(folders: Iterable[Path]) -> list[Path]:
    found: list[Path] = []
    for folder in folders:
        found += sorted(filter(is_ledger, folder.glob("*.jsonl")))
        found += sorted((folder / FOLDER).glob("*.jsonl"))
        found += [Path(pointer.read_text("utf-8")) for pointer in sorted((folder / FOLDER).glob(f"*{_POINTER}"))]
    return list({path.resolve(): path for path in reversed(found)}.values())[::-1]


def shops_ledger(folder: Path, sales: Sales) -> Path:
    """The ledger in `folder` that has this shop's latest list, or else the path for a new one."""
    unreadable: list[InputError] = []
    own = [
        found.ledger for found in _compared(ledgers_in([folder]), sales, unreadable) if found.likeness is Likeness.SAME
    ]
    if own:
        return max(own, key=recency).path
    if unreadable:
        raise InputError(f"{unreadable[0]} That ledger may be this shop's, so no other was started unasked.")
    return folder / FOLDER / f"shop-{name_of(sales)}.jsonl"


def recency(ledger: Ledger) -> tuple[Any, ...]:
    last = ledger.lists[-1]
    return natural_key(last["after"]), bool(last.get("control")), last.get("made", "")


def _compared(paths: list[Path], sales: Sales, unreadable: list[InputError]) -> Iterator[_Found]:
    for path in paths:
        try:
            ledger = read_ledger(path, only_last=True)
        except InputError as error:
            unreadable.append(error)
            continue
        if ledger.lists:
            yield _Found(ledger, likeness(ledger.lists[-1], sales))
        elif any(line.has_trial is not False for line in ledger.torn):
            unreadable.append(InputError(f"The ledger {path} has no whole line. Restore it, or name it with --ledger."))


def check_no_other_trial(ledger: Ledger, folders: Iterable[Path], sales: Sales) -> None:
    """A list from a `ledger` that does not know of the shop's trial would reprice the control group."""
    known = {entry["control"]["since"] for entry in ledger.entries if entry.get("control")}
    others = [path for path in ledgers_in(folders) if path.resolve() != ledger.path.resolve()]
    for other, like in _compared(others, sales, []):
        design = other.lists[-1].get("control")
        if like is Likeness.OTHER or not design or design["since"] in known:
            continue
        whose = "this shop's" if like is Likeness.SAME else "perhaps this shop's, with other names or periods"
        raise InputError(
            f"The ledger {other.path} is {whose}, and has a trial running since {design['since']}, whose control group "
            f"a list from {ledger.path} would reprice. Give --ledger {other.path} to go on, with --end_control to end "
            "the trial. If it is another shop's, give each shop a folder of its own."
        )


def folders_near(ledger: Path) -> list[Path]:
    """Where the ledger may be that a mistyped path was meant to name."""
    if ledger.exists() or any(ledger.parent.glob("[!.]*")):
        return [ledger.parent]
    # Its folder is missing or empty, so the mistake may be in that folder's name.
    nearest = next(folder for folder in ledger.absolute().parents if folder.is_dir() and any(folder.glob("[!.]*")))
    return [nearest, *(path.parent for path in nearest.glob("*/*.jsonl") if path.name == ledger.name)]


def point_to(ledger: Path, folder: Path, has_trial: bool) -> None:
    """Lets a run that writes to `folder` find a trial's ledger, even if `--ledger` is left out or mistyped."""
    real = ledger.resolve()
    pointer = folder / FOLDER / (hashlib.sha256(bytes(real)).hexdigest()[:8] + _POINTER)
    if has_trial and real.parent not in (folder.resolve(), (folder / FOLDER).resolve()):
        write_bytes(pointer, str(real).encode())
    elif pointer.exists():
        pointer.unlink()
