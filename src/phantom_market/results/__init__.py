"""Statistics, plots and reports from stored files. Nothing in this package imports JAX or Brax."""
