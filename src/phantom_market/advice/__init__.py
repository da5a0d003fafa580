"""This package turns a shop's sales into its next prices, and backtests the demand fit and the policy on them."""
