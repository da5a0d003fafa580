"""Populations of markets: `sample_markets(100)`, or `make_randomizer(env)` for Brax's trainers."""

from phantom_market.randomize import Ranges, make_randomizer, sample_markets

__all__ = ["Ranges", "make_randomizer", "sample_markets"]
