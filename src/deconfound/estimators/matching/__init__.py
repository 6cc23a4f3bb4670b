"""Nearest-neighbour matching."""
