"""Scores policies, chooses the markets to score them in, and provides `evaluate` and `collect`."""
