"""Commands submitted to a Ray cluster as jobs."""
