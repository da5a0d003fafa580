"""Formats the result of `compete` as text for the terminal."""

from __future__ import annotations

import math
from typing import Any

from phantom_market.common import console
from phantom_market.lab.compete.verdict import DISCOUNT, STEPS
from phantom_market.lab.evaluation.text import cell_label
from phantom_market.results.stats import with_interval


def describe(document: dict[str, Any]) -> str:
    sellers = [
        [
            f"{number}  {seller['policy']}",
            _price(seller["price"]),
            _amount(seller, "profit"),
            with_interval(seller["score"]),
        ]
        for number, seller in enumerate(document["sellers"], 1)
    ]
    gain = document["profit_gain"]
    together = [
        ["Nash price", _price(document["nash_price"])],
        ["price", _amount(document, "price", _price)],
        ["joint price", _price(document["joint_price"])],
        ["profit gain", _gain(document)],
        ["consumer surplus", _amount(document, "surplus")],
    ]
    parts = [
        f"{len(sellers)} sellers on {document['on']}, {console.counted(document['episodes'], 'episode')} of "
        f"{console.counted(document['steps'], 'step')} each. Money is per step.",
        console.table(["seller", "price at the end", "profit", "score"], sellers),
        console.table([f"in the last {console.counted(document['late_steps'], 'step')}", ""], together),
        document["gain_note"]
        if gain is None
        else f"The profit gain is 0 at the Nash price and 1 at the joint price. {document['gain_note']}".strip(),
    ]
    if learning := document.get("learning"):
        parts.append(
            f"The Q-learners learnt for {learning['periods']:,.0f} periods on average, and settled in "
            f"{learning['settled']:.0%} of {console.counted(learning['sessions'], 'session')}."
        )
    if deviation := document.get("deviation"):
        parts += [_what_followed(deviation), deviation["verdict"]]
    if cells := document.get("vary"):
        parts.append(_varied(cells))
        parts += ["\n".join(f"{cell_label(cell)}: {cell['gain_note']}" for cell in cells if cell["gain_note"])]
    return "\n\n".join(filter(None, [*parts, document["note"]]))


def _what_followed(deviation: dict[str, Any]) -> str:
    back = deviation["steps_to_return"]
    rows = [
        ["its price in that step", _change(deviation["move"]["mean"])],
        ["the others' prices, at their lowest", _change(deviation["answer"]["mean"])],
        ["steps until prices are back", f"over {STEPS}" if back is None else str(back)],
        ["its gain in that step", with_interval(deviation["first_gain"], signed=True)],
        [f"its gain in {STEPS} steps, discounted by {DISCOUNT}", with_interval(deviation["payoff"], signed=True)],
    ]
    table = console.table([f"seller {deviation['seller']} plays its best reply once", ""], rows)
    return f"{table}\nGains are in steps' worth of what it usually earns."


def _varied(cells: list[dict[str, Any]]) -> str:
    sellers = [f"profit of {number}" for number in range(1, len(cells[0]["sellers"]) + 1)]
    checked = ["deviation"] if "deviation" in cells[0] else []
    rows = [
        [
            cell_label(cell),
            *(_price(cell[name]) for name in ("nash_price", "price", "joint_price")),
            _gain(cell),
            console.amount(cell["surplus"]),
            *(console.amount(seller["profit"]) for seller in cell["sellers"]),
            *(cell[name]["kind"] for name in checked),
        ]
        for cell in cells
    ]
    return console.table(["with", "Nash", "price", "joint", "profit gain", "surplus", *sellers, *checked], rows)


def _gain(figures: dict[str, Any]) -> str:
    return "none" if figures["profit_gain"] is None else with_interval(figures["profit_gain"])


def _price(price: float | None) -> str:
    return "none" if price is None else f"{price:#,.4g}" if price < 1000 else f"{price:,.0f}"


def _change(log_change: float) -> str:
    return f"{math.expm1(log_change):+.1%}"


def _amount(figures: dict[str, Any], name: str, shown: Any = console.amount) -> str:
    low, high = figures[f"{name}_ci95"]
    return shown(figures[name]) + ("" if low is None or low == high else f" ({shown(low)} to {shown(high)})")
