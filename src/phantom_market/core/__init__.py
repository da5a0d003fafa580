"""Errors, rules for values, the console, writes and signals: what every layer needs. No JAX."""
