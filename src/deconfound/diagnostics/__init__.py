"""Checks on an estimate. Each gives a tidy table whose `attrs["verdict"]` says in words what it shows."""
