"""These examples show how to write your own part, policy, network, learner and population.

docs/extending.md explains how each is used.
"""
