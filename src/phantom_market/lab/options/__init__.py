"""Describes each option once, for use as a flag, a config-file key and a Python keyword.

Nothing here imports JAX.
"""
