"""What a shop gets from its sales: next prices, and a test of the fit and the policy on its own past."""
