"""The policies that run on NumPy alone: the shared network, and the rules `climb` and `pace`."""
