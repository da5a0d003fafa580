"""Speed benchmarks. Every figure is a ratio of two timings from one run: `python -m benchmarks`."""
