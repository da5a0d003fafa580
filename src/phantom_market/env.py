"""Exports the market and its Brax environment, as in `MarketEnv(make_market(alpha=0.4))`."""

from phantom_market.market.envs.market_env import MarketEnv
from phantom_market.market.params import Market, make_market

__all__ = ["Market", "MarketEnv", "make_market"]
