"""Exports the functions that draw markets at random from a population.

`sample_markets(100)` returns 100 markets, and `make_randomizer(env)` supplies markets to Brax's trainers.
"""

from phantom_market.market.envs.randomizer import make_randomizer
from phantom_market.market.populations.classic import Ranges
from phantom_market.market.populations.distribution import sample_markets

__all__ = ["Ranges", "make_randomizer", "sample_markets"]
