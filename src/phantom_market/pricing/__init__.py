"""A policy at work in a real shop. Nothing here imports more than NumPy."""
