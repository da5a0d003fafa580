"""Benchmarks of `phantom_market.retail`."""
