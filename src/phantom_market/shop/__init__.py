"""What a shop knows and does: its catalogue, its traffic, the session kernels, observations and actions."""
