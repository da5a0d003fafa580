"""Draws markets from populations, with a seed, and finds each market's oracle.

Every population has three splits: training, validation and held-out markets.
"""
