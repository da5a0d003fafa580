"""From a demand fit to the next prices, within the shop's rules and structure."""
