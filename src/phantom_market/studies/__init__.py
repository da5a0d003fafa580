"""Studies of many runs: sweeps, benchmarks and searches."""
