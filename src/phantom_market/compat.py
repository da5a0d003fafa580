"""Importing this module makes Brax work on current JAX and registers the `"phantom"` environment."""

from phantom_market.market.envs import market_env as _env  # noqa: F401  (Its import does both.)
from phantom_market.market.envs.shim import device_put_replicated

__all__ = ["device_put_replicated"]
