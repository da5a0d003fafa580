"""Reads and writes markets files."""
