"""Run a method on a study, and gather everything that a result holds."""
