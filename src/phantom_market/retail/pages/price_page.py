"""Writes a price list as a self-contained HTML page.

Its charts are plain SVG paths, since there may be thousands of them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from phantom_market.common.console import amount
from phantom_market.common.pages import write_page
from phantom_market.retail.pages import price_words, review_words
from phantom_market.retail.pages.svg import path_of, scale

_MOST_PRODUCTS = 3000
# The plotting area within a chart of 360 by 190.
_LEFT, _RIGHT = 52, 340


def write_price_page(path: Path, document: Mapping[str, Any], chart_of: Callable[[int], dict[str, Any]]) -> None:
    """`document` is what `recommend` returns, and `chart_of` gives the arrays for one of its prices."""
    prices, objective = document["prices"], document["objective"]
    gains = [(row[f"new_{objective}"] or 0) - (row[objective] or 0) for row in prices]
    order = sorted(range(len(prices)), key=lambda i: -price_words.at_stake(prices[i]))[:_MOST_PRODUCTS]
    rules = {
        name: value for name, value in document["rules"].items() if value and name not in ("products", "categories")
    }
    write_page(
        path,
        Path(__file__).with_name("price_page.html.j2"),
        document=document,
        total=price_words.total_line(document),
        decisions=[*review_words.trial_decisions(document), *document["attention"]],
        ledger=price_words.ledger_line(document),
        findings=price_words.findings(document),
        since=price_words.since_lines(document),
        control=review_words.control_lines(document),
        caveat=price_words.caveat(document),
        rules=", ".join(
            f"{name} {value}".removesuffix(" True").replace("[", "").strip("]") for name, value in rules.items()
        ),
        rows=[prices[i] | {"gain": gains[i]} | _drawn(prices[i], chart_of(i)) for i in order],
        has_markets=len({row["market"] for row in prices}) > 1,
        price=price_words.price_text,
        money=price_words.money,
        label=price_words.product_label,
        amount=amount,
    )


def _drawn(row: Mapping[str, Any], chart: Mapping[str, Any]) -> dict[str, Any]:
    """The paths, places and labels of one product's two charts."""
    periods, prices, units, is_promoted = (chart[key] for key in ("periods", "prices", "units", "is_promoted"))
    cheapest, dearest = min(prices.min(), row["new_price"]), max(prices.max(), row["new_price"])
    most = np.nanmax(units, initial=0.0)
    when = scale(periods[0], periods[-1], _LEFT + 4, _RIGHT - 14)(periods)
    at_price, at_units = scale(cheapest, dearest, 78, 14), scale(0, most or 1, 164, 98)
    history = {
        "line": "M" + path_of("H%dV%d", when, at_price(prices))[1:].replace("V", " ", 1),
        "bars": path_of("M%d 164V%d", when[~is_promoted], at_units(units[~is_promoted])),
        "promoted": path_of("M%d 164V%d", when[is_promoted], at_units(units[is_promoted])),
        "width": round(float(np.clip(200 / (np.ptp(periods) + 1), 1.5, 10)), 1),
        "new": int(at_price(row["new_price"])),
        "labels": [
            *((int(at_price(value)), price_words.price_text(value)) for value in {cheapest, dearest}),
            (98, amount(most)),
            (164, "0"),
        ],
        "span": chart["span"],
    }

    grid, curve, seen = chart["grid"], chart["curve"], chart["levelled"]
    top = 1.1 * max(curve.max(), np.quantile(known, 0.97) if (known := seen[~np.isnan(seen)]).size else 0)
    across, up = scale(grid[0], grid[-1], _LEFT, _RIGHT), scale(0, top, 164, 14)
    seen = np.where(seen > top, np.nan, seen)
    demand = {
        "dots": path_of("M%d %dh0", across(prices), up(seen)),
        "line": "M" + path_of("L%d %d", across(grid), up(curve))[1:],
        **{key: (int(across(row[key])), int(up(np.interp(row[key], grid, curve)))) for key in ("price", "new_price")},
        "top": amount(top),
        "span": [price_words.price_text(float(f"{end:.3g}")) for end in (grid[0], grid[-1])],
    }
    return {"history": history, "demand": demand}
