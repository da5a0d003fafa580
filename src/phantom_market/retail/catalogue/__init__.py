"""Reads the `--catalogue` of products on sale today, and checks it against the sales."""
