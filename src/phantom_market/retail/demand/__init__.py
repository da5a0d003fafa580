"""Fits demand curves to clean sales, and makes forecasts and markets files from them, without JAX."""
