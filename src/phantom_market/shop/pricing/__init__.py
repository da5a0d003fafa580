"""Runs a pricing policy in a real shop, under business rules. NumPy is the only library that it needs."""
