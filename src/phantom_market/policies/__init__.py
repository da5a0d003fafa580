"""What a policy is, and the baselines, which need no training."""
