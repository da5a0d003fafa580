"""Several sellers of the same products, each with a market of its own, and the prices by which to judge them."""
