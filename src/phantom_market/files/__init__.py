"""Reading and writing files. Nothing in this package imports JAX."""
