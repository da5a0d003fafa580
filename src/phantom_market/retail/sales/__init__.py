"""Reads a sales export into one clean row for each product, market and period, without JAX."""
