"""The options of a training run: `Flags` as the user gave them, and `Config` as the run uses them.

Nothing here imports JAX.
"""
