"""The market model. Nothing in this package imports Brax."""
