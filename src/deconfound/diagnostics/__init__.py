"""Checks on an estimate, computed when asked. Each gives a tidy table and findings that say what it shows."""
