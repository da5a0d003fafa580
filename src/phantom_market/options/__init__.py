"""Options: one description serves a flag, a config key and a keyword. Nothing here imports JAX."""
