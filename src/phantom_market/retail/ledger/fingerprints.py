"""Tells whether a ledger is that of the shop whose sales are given, by the past trade that its last list recorded.

Two shops may have the same products in similar numbers, but they never take exactly the same amounts.
"""

from __future__ import annotations

import enum
import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.common.rules import SEED
from phantom_market.retail.ledger.earlier_lists import PastList, lacks_most_products, past_list, totals_before
from phantom_market.retail.sales.table import Sales

_PERIODS_KEPT, _PERIODS_IN_SEED = 104, 4


class Likeness(enum.Enum):
    SAME = enum.auto()
    # The same trade under other names, the same units at other prices, or the same products with nothing to compare.
    MAYBE = enum.auto()
    OTHER = enum.auto()


def _takings(sales: Sales) -> tuple[NDArray, NDArray]:
    """The periods that had a sale, and the whole shop's takings in each."""
    periods, index = np.unique(sales.rows["period"].to_numpy(), return_inverse=True)
    takings = np.bincount(index, sales.column("units", 0.0) * sales.column("price", 0.0)).round(2)
    return periods[takings > 0], takings[takings > 0]


def takings_by_period(sales: Sales) -> dict[str, float]:
    assert sales.calendar
    periods, takings = (values[-_PERIODS_KEPT:] for values in _takings(sales))
    return dict(zip(sales.calendar.label(periods), takings.tolist(), strict=True))


def seed_of(sales: Sales) -> int:
    """For a run that keeps no ledger. It differs from shop to shop, and stays the same as a shop's export grows."""
    digest = hashlib.sha256(repr(_takings(sales)[1][:_PERIODS_IN_SEED].tolist()).encode()).digest()
    return int.from_bytes(digest) % int(SEED.high)


def name_of(sales: Sales) -> str:
    """For a new ledger. Two runs on one export at the same time get the same name, and so the same lock."""
    return hashlib.sha256(repr((sales.products, takings_by_period(sales))).encode()).hexdigest()[:8]


def likeness(entry: dict[str, Any], sales: Sales) -> Likeness:
    try:
        last = past_list(entry, sales)
    except InputError:  # It counts time in another way.
        return Likeness.MAYBE if set(entry["rows"]["product"]) & set(sales.products) else Likeness.OTHER
    by_period = _has_same_periods(entry, sales)
    by_units, by_takings = (_has_same_series(last, sales, column) for column in ("sold", "takings"))
    is_same = by_period or by_takings or (by_units and by_takings is None)
    if lacks_most_products(last):
        return Likeness.MAYBE if is_same else Likeness.OTHER
    if is_same:
        return Likeness.SAME
    return Likeness.MAYBE if by_units or (by_period is None and by_units is None) else Likeness.OTHER


def _has_same_periods(entry: dict[str, Any], sales: Sales) -> bool | None:
    """By the older half of the periods in common, which returns no longer change. None if there are none."""
    recorded, found = entry.get("takings"), takings_by_period(sales)
    if entry.get("period") != sales.noun or not isinstance(recorded, dict):
        return None
    common = [label for label in found if label in recorded]
    older = common[: (len(common) + 1) // 2]
    return _mostly([found[label] == recorded[label] for label in older])


def _has_same_series(last: PastList, sales: Sales, column: str) -> bool | None:
    """This still holds where an export has lost a product's past, or a store's."""
    if last.entry.get("period") != sales.noun:
        return None
    found, recorded = totals_before(sales, last.first_period)[column], last[column]
    is_compared = found + recorded > 0
    return _mostly(np.isclose(found, recorded, rtol=1e-6)[is_compared].tolist())


def _mostly(matches: list[bool]) -> bool | None:
    return 2 * sum(matches) > len(matches) if matches else None
