"""Submits commands to a Ray cluster as jobs, watches them and fetches their results."""
