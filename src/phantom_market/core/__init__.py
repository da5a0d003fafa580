"""This package holds what every layer needs: errors, input checks, console output, file writes and signals.

Importing it does not import JAX.
"""
