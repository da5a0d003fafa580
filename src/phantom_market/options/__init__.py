"""Options: what they are, their defaults, and how they are checked. Nothing here imports JAX."""
