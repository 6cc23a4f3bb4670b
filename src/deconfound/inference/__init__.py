"""From per-row scores to effects, curves and bands; matching and its variance. No JAX."""
