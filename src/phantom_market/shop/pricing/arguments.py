"""Checks the arrays that a user gives to a `Pricer`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.common.rules import LARGEST, SMALLEST, shown
from phantom_market.shop.knowledge import News

_FIXES = {
    "units": "Net returns against their sale, or give NaN for a lost record.",
    "stock": "Give 0 where it is sold out, and NaN where it is unlimited.",
    "periods_left": "Give the periods that the stock must still last, which is 0 after the last one.",
    "competitor_price": "Give NaN for a reading that was missed.",
}


def checked(name: str, raw: Any, n: int | None, least: float = 0.0, is_record: bool = False) -> NDArray:
    """Returns a checked copy (n,). With `is_record`, NaN is allowed, and one number cannot stand for all products."""
    try:
        values = np.array(raw, float)
    except (TypeError, ValueError):
        raise InputError(f"{name} is {shown(raw)}, but it must hold numbers. Give one for each product.") from None
    values = np.full(1 if is_record else n or 1, values) if values.ndim == 0 else values
    if values.ndim > 1 or not len(values) or len(values) != (n or len(values)):
        wanted = f"there are {n} products" if n else "it must be a list of prices"
        raise InputError(f"{name} has shape {values.shape}, but {wanted}. Give one value for each product.")
    if (bad := np.flatnonzero(~((values >= least) & (values <= LARGEST) | (np.isnan(values) & is_record)))).size:
        rule, fix = "above 0" if least else "of 0 or more", _FIXES.get(name, "Correct it.")
        raise InputError(f"{name}[{bad[0]}] is {values[bad[0]]:g}, but it must be a finite number {rule}. {fix}")
    return values


def checked_names(name: str, raw: Any, n: int) -> list[str]:
    if len(names := [raw] if isinstance(raw, str) else list(map(str, raw))) != n:
        raise InputError(f"{name} has {len(names)} names, but there are {n} prices. Give one for each.")
    return names


def checked_news(n: int, stock: Any, periods_left: Any, competitor_price: Any) -> News:
    """Each may be None. A product has sold out where its stock is 0."""
    if stock is None and periods_left is not None:
        raise InputError("periods_left says how long the stock must last, so it needs stock too. Give stock=.")
    unknown = np.full(n, np.nan)
    # One end may hold for all products.
    ends = np.full(n, periods_left) if np.isscalar(periods_left) else periods_left
    stock, ends, theirs = (
        unknown if raw is None else checked(name, raw, n, least, is_record=True)
        for name, raw, least in (
            ("stock", stock, 0.0),
            ("periods_left", ends, 0.0),
            ("competitor_price", competitor_price, SMALLEST),
        )
    )
    if (endless := np.flatnonzero(~np.isnan(stock) & np.isnan(ends))).size:
        raise InputError(
            f"stock[{endless[0]}] is {stock[endless[0]]:g}, but a limited stock needs the periods that it must last. "
            "Give periods_left= too, or a stock of NaN where it is refilled as needed."
        )
    return News(stock.astype(np.float32), ends.astype(np.float32), theirs.astype(np.float32), stock == 0)
