"""Estimates the session kernels and the agents' share of visits from a click log, and simulates logs.

A kernel is the transition matrix of a Markov chain over the events of a visit. Only `simulate` uses JAX.
"""
