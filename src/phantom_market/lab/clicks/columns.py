"""Finds the session, name and time of each event in a click log.

It knows the exports of analytics tools such as Google Analytics 4 (GA4), Snowplow and Segment.
"""

from __future__ import annotations

import dataclasses
import re

import polars as pl

from phantom_market.common.tables import Table, plain_name

USUAL_NAMES = {
    role: tuple(names.split())
    for role, names in {
        "session": "sessionId session visit_id sid user_session ga_session_id domain_sessionid context_session_id",
        "event": "eventName event event_type type action",
        "time": "ts timestamp event_timestamp derived_tstamp event_time datetime created_at dvce_created_tstamp "
        "collector_tstamp original_timestamp sent_at received_at time date event_date",
        "label": "is_agent actor_type actor is_bot",
        "visitor": "user_pseudo_id anonymous_id domain_userid visitor_id client_id user_id",
        # GA4 stamps a whole batch of events with one time.
        "tiebreak": "batch_page_id batch_ordering_id batch_event_index",
    }.items()
}
# What those tools call our events. It applies where no --mapping is given.
USUAL_EVENTS = {
    theirs: ours
    for ours, names in {
        "page_view": "page view_item_list list_view product_list_viewed",
        "search": "view_search_results site_search products_searched",
        "view_item_page": "view_item product_view product_viewed",
        "add_item_to_cart": "add_to_cart product_added",
        "checkout_start": "begin_checkout checkout_started checkout_step",
        "purchase_complete": "purchase transaction order_completed",
    }.items()
    for theirs in names.split()
}


def flattened(table: Table, event_column: str | None) -> Table:
    """One row for each event, with GA4's and Segment's nested session ids as columns."""
    if key := table.find("event_params.key"):  # GA4, flattened to a row for each parameter.
        table = table.take((table.frame[key] == "ga_session_id").arg_true())
        if value := table.find("event_params.value.int_value", "int_value"):
            table = dataclasses.replace(table, frame=table.frame.with_columns(ga_session_id=value))
    table = _one_event_a_row(table, event_column)
    for column, name, pattern in (
        ("event_params", "ga_session_id", r"ga_session_id\D*(\d+)"),
        ("context", "context_session_id", r'(?i)"session_?id"\s*:\s*"?([\w-]+)'),
    ):
        if (found := table.find(column)) and not table.find(name):
            text = pl.col(found) if table.frame[found].dtype == pl.String else pl.struct(found).struct.json_encode()
            ids = text.str.extract(pattern).replace("null", None)
            table = dataclasses.replace(table, frame=table.frame.with_columns(ids.alias(name)))
    return table


def _one_event_a_row(table: Table, event_column: str | None) -> Table:
    """A line may hold a session with a list of its events. Other lists, such as an event's items, are not events."""
    wanted = {plain_name(name) for name in ([event_column] if event_column else USUAL_NAMES["event"])}
    nested = [
        name
        for name, kind in table.frame.schema.items()
        if isinstance(kind, pl.List)
        and isinstance(kind.inner, pl.Struct)
        and (name == "events" or (not table.find(*wanted) and wanted & {plain_name(f.name) for f in kind.inner.fields}))
    ]
    if not nested:
        return table
    column = "events" if "events" in nested else nested[0]
    rows = table.frame.with_columns(table.lines.alias("\0line")).explode(column, empty_as_null=True)
    events = rows[column].struct.unnest()
    for name in rows.columns:
        if name in events.columns:  # The event's own value goes before its session's.
            events = events.with_columns(events[name].cast(pl.String).fill_null(rows[name].cast(pl.String)))
        elif name not in (column, "\0line"):
            events = events.with_columns(rows[name])
    return Table(table.path, events, rows["\0line"])


def event_names(table: Table, given: str | None) -> pl.Series:
    names = table.frame[table.need("--event", given, USUAL_NAMES["event"])].cast(pl.String)
    if given:
        return names

    def where(generic: list[str], own: pl.Series) -> pl.Series:
        return pl.select(pl.when(names.is_in(generic) & own.is_not_null()).then(own).otherwise(names)).to_series()

    if action := table.find("se_action"):  # Snowplow's structured events share one name, and so do its shop's.
        names = where(["struct", "event"], table.frame[action].cast(pl.String))
    # Its other events lie in one column of JSON, or in a warehouse in a column for each kind.
    for cells in table.frame:
        if re.fullmatch(r"unstructevent(.*ecommerceaction\d*(type)?)?", plain_name(cells.name)):
            text = (
                cells.cast(pl.String)
                if not cells.dtype.is_nested()
                else cells.to_frame().to_struct().struct.json_encode()
            )
            kind = text if plain_name(cells.name).endswith("type") else text.str.extract(r'"type"\s*:\s*"(\w+)"')
            names = where(["unstruct", "snowplow_ecommerce_action"], kind)
    if table.find("anonymous_id") and (call := table.find("type")):  # Segment's page calls have no event.
        names = names.fill_null(table.frame[call].cast(pl.String))
    return names


def session_ids(table: Table, given: str | None, has_time: bool) -> tuple[pl.Series, bool]:
    """Each row's id, and whether that is only a visitor's, whose events must still be cut into sessions."""
    visitor = table.find(*USUAL_NAMES["visitor"]) if not given else None
    if visitor and has_time and not table.find(*USUAL_NAMES["session"]):
        return _visitors(table, visitor), True
    column = table.need("--session", given, USUAL_NAMES["session"])
    # GA4's id is the second in which the session began, which two visitors can share.
    if visitor and (plain_name(visitor) == "userpseudoid" or plain_name(column) in ("gasessionid", "contextsessionid")):
        return _visitors(table, visitor).fill_null("") + "." + table.frame[column].cast(pl.String), False
    return table.frame[column], False


def _visitors(table: Table, column: str) -> pl.Series:
    """A shop's server sends purchases with only the user's id. They go to the browser that this user had last."""
    visitors = table.frame[column].cast(pl.String)
    if not visitors.has_nulls() or (user := table.find("user_id")) in (None, column):
        return visitors
    rows = pl.DataFrame({"visitor": visitors, "user": table.frame[str(user)].cast(pl.String)})
    # ISO times and epoch numbers are both in order as they are written.
    time = table.find(*USUAL_NAMES["time"])
    rows = rows.with_columns(time=table.frame[time] if time else table.lines)
    known = pl.col("visitor").forward_fill().backward_fill().over("user", order_by="time")
    of_user = pl.when(pl.col("user").is_not_null()).then(pl.coalesce(known, "user " + pl.col("user")))
    return rows.select(pl.coalesce("visitor", of_user)).to_series()
