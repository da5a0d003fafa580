"""Lets a policy choose the moves of a price list, for `--policy`.

The policy is shown the shop's history. Its moves are shortened where the evidence is weak or the fit expects a loss.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from phantom_market.retail.plan.doubts import CAUTIOUS
from phantom_market.retail.plan.start import Moves, Start
from phantom_market.shop.policies.plain_policy import PlainPolicy
from phantom_market.shop.pricing.rhythm import Rhythm


def policy_moves(start: Start, policy: PlainPolicy, eta_ux: float) -> Moves:
    shelves = start.history.played(policy, start.now.series, eta_ux, Rhythm(start.known.seed))
    factors = shelves.factors(*start.bounds, start.counted_cost.clip(0) * start.outlook.gross_up)
    # It cannot see stock, and would take the salvage value for a low cost.
    return reined_in(start, np.where(start.now.is_paced, 1.0, factors), is_cautious=start.weakness != "")


def reined_in(start: Start, factors: NDArray, is_cautious: NDArray) -> Moves:
    """The moves by `factors`, cut short for the series that are `is_cautious`, and where the fit expects no gain."""
    price = start.now.price
    while True:  # Shortening one move can take the gain out of another.
        reach = np.select([~start.is_priced, is_cautious], [0.0, CAUTIOUS], np.inf)
        wanted = price * factors.clip(1 - reach, 1 + reach)
        allowed = start.obeyed(wanted)
        if not (more := ~is_cautious & (start.gains(allowed.prices, price) < 0)).any():
            return Moves.untested(wanted, allowed)
        is_cautious = is_cautious | more
