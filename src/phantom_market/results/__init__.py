"""Makes statistics, plots and reports from stored results, without importing JAX or Brax."""
