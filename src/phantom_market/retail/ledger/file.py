"""Reads and appends to the ledger, a file of JSON lines with an entry for each price list."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from phantom_market.common.errors import InputError, RunFailed
from phantom_market.common.locks import hold
from phantom_market.common.reading import check_json_nesting, input_file
from phantom_market.common.rules import SEED
from phantom_market.common.writes import PRIVATE, StrPath, output_file, to_json
from phantom_market.retail.sales.names import natural_key

LEDGER_FORMAT = 1
# Every line starts so, which tells one that was cut short from one that does not belong.
_OPENING = b'{"ledger":'
ROW_COLUMNS = (
    *("market", "product", "price", "new_price", "base_price", "test"),
    *("unit_cost", "margin_price", "elasticity", "units", "new_units", "sold"),
)
# A list with a control group has the first of these too, and the first list of a trial has them all.
TRIAL_COLUMNS = "is_control", "unit", "shelf", "has_end"


class TornLine(NamedTuple):
    """A line that was cut short or damaged. is_last: no whole list follows it.

    has_trial: whether its list had a control group, and since: when that was drawn. Each is None if it cannot be read.
    """

    number: int
    is_last: bool
    has_trial: bool | None
    since: str | None

    @classmethod
    def of(cls, line: bytes, number: int, is_last: bool) -> TornLine:
        has_trial = None
        if re.search(rb'"control": ?\{|"is_control"|"since"', line):
            has_trial = True
        elif re.search(rb'"control": ?null', line):
            has_trial = False
        since = re.search(rb'"since": ?"([^"]*)"', line)
        return cls(number, is_last, has_trial, since[1].decode(errors="replace") if since else None)


@dataclasses.dataclass(frozen=True)
class Ledger:
    """entries: the whole ones, oldest first. is_private: if the file is new, only its owner will be able to read it."""

    path: Path
    entries: list[dict[str, Any]]
    torn: list[TornLine]
    ends_in_mid_line: bool = False
    is_private: bool = False

    @property
    def lists(self) -> list[dict[str, Any]]:
        """A later list for the same export takes the place of an earlier one."""
        return list({entry["after"]: entry for entry in self.entries if entry["kind"] == "list"}.values())

    @property
    def seed(self) -> int | None:
        return next((entry["seed"] for entry in reversed(self.entries) if entry.get("seed") is not None), None)

    def until(self, end: str) -> Ledger:
        """As it stood once the list was made from the export that ends with `end`."""
        entries = [entry for entry in self.entries if natural_key(str(entry.get("after"))) <= natural_key(end)]
        return dataclasses.replace(self, entries=entries)

    def add(self, entry: dict[str, Any], is_same_period: bool) -> bool:
        """Appends it, unless the last entry is the same list for the same period. Says whether it did."""

        def decided(one: dict[str, Any]) -> list[Any]:
            columns = (one["rows"][column] for column in ("market", "product", "price", "new_price"))
            return [one.get("control"), one.get("seed"), *columns]

        is_whole = not any(line.is_last for line in self.torn)
        if is_same_period and is_whole and decided(self.lists[-1]) == decided(entry):
            return False
        made = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        # The control group comes first, so that even a short piece of the line tells whether a trial was running.
        opening = {"ledger": LEDGER_FORMAT, "control": entry["control"], "kind": "list", "made": made}
        line = to_json(opening | entry, indent=None)
        try:
            if self.is_private and not self.path.exists():
                self.path.touch(PRIVATE)
            with self.path.open("ab") as file:
                file.write((f"\n{line}\n" if self.ends_in_mid_line else f"{line}\n").encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise RunFailed(
                f"Cannot write {self.path}: {error.strerror}. Its earlier entries are whole, and no list was written. "
                "Free some space or make it writable, and run again."
            ) from error
        return True


@contextlib.contextmanager
def open_ledger(path: StrPath, is_private: bool = False) -> Iterator[Ledger]:
    """Reads it, or starts an empty one, and keeps other runs from it meanwhile."""
    path = output_file(path, True, [".jsonl"], "--ledger")
    real = path.resolve()
    with hold(real.with_name(f".{real.name}.lock"), f"the ledger {path}", "--ledger", "--ledger"):
        yield read_ledger(path) if path.exists() else Ledger(path, [], [], is_private=is_private)


def is_ledger(path: Path) -> bool:
    """Whether a file of JSON lines, which may be a long log of something else, begins as a ledger does."""
    try:
        with path.open("rb") as file:
            head = file.read(2**16)
    except OSError:
        return False
    # A ledger whose very first bytes are damaged must still be noticed.
    return _OPENING in head or all(key in head for key in (b'"after"', b'"policy"', b'"objective"'))


def read_ledger(path: StrPath, only_last: bool = False) -> Ledger:
    """With `only_last`, the lines before the last whole list are not read."""
    content = input_file(path, "ledger").read_bytes().removeprefix(b"\xef\xbb\xbf")
    entries: list[dict[str, Any]] = []
    torn, has_list = [], False
    for number, line in reversed(list(enumerate(content.split(b"\n"), start=1))):
        if has_list and only_last:
            break
        if not line.strip():
            continue
        check_json_nesting(line, f"{path}, line {number}")
        try:
            entries.append(_checked(json.loads(line.decode()), path, number))
            has_list |= entries[-1]["kind"] == "list"
        except (json.JSONDecodeError, UnicodeDecodeError):
            # A crash can also leave zeros where the rest of a write should be.
            if not _OPENING.startswith(line.strip(b"\0\r ")[: len(_OPENING)]):
                raise _not_an_entry(path, number) from None
            torn.append(TornLine.of(line, number, is_last=not has_list))
    return Ledger(Path(path), entries[::-1], torn[::-1], bool(content) and not content.endswith(b"\n"))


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
    has_groups = isinstance(rows, dict) and "is_control" in rows
    if (has_groups and not design) or (design and entry.get("kind") != "list"):
        raise _not_an_entry(path, number)
    if entry.get("seed") is not None:
        SEED(f"The seed in {path}, line {number}", entry["seed"])
    names = ROW_COLUMNS + (() if not design else TRIAL_COLUMNS[: None if design["since"] == entry.get("after") else 1])
    is_table = isinstance(rows, dict) and all(isinstance(rows.get(name), list) for name in names)
    is_whole = is_table and len({len(entry["rows"][name]) for name in names}) == 1
    if "kind" not in entry or (entry["kind"] == "list" and not (is_whole and isinstance(entry.get("after"), str))):
        raise _not_an_entry(path, number)
    return entry
