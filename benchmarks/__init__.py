"""Holds the benchmarks of speed and pricing quality, which `python -m benchmarks` runs.

Most speed figures are ratios of two timings from the same run, so that they depend little on the machine.
"""
