"""Populations of markets: `sample_markets(100)`, or `make_randomizer(env)` for Brax's trainers."""

from phantom_market.envs.randomizer import make_randomizer
from phantom_market.populations.classic import Ranges
from phantom_market.populations.sampling import sample_markets

__all__ = ["Ranges", "make_randomizer", "sample_markets"]
