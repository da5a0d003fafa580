"""`compete`, which plays policies against each other in marketplaces, and checks them for collusion."""
