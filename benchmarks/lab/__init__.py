"""Benchmarks of `phantom_market.lab`."""
