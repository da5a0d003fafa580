"""Writes a review as a self-contained HTML page for a manager."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from phantom_market.common.console import amount
from phantom_market.common.pages import write_page
from phantom_market.retail.pages import review_words
from phantom_market.retail.pages.svg import path_of, scale

# The plotting area within a chart of 400 by 240.
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 392, 20, 214
_MOST_ROWS = 20


def write_review_page(path: Path, review: Mapping[str, Any]) -> None:
    """`review` is what `review` returns."""
    is_measured = review["gain"] and review["gain"][review["objective"]]["mean"] is not None
    write_page(
        path,
        Path(__file__).with_name("review_page.html.j2"),
        review=review,
        words=review_words,
        most_rows=_MOST_ROWS,
        groups=_groups(review["groups"]) if is_measured else None,
        looks=_looks(review["looks"]) if is_measured else None,
    )


def _axis(low: float, high: float, label: Callable[[float], str]) -> tuple[Callable[[Any], NDArray], list[Any]]:
    ticks = np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high))
    up = scale(ticks[0], ticks[-1], _BOTTOM, _TOP)
    return up, [(int(up(tick)), label(tick)) for tick in ticks]


def _percent(share: float) -> str:
    return f"{round(100 * share, 6):+,.10g}%" if abs(share) > 1e-9 else "0"


def _line(across: NDArray, up: NDArray) -> str:
    return "M" + path_of("L%d %d", across, up)[1:]


def _groups(groups: Mapping[str, Any]) -> dict[str, Any]:
    totals, n_periods = np.array([groups["treated"], groups["control"]], float), len(groups["periods"])
    up, ticks = _axis(np.nanmin(totals), np.nanmax(totals), amount)
    across = scale(0, n_periods - 1, _LEFT + 4, _RIGHT - 4)
    treated, control = (_line(across(np.arange(n_periods)), up(own)) for own in totals)
    start = int(across(groups["before"] - 0.5))
    return {"treated": treated, "control": control, "start": start, "ticks": ticks, "span": groups["periods"]}


def _looks(looks: list[Mapping[str, Any]]) -> dict[str, Any]:
    looks = [look for look in looks if look["ci95"]]
    mean, low, high = np.array([[look["mean"], *look["ci95"]] for look in looks], float).T
    # The first intervals can be so wide that the last would vanish, so they are cut off.
    reach = 2 * (high[-1] - low[-1])
    ends = min(max(low.min(), mean[-1] - reach), mean.min(), 0), max(min(high.max(), mean[-1] + reach), mean.max(), 0)
    up, ticks = _axis(*ends, _percent)
    across = scale(0, len(looks) - 1, _LEFT + 4, _RIGHT - 4)(np.arange(len(looks)))
    return {
        "band": _line(np.r_[across, across[::-1]], up(np.r_[high, low[::-1]])) + "Z",
        "mean": _line(across, up(mean)),
        "last": [int(across[-1]), *(int(up(own[-1])) for own in (mean, low, high))],
        "zero": int(up(0)),
        "ticks": ticks,
        "span": [look["period"] for look in looks],
    }
