"""This package draws markets from populations, with a seed, and finds each market's oracle.

Every population has three splits: training, validation and held-out markets.
"""

from phantom_market._moved import keep_former_names

keep_former_names(__name__)
