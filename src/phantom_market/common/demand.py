"""The formulas and limits of demand that the simulated market shares with the fit to a shop's sales."""

from __future__ import annotations

from phantom_market.common.arrays import Array, erfc, namespace

MAX_MARKETS = 1_000_000
MAX_PRODUCTS = 1_000
MAX_SELLERS = 8
# Mean visits in one step.
MOST_TRAFFIC = 1e7
# The share of a drift in demand that is left after one step.
DRIFT_KEPT = 0.98
# These bound the factor that `crowding` can put on a product's units.
LEAST_APPEAL, MOST_SUBSTITUTION = 0.05, 0.9


def log_crowding(appeal: Array) -> Array:
    """`appeal` is what a shelf's products would sell each by itself, over what they would at their usual prices."""
    xp = namespace(appeal)
    return -xp.log(xp.maximum(appeal, LEAST_APPEAL))


def crowding(appeal: Array, substitution: Array) -> Array:
    """The factor on each product's units. The market, the fit and the price list all take it from here."""
    return namespace(appeal, substitution).exp(substitution * log_crowding(appeal))


def cost_of_appeal(substitution: Array, earned: Array, appeal: Array) -> Array:
    """What a shelf that `earned` so much at this `appeal` loses to crowding, for each further unit of appeal."""
    return substitution * earned / namespace(earned, appeal).maximum(appeal, 1e-20)


def deviation(price: Array, mean: Array, cv: Array) -> Array:
    """How many standard deviations `price` lies above the mean valuation."""
    return (price - mean) / (cv * mean)


def share_beyond(deviations: Array) -> Array:
    return 0.5 * erfc(deviations * 0.5**0.5)


def log_share_beyond(deviations: Array) -> Array:
    """For the fit, in NumPy: exact far into the tail, where the share itself rounds to 0."""
    from scipy.special import log_ndtr

    return log_ndtr(-deviations)


def share_above(price: Array, mean: Array, cv: Array) -> Array:
    """The share of valuations that lie above `price`."""
    return share_beyond(deviation(price, mean, cv))
