"""Exports the market and its Brax environment, as in `MarketEnv(make_market(alpha=0.4))`."""

from phantom_market.env import Market, MarketEnv, make_market

__all__ = ["Market", "MarketEnv", "make_market"]
