"""Evaluations, and studies of many runs: sweeps, benchmarks and searches."""
