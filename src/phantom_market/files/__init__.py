"""This package reads and writes files. Importing it does not import JAX."""
