"""Builds the regressors that separate the long-run effect of a price from effects that only resemble it.

They stand for buyers' reference prices, brief advertised cuts, a shop that sets its prices by demand, and an unseen
rival that plans its prices as we do. The demand curve that is fitted beside them is the long-run response to a move of
the shop's own.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_banded

from phantom_market.retail.demand.panel import Panel

# The weight that a reference price, which is the price that buyers remember, keeps after a week.
MEMORIES = {"short_memory": 0.5, "long_memory": 0.85}
# The same for whatever made the shop choose its last price.
_REASON_KEPT = 0.75
# What these do to demand outlasts the next period, so it is a part of today's level.
LASTING = ("last_reason", "in_step")
# A brief price cut lies at least `_CUT_DEPTH`, in logs, below a price within `_CUT_WEEKS` on each side.
_CUT_DEPTH, _CUT_WEEKS = 0.08, 3
# A guessed price depends on the sales around it, so a series with more of them cannot show the order of events.
_MOST_GUESSED = 0.1


def influences(panel: Panel, is_price_known: NDArray, planned_move: NDArray) -> dict[str, NDArray]:
    """Each (n,).

    last_reason: the log of the shop's own last price, fading once ours have taken over, as its reason for it would.
    next_price, last_price: how far the shop's price a week later, and earlier, lay above this one. Today's buyers
    cannot react to the next price, so an effect of it shows that the shop set its prices by demand.
    earlier_prices: the same for a moving average of them, so that such a shop's buyers do not seem to remember.
    short_cut: 1 during a brief cut, which may have come with advertising.
    in_step: how far our lists have raised the log price, without their tests. A rival that runs the same program makes
    much the same rises, which then seem to lose few buyers. It does not make the same tests. Cuts are left out, since a
    cut that wins few buyers must be believed: blaming a rival for that would lead to further cuts.
    short_memory, long_memory: how far a moving average of past log prices lies above this one.
    """
    log_price, is_listed, is_shops = np.log(panel.price), panel.is_listed, ~panel.is_listed
    if not panel.clock:
        return {}
    weeks, is_first = 365.25 / 7 / panel.clock.year, np.diff(panel.series, prepend=-1) != 0
    is_clear = (panel.total(~is_price_known) <= _MOST_GUESSED * np.bincount(panel.series))[panel.series]

    def ahead(rows: int) -> NDArray:
        is_alike = (np.roll(panel.series, -rows) == panel.series) & is_shops & np.roll(is_shops, -rows) & is_clear
        is_alike[slice(-rows, None) if rows > 0 else slice(-rows)] = False
        return (np.roll(log_price, -rows) - log_price) * is_alike

    week, reach = (max(1, round(length / weeks)) for length in (1, _CUT_WEEKS))
    nearby = np.unique(np.linspace(1, reach, 6).round().astype(int))
    is_below = (np.max([ahead(int(side * rows)) for rows in nearby], axis=0) > _CUT_DEPTH for side in (-1, 1))
    found = {
        "last_reason": _recursion(log_price * is_shops, _REASON_KEPT**weeks * (is_listed & ~is_first)) * is_listed,
        "next_price": ahead(week),
        "last_price": ahead(-week),
        "in_step": planned_move.clip(0),
        "short_cut": np.logical_and(*is_below).astype(float),
    }
    fall = -np.diff(log_price, prepend=0.0) * (is_clear & ~is_first)
    found["earlier_prices"] = _recursion(fall, _REASON_KEPT**weeks * ~is_first) * is_shops
    found |= {name: _recursion(fall, kept**weeks * ~is_first) for name, kept in MEMORIES.items()}
    return {name: values for name, values in found.items() if values.any()}


def _recursion(added: NDArray, kept: NDArray) -> NDArray:
    """y[t] = kept[t] * y[t - 1] + added[t]."""
    return solve_banded((1, 0), np.stack([np.ones(len(added)), -np.roll(kept, -1)]), added, check_finite=False)
