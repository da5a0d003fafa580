"""Recognises a list that a shop has already imported in this period, where no ledger says so.

Without this, running the command again would put a second move on top of the first.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from phantom_market.retail.demand.fitted import Fitted
from phantom_market.retail.ledger.earlier_lists import same_price
from phantom_market.retail.plan.history import History
from phantom_market.retail.plan.price_tests import LARGEST_TEST, test_sizes
from phantom_market.retail.plan.standing import Known
from phantom_market.retail.plan.start import Moves, Start, start_of
from phantom_market.shop.pricing.rule_book import RuleBook


def start_before_import(
    fitted: Fitted, book: RuleBook, objective: str, known: Known, plan: Callable[[Start], Moves]
) -> Start:
    """Plans a list from the period's opening prices. If the shop charges most of its moves, they are ours."""
    history = History(fitted, np.ones(fitted.sales.rows.height, bool))
    start = start_of(history, book, objective, known)
    if known.earlier and (known.earlier.lists or known.earlier.again):
        return start
    series, live = start.now.series, start.now.live_price
    opening, is_seen = _opening_prices(start.history, known)
    has_changed = np.isfinite(opening[series]) & ~same_price(live, opening[series])
    if not (has_changed & (np.abs(live / opening[series] - 1) <= start.limits.max_change + 0.01)).any():
        return start

    def starting_from_opening(is_meant: NDArray) -> Start:
        prices = np.full(len(opening), np.nan)
        prices[series[is_meant]] = opening[series[is_meant]]
        return start_of(history, book, objective, dataclasses.replace(known, opening=prices))

    unmoved = starting_from_opening(has_changed)
    moves = plan(unmoved)
    is_planned = (moves.base != unmoved.now.price) & is_seen[series]
    is_ours = has_changed & same_price(live, moves.price)
    if 2 * np.sum(is_ours & is_planned) <= is_planned.sum() and not (is_ours == has_changed).all():
        return start
    # That list may have had another seed, and so other tests.
    is_tested = (test_sizes(unmoved, moves.base) > 0) & (np.abs(np.log(live / moves.base)) <= LARGEST_TEST + 0.01)
    is_ours |= has_changed & is_tested
    return unmoved if (is_ours == has_changed).all() else starting_from_opening(is_ours)


def _opening_prices(history: History, known: Known) -> tuple[NDArray, NDArray]:
    """Each (S,): the last regular price before the period that is running, and whether a later price is known."""
    sales = history.fitted.sales
    period, is_stated = sales.rows["period"].to_numpy(), sales.is_stated
    is_over = np.ones(len(period), bool)
    if sales.calendar and sales.last_day is not None and not sales.is_dated_by_end:
        is_over = period < sales.calendar.number(np.array([sales.last_day.astype(int) + 1]))[0]
    last = history.last(is_over & is_stated & ~history.is_promoted)
    opening = np.where(last >= 0, sales.column("asked", np.nan)[last], np.nan).round(10)
    return opening, np.isfinite(known.stated(sales, "price")) | (history.last(is_stated & ~is_over) >= 0)
