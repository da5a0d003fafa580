"""Importing this module makes Brax's trainers work on current JAX, and registers the "phantom" environment."""

from phantom_market.compat import device_put_replicated

__all__ = ["device_put_replicated"]
