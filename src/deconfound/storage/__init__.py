"""Saved results: a written schema, the file that follows it, and a reader for each released version."""
