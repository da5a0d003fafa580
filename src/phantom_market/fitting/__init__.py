"""From a shop's own data: markets from sales, and kernels and the agents' share from a click log. No JAX here."""
