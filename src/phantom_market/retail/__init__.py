"""The tool for shops, from a sales export to a price list and a measured gain. It needs no JAX."""
