"""Defines the interface of a policy, and the baselines, which need no training."""
