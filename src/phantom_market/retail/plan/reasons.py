"""Writes the `reason` column of a price list, which says in a few words why each price moves or stays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from phantom_market.retail.plan.start import Moves, Start

# The rules that can push a price further than was wanted.
_FORCING = (
    *("floor", "ceiling", "min_margin", "cost", "below", "chain", "same_price"),
    *("min_competitor_ratio", "max_competitor_ratio"),
)
# Add-ons are named as a reason to keep a price if they earn this share of the product's own margin.
_LARGE_CREDIT = 0.5
NEEDS_FOLLOWING = "; it pays only if the competitor follows"


def reasons(start: Start, moves: Moves, objective: str, is_planned: bool) -> NDArray:
    outlook, now, cost, rule = start.outlook, start.now, start.counted_cost, moves.rule
    price, gain, is_weak = now.price, start.gains(moves.price, now.price), start.weakness != ""
    own_gain = outlook.sold(outlook.alone(price, moves.price, cost)[0]) * outlook.margin(moves.price, cost)
    own_gain -= outlook.units(price) * outlook.margin(price, cost)
    move, way = np.sign(moves.price - price), np.where(moves.price > price, "rise", "cut")
    is_forced = (move != np.sign(moves.wanted - price)) | ((gain < 0) & np.isin(rule, _FORCING))
    is_short = now.is_paced & (outlook.demand(price) * now.periods_left > 0.9 * now.stock)
    # Without the credit for its add-ons, the move would not pay.
    is_for_add_ons = (start.credit > 0) & (outlook.gain_alone(moves.price, price, cost + start.credit) > 0)
    is_spared = (start.credit > 0) & (outlook.gain_alone(price, 1.01 * price, cost + start.credit) > 0)
    is_spared &= start.credit > _LARGE_CREDIT * outlook.margin(price, cost + start.credit)
    margin = "margin" if objective == "profit" else "price"
    side, why = np.where(moves.test > 0, "above", "below"), np.where(is_weak, ": " + start.weakness, "")
    cases: list[tuple[NDArray, Any]] = [
        (start.why_held != "", "kept: " + start.why_held),
        (np.strings.startswith(rule, "conflict"), "kept: its rules cannot all hold"),
        (np.equal(rule, "fixed"), "fixed by a rule"),
        ((move != 0) & is_forced & np.equal(rule, "same_price"), way + " with the products that share its price"),
        ((move != 0) & (is_forced | np.equal(rule, moves.broken) & (moves.broken != "")), way + " to meet a rule"),
        (~np.isnan(now.doubted_cost), "kept: its latest cost is far from the earlier ones"),
        (now.stock == 0, "kept: sold out"),
        (now.is_far, "kept: its price is far from those in the sales"),
        (now.is_overruled, "kept: the shop has lately overruled a move"),
        (now.is_paced & (not is_planned), "kept: a policy cannot pace stock"),
        (~start.is_priced & now.is_dormant, "kept: no recent sale to go by"),
        (~start.is_priced, "kept: its cost is not known"),
        ((moves.test != 0) & (move == 0), "kept: its test goes on"),
        ((moves.test != 0) & (moves.test == move), "test " + way + ", drawn by lot" + why),
        (moves.test != 0, way + " towards a better price, with a test " + side + " it"),
        (
            moves.is_returning,
            way + (" back, after a test" if start.known.earlier else " back, after what looks like a test"),
        ),
        ((move == 0) & np.not_equal(rule, ""), "kept by a rule"),
        ((move == 0) & start.is_doubted & is_planned, "kept: the history is in doubt"),
        ((move == 0) & is_spared, "kept: a rise would lose orders with other products in them"),
        (move == 0, np.where(is_weak, "kept" + why, "kept: no better price in sight")),
        (is_weak & (not is_planned), "cautious test " + way + why),
        ((gain < 0) & is_planned, way + " that pays only together with the other moves"),
        ((gain < 0) & (own_gain > 0), "test " + way + ": it gains only what other products lose"),
        (gain < 0, "test " + way + ", to learn: no gain is expected"),
        ((move > 0) & is_short, "expected gain: the stock would sell out at today's price"),
        ((move < 0) & now.is_paced, "expected gain: more of the stock is sold before the end"),
        ((move < 0) & is_for_add_ons, "expected gain: it brings orders with other products in them"),
        (is_weak, "cautious " + way + ", by what the shop's other sales say" + why),
        ((move > 0) & (own_gain < 0), "expected gain: its lost buyers take other products"),
        (move > 0, f"expected gain: the higher {margin} outweighs lost sales"),
        (move < 0, f"expected gain: more sales outweigh the lower {margin}"),
    ]
    found = np.select([case for case, _ in cases], [words for _, words in cases], "")
    is_chosen_rise = (move > 0) & ~is_forced & ~np.strings.endswith(found, "a rule")
    return found + np.where(is_chosen_rise & _needs_following(start, moves.base), NEEDS_FOLLOWING, "")


def _needs_following(start: Start, planned: NDArray) -> NDArray:
    """The rises to the `planned` prices that gain only because a competitor is expected to raise its price too."""
    outlook, price, cost = start.outlook, start.now.price, start.counted_cost
    followed, alone = (one.gain_alone(price, planned, cost) for one in (outlook, outlook.unfollowed(price)))
    return (planned > price) & (followed > 0) & (alone <= 0)
