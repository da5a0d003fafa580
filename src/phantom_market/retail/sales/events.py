"""Reads `--events`, a shop's own list of its past and planned campaigns."""

from __future__ import annotations

import dataclasses

import numpy as np
import polars as pl

from phantom_market.common.console import counted
from phantom_market.common.errors import InputError
from phantom_market.common.tables import Table, read_table
from phantom_market.common.writes import StrPath
from phantom_market.retail.sales.periods import read_days
from phantom_market.retail.sales.table import Sales

_NAMES = {
    "start": ("start", "start_date", "starts", "from", "first_day", "begin", "date", "day", "week"),
    "end": ("end", "end_date", "ends", "to", "until", "last_day"),
    "name": ("name", "event", "campaign", "title", "kind", "type"),
}
# An event more than so many days before the sales begin, or after they end, has a mistyped year.
_BEFORE_DAYS, _AFTER_DAYS = 366, 550


def with_events(sales: Sales, path: StrPath, date_order: str | None) -> Sales:
    """Marks the periods of past events as campaigns, and gives the sales all the `events`."""
    if not sales.calendar or sales.last_day is None:
        raise InputError(
            f"--events is {path}, but the sales have no dates to place events by. Export a column of dates, or "
            "mark the campaigns' rows in a column for --promotions."
        )
    table = read_table(path, "file of events", [name for names in _NAMES.values() for name in names])
    if not (column := table.find(*_NAMES["start"])):
        raise InputError(
            f"{table.path} has no column start, but each event needs its first day. Its columns are: "
            f"{', '.join(table.frame.columns)}. Give it the columns name, start and end."
        )
    start = _days(table, column, date_order)
    end = _days(table, last, date_order) if (last := table.find(*_NAMES["end"])) else np.full(len(start), np.nan)
    end = np.where(np.isnan(end), start, end)
    first_day = sales.calendar.starts(sales.rows["period"].to_numpy().min(keepdims=True))[0]
    problems = {
        "is blank, but each event needs its first day. Fill it in": np.isnan(start),
        "lies after the event's end. Swap the two, or check --date_order": end < start,
        f"lies outside the calendar of the sales, which run from {first_day} to {sales.last_day}. Correct its year, or "
        "delete the row": (start < first_day.astype(int) - _BEFORE_DAYS)
        | (end > sales.last_day.astype(int) + _AFTER_DAYS),
    }
    for problem, is_so in problems.items():
        if (rows := np.flatnonzero(is_so)).size:
            cell = table.frame[column][int(rows[0])]
            raise InputError(f"{table.place(rows[0], column)}{f': {cell}' if cell else ''} {problem}.")

    name = table.frame[found] if (found := table.find(*_NAMES["name"])) else None
    days = pl.DataFrame({"name": name, "first": start, "last": end})
    days = days.select(
        pl.col("name").cast(pl.String).str.normalize("NFKC").str.to_lowercase().fill_null(""),
        day=pl.int_ranges(pl.col("first").cast(int), pl.col("last").cast(int) + 1),
    )
    days = days.explode("day", empty_as_null=False).unique()
    # A date that ends its period is that period's number, and so are the days before it.
    shift = sales.calendar.days - 1 if sales.is_dated_by_end else 0
    days = days.with_columns(period=sales.calendar.number(days["day"].to_numpy() + shift))
    events = days.group_by("name", "period").agg(share=pl.len() / sales.calendar.days).sort("period", "name")
    is_campaign = sales.rows["period"].is_in(events["period"].implode()) | pl.Series(sales.is_campaign)
    if not (sales.rows["units"].filter(~is_campaign) > 0).any():
        raise InputError(f"The events in {table.path} cover all the sales, so none is left to fit. Shorten them.")
    n_past = sales.rows["period"].filter(is_campaign).n_unique()
    marked = dataclasses.replace(sales, rows=sales.rows.with_columns(is_campaign=is_campaign), events=events)
    return marked.noting(
        f"Read {counted(len(start), 'event')}. The sales have campaigns in {counted(n_past, sales.noun)}."
    )


def _days(table: Table, column: str, date_order: str | None) -> np.ndarray:
    times = read_days(table, column, date_order)
    if not times.scale.are_dates:
        raise InputError(f"{table.path}, column {column} holds no dates. Write each like 2026-11-27.")
    return times.values.to_numpy()
