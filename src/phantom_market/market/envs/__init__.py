"""Offers the market as an environment for Brax and for Gymnasium, singly or in batches."""
