"""Simulates the market: its fields, parts, demand curves, accounts and oracle.

It does not depend on Brax.
"""
