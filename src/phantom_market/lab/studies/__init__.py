"""Runs studies, which are sets of runs that answer one question: sweeps, benchmarks and searches."""
