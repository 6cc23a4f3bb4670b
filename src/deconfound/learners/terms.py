"""A term is a product of a few factors, each a power, hinge, step or sigmoid of one column."""

import numpy as np

POWER, ABOVE, BELOW, OVER, UNDER, SOFT = range(6)
Factor = tuple[int, int, float]  # column, shape, and the exponent or knot
Term = tuple[Factor, ...]  # in the order of the columns


def factor(values: np.ndarray, shape: int, at: float | np.ndarray) -> np.ndarray:
    if shape == POWER:
        return values if at == 1 else values * values if at == 2 else values * values * values
    if shape == SOFT:
        return np.tanh(1.5 * (values - at))
    if shape in (ABOVE, BELOW):
        return np.maximum(values - at if shape == ABOVE else at - values, 0)
    return (values > at if shape == OVER else values <= at).astype(np.float32)
