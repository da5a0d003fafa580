"""Holds the statistics of a randomised trial of price lists: the draw, the estimator and its intervals."""
