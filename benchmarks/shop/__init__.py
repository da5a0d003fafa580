"""Benchmarks of `phantom_market.shop`."""
