"""Implements the `phantom` command."""

from phantom_market.cli.main import main

__all__ = ["main"]
