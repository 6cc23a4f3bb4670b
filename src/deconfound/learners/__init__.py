"""Models of the outcome and the treatment, and cross-fitting. NumPy in, NumPy out."""
