"""Benchmarks of `phantom_market.market`."""
