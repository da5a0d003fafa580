"""These types hold all that a shop knows about its market. Observations and policies use nothing else."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from phantom_market.common.arrays import Array, namespace


class Catalogue(NamedTuple):
    """The fields of a market that its shop knows, each (P,)."""

    price_low: Array
    price_high: Array
    unit_cost: Array


class Traffic(NamedTuple):
    """What the shop records in one step: sums over each product's sessions, each (..., P)."""

    visits: Array
    weight: Array
    units: Array
    agent_prob: Array


class News(NamedTuple):
    """What a shop knows after a step beside its sales, each (..., P).

    stock: the units on hand for the next step, or NaN if unlimited. periods_left: the steps that they must last.
    competitor_price: in the step just ended, or NaN if it was not seen. sold_out: bool, whether that step sold out.
    """

    stock: Array
    periods_left: Array
    competitor_price: Array
    sold_out: Array

    @classmethod
    def nothing(cls, like: Array) -> News:
        """For products of the shape of `like`."""
        xp = namespace(like)
        unknown = xp.full(like.shape, np.nan, np.float32)
        return cls(unknown, unknown, unknown, xp.zeros(like.shape, bool))


def without_sold_out(traffic: Traffic, sold_out: Array) -> Traffic:
    """Sales that hit the stock are only a lower bound on demand, so for a regression they are a lost record."""
    return Traffic(*(namespace(column, sold_out).where(sold_out, np.nan, column) for column in traffic))
