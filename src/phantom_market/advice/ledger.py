"""Reads and appends to the ledger, a file of JSON lines with an entry for each price list."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from phantom_market.core.errors import InputError, RunFailed
from phantom_market.core.writes import StrPath, output_file, to_json
from phantom_market.files.reading import input_file
from phantom_market.files.runs import hold

LEDGER_FORMAT = 1
# Every line starts so, which tells one that was cut short from one that does not belong.
_OPENING = b'{"ledger":'
ROW_COLUMNS = (
    *("market", "product", "price", "new_price", "base_price", "test"),
    *("unit_cost", "margin_price", "elasticity", "units", "new_units", "sold"),
)
# A list with a control group has the first of these too, and the first list of a trial has them all.
TRIAL_COLUMNS = "is_control", "unit", "shelf", "has_end"


@dataclasses.dataclass(frozen=True)
class Ledger:
    """entries: the whole ones, oldest first. torn: the numbers of the lines that were cut short."""

    path: Path
    entries: list[dict[str, Any]]
    torn: list[int]
    ends_in_mid_line: bool = False

    @property
    def lists(self) -> list[dict[str, Any]]:
        """A later list for the same export takes the place of an earlier one."""
        return list({entry["after"]: entry for entry in self.entries if entry["kind"] == "list"}.values())

    def add(self, entry: dict[str, Any]) -> bool:
        """Appends it, unless the last entry is the same list. Says whether it did."""

        def decided(one: dict[str, Any]) -> list[Any]:
            columns = (one["rows"][column] for column in ("market", "product", "price", "new_price"))
            return [one["after"], one.get("control"), *columns]

        if self.lists and decided(self.lists[-1]) == decided(entry):
            return False
        made = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        line = to_json({"ledger": LEDGER_FORMAT, "kind": "list", "made": made, **entry}, indent=None)
        try:
            with self.path.open("ab") as file:
                file.write(("\n" * self.ends_in_mid_line + line + "\n").encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise RunFailed(
                f"Cannot write {self.path}: {error.strerror}. Its earlier entries are whole, and no list was written. "
                "Free some space or make it writable, and run again."
            ) from error
        return True


@contextlib.contextmanager
def open_ledger(path: StrPath) -> Iterator[Ledger]:
    """Reads it, or starts an empty one, and keeps other runs from it meanwhile."""
    path = output_file(path, True, [".jsonl"], "--ledger")
    real = path.resolve()
    with hold(real.with_name(f".{real.name}.lock"), f"the ledger {path}", "--ledger", "--ledger"):
        yield read_ledger(path) if path.exists() else Ledger(path, [], [])


def read_ledger(path: StrPath) -> Ledger:
    content = input_file(path, "ledger").read_bytes().removeprefix(b"\xef\xbb\xbf")
    entries, torn = [], []
    for number, line in enumerate(content.split(b"\n"), start=1):
        try:
            entries.append(_checked(json.loads(line.decode()), path, number))
        except (json.JSONDecodeError, UnicodeDecodeError):
            # A crash can also leave zeros where the rest of a write should be.
            if start := line.strip(b"\0\r ")[: len(_OPENING)]:
                if not _OPENING.startswith(start):
                    raise _not_an_entry(path, number) from None
                torn.append(number)
    return Ledger(Path(path), entries, torn, bool(content) and not content.endswith(b"\n"))


def _not_an_entry(path: StrPath, number: int) -> InputError:
    return InputError(
        f"{path}, line {number} is not an entry of a ledger, so nothing was added to the file. Restore that line, or "
        "give --ledger a file that does not exist yet."
    )


def _checked(entry: Any, path: StrPath, number: int) -> dict[str, Any]:
    if not isinstance(entry, dict) or not isinstance(entry.get("ledger"), int):
        raise _not_an_entry(path, number)
    if entry["ledger"] > LEDGER_FORMAT:
        raise InputError(
            f"{path}, line {number} has ledger format {entry['ledger']}, but this release reads only up to "
            f"{LEDGER_FORMAT}. Upgrade phantom-market."
        )
    rows, design = entry.get("rows"), entry.get("control")
    if design is not None and not (isinstance(design, dict) and design.keys() >= {"share", "unit", "since"}):
        raise _not_an_entry(path, number)
    names = ROW_COLUMNS + (() if not design else TRIAL_COLUMNS[: None if design["since"] == entry.get("after") else 1])
    is_table = isinstance(rows, dict) and all(isinstance(rows.get(name), list) for name in names)
    is_whole = is_table and len({len(entry["rows"][name]) for name in names}) == 1
    if "kind" not in entry or (entry["kind"] == "list" and not (is_whole and isinstance(entry.get("after"), str))):
        raise _not_an_entry(path, number)
    return entry
