"""Holds what a shop knows and does: its catalogue, traffic, sessions, observations and actions."""
