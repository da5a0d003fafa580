"""Summarises a price list: its totals, its warning, its trial so far, and its entry in the ledger."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.writes import plain
from phantom_market.retail.ledger.earlier_lists import EarlierLists, export_end, since_last_list
from phantom_market.retail.ledger.file import ROW_COLUMNS
from phantom_market.retail.ledger.past_sales import record_of
from phantom_market.retail.pages.review_words import verdict
from phantom_market.retail.plan.outlook import MEASURES
from phantom_market.retail.plan.price_list import PriceList
from phantom_market.retail.plan.start import Moves, Start
from phantom_market.retail.sales.table import Sales
from phantom_market.retail.trial.control_group import ControlGroup, why_hopeless
from phantom_market.retail.trial.measuring import CannotMeasure, measured
from phantom_market.retail.trial.outcomes import past_periods


def summary(start: Start, found: PriceList, objective: str, is_planned: bool, attention: list[str]) -> dict[str, Any]:
    fitted, table, now = start.outlook.fitted, found.table, start.now
    said = _doubt_of_history(start, bool((table["test"] != 0).any()), is_planned)
    share, error = fitted.design.following
    following = {"mean": share, "ci95": np.clip([share - 1.96 * error, share + 1.96 * error], 0, 1)}
    following["is_counted_on"] = fitted.competitor_follows
    last = start.known.earlier.last_period if start.known.earlier else None
    since = since_last_list(last, now.series, now.price, table["new_price"].to_numpy()) if last else None
    return {
        "period": fitted.sales.noun,
        "understood": [*fitted.sales.understood(), *now.notes],
        "heldout_error": fitted.heldout_error,
        "total": {"before": table[objective].sum(), "after": table[f"new_{objective}"].sum()},
        "gain": found.gain,
        "response": {"following": following if fitted.sales.has_competitor else None, "borrowed": fitted.borrowed},
        "categories": _by_category(table),
        "since_last_list": since,
        "warning": said if start.is_doubted else None,
        "attention": attention,
        "doubts": [*filter(None, [said]), *attention, *found.doubts],
    }


def _doubt_of_history(start: Start, has_tests: bool, is_planned: bool) -> str | None:
    if not (doubt := start.outlook.fitted.verdict.doubt):
        return None
    why = doubt.why
    if not start.is_doubted:
        return f"The shop's own history is doubtful: {why}. This list relies on the prices that earlier lists set."
    if not is_planned:
        remedy = "All evidence is weak, so the policy's moves are cut short."
    elif start.known.elasticity is not None:
        remedy = "All evidence is weak, so this list moves in small steps, by --elasticity."
    else:
        remedy = "tests prices rather than moving them" if has_tests else "plans no moves, and has no test either"
        remedy = f"All evidence is weak, so this list {remedy}."
        remedy += " If you know the elasticity, give it with --elasticity."
    ledger = "" if start.known.earlier else " Keep a ledger, so that later lists can learn from the tests."
    return f"The history cannot be trusted: {why}. {remedy}{ledger}"


def _by_category(table: pl.DataFrame) -> list[dict[str, Any]]:
    if "category" not in table.columns:
        return []
    change, totals = pl.col("change"), [prefix + name for name in MEASURES for prefix in ("", "new_")]
    counts = {"prices": pl.len(), "up": (change > 0).sum(), "down": (change < 0).sum()}
    found = table.group_by("category").agg(pl.col(totals).sum().round_sig_figs(6), **counts)
    return found.sort("revenue", "category", descending=[True, False]).to_dicts()


def with_trial(
    document: dict[str, Any], sales: Sales, earlier: EarlierLists | None, group: ControlGroup | None
) -> dict[str, Any]:
    """Adds the control group, and the verdict on the last list's trial. A loss becomes the warning."""
    is_first = bool(group and group.design["since"] == export_end(sales))
    document = document | {"control": group and group.design, "is_first_of_trial": is_first, "review": None}
    if group and is_first and (hopeless := why_hopeless(group.design)):
        document["warning"] = " ".join(filter(None, [hopeless, document["warning"]]))
    if earlier and earlier.lists and is_first:
        document["doubts"].append(
            "Earlier lists have already moved prices in both groups, so a review measures only what further lists add."
        )
    if not (earlier and earlier.lists and earlier.lists[-1].design):
        return document
    try:
        found = plain(measured(sales, earlier.lists)) | {"period": sales.noun}
    except CannotMeasure as error:
        return document | {"doubts": [*document["doubts"], f"The gain so far was not measured. {error}"]}
    said = verdict(found | {"has_ended": not group or is_first})
    if found["outcome"] == "loses":
        advice = "Run phantom review before you use this list."
        document["warning"] = " ".join(filter(None, [said, advice, document["warning"]]))
    return document | {"review": {"verdict": said, "outcome": found["outcome"], "gain": found["gain"]}}


def ledger_entry(
    sales: Sales, start: Start, moves: Moves, found: PriceList, document: Mapping[str, Any], group: ControlGroup | None
) -> dict[str, Any]:
    assert start.known.earlier
    now = start.now
    added = {"base_price": moves.base, "margin_price": now.margin_price, "live_price": now.live_price}
    added |= {name: totals[now.series] for name, totals in start.known.earlier.totals.items()}
    rows = found.table.hstack(pl.DataFrame(added, nan_to_null=True)).select(*ROW_COLUMNS, "live_price", "takings")
    copied = "source", "period", "policy", "objective", "seed", "gain", "warning", "control"
    return {
        "after": export_end(sales),
        **{key: document[key] for key in copied},
        "rows": rows.hstack(group.rows if group else []).to_dict(as_series=False),
        **({"sales": record_of(sales, now.series, _unrecorded(sales, start.known.earlier, group))} if group else {}),
    }


def _unrecorded(sales: Sales, earlier: EarlierLists, group: ControlGroup) -> NDArray:
    """The periods that a trial needs, and that its earlier lists have not kept. The last may have been cut short."""
    past = past_periods(sales, sales.rows["period"].to_numpy().max() + 1)
    kept = [one for one in earlier.lists if one.design == group.design and one.entry.get("sales")]
    return past[past >= kept[-1].first_period - 1] if kept else past
