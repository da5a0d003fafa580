"""Populations of markets: seeded draws, the three splits, and each market's oracle."""

from phantom_market._moved import keep_former_names

keep_former_names(__name__)
