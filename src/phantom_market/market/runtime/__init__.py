"""How JAX is set up and compiles, for the market and for everything that runs it."""
