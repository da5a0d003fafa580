"""The market as environments: for Brax, batched over a population, and for Gymnasium."""
