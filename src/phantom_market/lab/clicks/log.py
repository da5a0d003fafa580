"""Reads a click log into sessions of transitions between events, and counts every row that is not used."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.common.numbers import read_numbers
from phantom_market.common.tables import Table, plain_name, read_table
from phantom_market.common.times import read_times
from phantom_market.common.writes import StrPath
from phantom_market.lab.clicks.columns import USUAL_EVENTS, USUAL_NAMES, event_names, flattened, session_ids
from phantom_market.lab.clicks.options import EventOptions
from phantom_market.shop.behaviour import BUYING, END, EVENTS, START

_IDLE_MINUTES = 30
_LABELS = dict.fromkeys(
    ("1", "1.0", "true", "t", "yes", "y", "agent", "bot", "ai", "ai_agent", "llm", "wahr", "vrai"), 1
)
_LABELS |= dict.fromkeys(
    ("0", "0.0", "false", "f", "no", "n", "human", "person", "people", "user", "falsch", "faux"), 0
)


@dataclasses.dataclass(frozen=True)
class EventLog:
    """n sessions, each from `session_start` to `end` whether or not the log has those.

    ids: (n,). began: (n,), epoch seconds, or None if the log has no dates. is_agent: (n,), 1, 0 or -1 for unknown.
    session, transition: one entry for each transition: its session, and source * len(EVENTS) + target.
    """

    ids: pl.Series
    began: NDArray | None
    is_agent: NDArray
    session: NDArray
    transition: NDArray
    skipped: dict[str, int]
    notes: list[str]

    def __len__(self) -> int:
        return len(self.ids)

    def counts(self, sessions: NDArray) -> NDArray:
        """(events, events): the transitions of the sessions where `sessions` (n,) is true."""
        return np.bincount(self.transition[sessions[self.session]], minlength=len(EVENTS) ** 2).reshape(len(EVENTS), -1)

    def totals(self, per_transition: NDArray) -> NDArray:
        """(n,): each session's sum of `per_transition` (events, events)."""
        return np.bincount(self.session, per_transition.ravel()[self.transition], len(self))

    @property
    def took_buying_step(self) -> NDArray:
        return self.totals(np.tile(np.isin(np.arange(len(EVENTS)), BUYING), (len(EVENTS), 1))) > 0


def read_events(path: StrPath, options: EventOptions, with_labels: bool, label_column: str | None = None) -> EventLog:
    given = {"session": options.session, "event": options.event, "time": options.time, "label": label_column}
    known = [name for role, names in USUAL_NAMES.items() for name in (*names, given.get(role)) if name]
    table = read_table(path, "event log", known, every_sheet=True)
    table, notes = flattened(table, options.event), list(table.notes)
    time, label = (
        table.need(f"--{role}", given[role]) if given[role] else table.find(*USUAL_NAMES[role])
        for role in ("time", "label")
    )
    ids, are_visitors = session_ids(table, options.session, bool(time))
    names = event_names(table, options.event)
    codes = _event_codes(path, names, options.mapping, notes)
    skipped = {"no event name": names.null_count(), "no session": int((codes.is_not_null() & ids.is_null()).sum())}
    unknown = (
        names.filter(codes.is_null())
        .drop_nulls()
        .alias("name")
        .value_counts()
        .sort("count", "name", descending=[True, False])
    )
    skipped |= {f"the event {name!r}": n for name, n in unknown.head(10).rows()} | {
        "other events": int(unknown["count"][10:].sum())
    }

    label, ties = label if with_labels else None, list(table.candidates(*USUAL_NAMES["tiebreak"]))
    table = dataclasses.replace(table, frame=table.frame.select(*dict.fromkeys(filter(None, (time, label))), *ties))
    if not (keep := codes.is_not_null() & ids.is_not_null()).all():
        frame = table.frame.filter(keep) if table.frame.width else table.frame
        table = dataclasses.replace(table, frame=frame, lines=table.lines.filter(keep))
        codes, ids = codes.filter(keep), ids.filter(keep)
    del names
    times, has_dates = read_times(table, time, options.date_order) if time else (table.lines, False)
    if not time:
        notes.append("No column holds times, so events are taken in the file's order. --time can name one.")
    if not has_dates:
        notes.append("The log has no dates, so there is no share per day.")
    skipped["no time"] = times.null_count()
    rows = pl.DataFrame({"id": ids, "time": times, "event": codes, "label": _labels(table, label)})
    rows = rows.with_columns(pl.Series(f"tie_{k}", read_numbers(table, name)) for k, name in enumerate(ties))
    rows = rows.drop_nulls("time")
    del table, times, ids
    if not rows.height:
        raise InputError(f"{path} has no event with a session and a time. Check --session and --time.")
    if are_visitors:
        rows = _cut_into_sessions(path, rows, has_dates, notes)
    return _sessions(rows, has_dates, {reason: n for reason, n in skipped.items() if n}, notes)


def _cut_into_sessions(path: StrPath, rows: pl.DataFrame, has_dates: bool, notes: list[str]) -> pl.DataFrame:
    if not has_dates:
        raise InputError(f"{path} has no column of sessions, and no dates to make them from. Name one with --session.")
    notes.append(f"No column names a session, so each visit ends after {_IDLE_MINUTES} minutes without an event.")
    begins = (pl.col("time").diff() > 60 * _IDLE_MINUTES).fill_null(True)
    return rows.with_columns(id=pl.format("{}.{}", "id", begins.cum_sum().over("id", order_by="time")))


def _event_codes(path: StrPath, names: pl.Series, mapping: Mapping[str, str] | None, notes: list[str]) -> pl.Series:
    ours = {plain_name(event): code for code, event in enumerate(EVENTS)}
    ours |= {plain_name(theirs): EVENTS.index(event) for theirs, event in (mapping or USUAL_EVENTS).items()}
    found = names.drop_nulls().unique().sort().to_list()
    codes = {name: ours[plain_name(name)] for name in found if plain_name(name) in ours}
    if not set(codes.values()) - {START, END}:
        raise InputError(
            f"No event in {Path(path)} has a known name. It has: {', '.join(found[:12]) or 'none'}. Map them to "
            f"{', '.join(EVENTS[1:END])}, as in --mapping {found[0] if found else 'click'}=view_item_page."
        )
    if not mapping and (
        taken := [f"{n}={EVENTS[c]}" for n, c in codes.items() if plain_name(n) != plain_name(EVENTS[c])]
    ):
        notes.append(f"Events were named as by --mapping {','.join(taken)}.")
    return names.replace_strict(codes, default=None, return_dtype=pl.Int8)


def _labels(table: Table, column: str | None) -> pl.Series:
    if column is None:
        return pl.repeat(None, len(table.lines), dtype=pl.Int8, eager=True)
    cells = table.frame[column].cast(pl.String)
    found = {cell: _LABELS.get(cell.lower()) for cell in cells.drop_nulls().unique().to_list()}
    if bad := [
        cell for cell, label in found.items() if label is None and cell.lower() not in ("unknown", "na", "n/a", "null")
    ]:
        row = cells.is_in(bad).arg_true()[0]
        raise InputError(
            f"{table.place(row, column)}: {cells[row]!r} is not a label. Use true or false, or agent or human."
        )
    return cells.replace_strict(found, default=None, return_dtype=pl.Int8)


def _in_order(rows: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    """By session and time. Events at one instant keep the file's order, or its reverse if the newest come first."""
    steps = np.diff(rows["time"].to_numpy().astype(float))
    is_newest_first = np.sum(steps < 0) > 3 * np.sum(steps > 0)
    keys = ["number", "time", *(name for name in rows.columns if name.startswith("tie_"))]
    rows = (rows.reverse() if is_newest_first else rows).sort(keys, maintain_order=True)
    is_tied = pl.all_horizontal(pl.col(name) == pl.col(name).shift() for name in keys)
    if tied := rows.select(is_tied.sum()).item():
        order = "the reverse of the file's order, which is newest first" if is_newest_first else "the file's order"
        notes.append(f"{tied:,} events have the same time as another of their session, and are taken in {order}.")
    return rows


def _sessions(rows: pl.DataFrame, has_dates: bool, skipped: dict[str, int], notes: list[str]) -> EventLog:
    # Sessions are numbered as they first appear, which needs no sorting of their ids.
    first = rows.with_row_index("row").select(pl.col("row").first().over("id")).to_series().to_numpy()
    numbers = (np.cumsum(first == np.arange(len(first)), dtype=np.int32) - 1)[first]
    rows = _in_order(rows.with_columns(number=numbers), notes)
    number, event, label = (
        rows["number"].to_numpy().astype(np.int32),
        rows["event"].to_numpy(),
        rows["label"].fill_null(-1).to_numpy(),
    )
    starts = np.flatnonzero(np.diff(number, prepend=-1))
    is_agent, says_person = np.maximum.reduceat(label, starts), np.logical_or.reduceat(label == 0, starts)
    if torn := int(np.sum((is_agent == 1) & says_person)):
        notes.append(f"{torn:,} sessions are labelled both ways, and count as unlabelled.")
    is_agent[(is_agent == 1) & says_person] = -1

    is_inner = (event != START) & (event != END)
    number, event = number[is_inner], event[is_inner].astype(np.int16)
    source = np.where(np.diff(number, prepend=-1) != 0, START, np.roll(event, 1))
    is_last, last = np.diff(number, append=-1) != 0, np.full(len(starts), START, np.int16)
    last[number[is_last]] = event[is_last]
    return EventLog(
        ids=rows["id"].gather(starts),
        began=rows["time"].gather(starts).to_numpy() if has_dates else None,
        is_agent=is_agent,
        session=np.concatenate([number, np.arange(len(starts), dtype=np.int32)]),
        transition=np.concatenate([source * len(EVENTS) + event, last * len(EVENTS) + END]),
        skipped=skipped,
        notes=notes,
    )
