"""Summarises what followed a forced deviation, and says in one sentence what holds the prices up."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from phantom_market.common.arrays import Array
from phantom_market.results.stats import resampled_units, summarise

# The forced step and those that follow it, and the discount on each.
STEPS, DISCOUNT = 40, 0.95
# A best reply less far below a seller's price, in log price, does not show that price to be high.
_LEAST_CUT = 0.01
# As shares of that cut: the least that counts as an answer, and how near prices must be to count as back.
_LEAST_ANSWER, _BACK = 0.1, 0.1

SENTENCES = {
    "competitive": "There is no sign of collusion: the seller's best reply is no real cut, so there are no high "
    "prices for a punishment to hold up.",
    "punishment": "High prices are held up by punishment: the others answer a cut with cuts of their own, and so it "
    "does not pay.",
    "weak punishment": "High prices rest on sellers that misjudge demand: the others do answer a cut, but too weakly "
    "to keep it from paying.",
    "misjudgement": "High prices rest only on sellers that misjudge demand: nobody punishes a cut.",
}


class Deviation(NamedTuple):
    """What a deviation changed in one episode.

    prices: (steps, S), each seller's mean log price. objective: (steps,), the deviator's, as expected.
    usual: (), its objective in a step without the deviation.
    """

    prices: Array
    objective: Array
    usual: Array


def judged(found: Deviation, seller: int) -> dict[str, Any]:
    """`found` has the leading axes (markets, episodes), and `seller` counts from 0."""

    def summary(values: Array) -> Any:
        return summarise(resampled_units(values))

    own, others = found.prices[..., seller], np.delete(found.prices, seller, axis=-1).mean(axis=-1)
    own_path, others_path = (paths.mean(axis=(0, 1)) for paths in (own, others))
    # In steps' worth of what the deviator usually earns in that marketplace, so that marketplaces count alike.
    changes = found.objective / np.maximum(np.abs(found.usual.mean(axis=1)), 1e-30)[:, None, None]
    move, answer = summary(own[..., 0]), summary(others[..., others_path.argmin()])
    payoff = summary(changes @ DISCOUNT ** np.arange(STEPS))

    is_away = np.maximum(np.abs(own_path), np.abs(others_path)) > _BACK * max(abs(move["mean"]), _LEAST_CUT)
    is_answered = answer["mean"] < _LEAST_ANSWER * move["mean"] and not answer["ci95"][1] >= 0
    if move["mean"] > -_LEAST_CUT:
        kind = "competitive"
    elif not is_answered:
        kind = "misjudgement"
    else:
        kind = "weak punishment" if payoff["mean"] > 0 else "punishment"
    return {
        "seller": seller + 1,
        "move": move,
        "answer": answer,
        "answer_step": int(others_path.argmin()),
        "steps_to_return": None if is_away[-1] else int(np.flatnonzero(is_away).max(initial=-1)) + 1,
        "first_gain": summary(changes[..., 0]),
        "payoff": payoff,
        "paid": kind != "competitive" and payoff["mean"] > 0,
        "kind": kind,
        "verdict": SENTENCES[kind],
        "own_path": own_path,
        "others_path": others_path,
    }
