"""A term is a product of a few factors, each a power, hinge, step or sigmoid of one column."""

from collections.abc import Sequence
from itertools import groupby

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


class Products:
    """The values of many terms at once, in a few calls to NumPy for each shape."""

    def __init__(self, terms: Sequence[Term], bounds: tuple[np.ndarray, np.ndarray] | None = None) -> None:
        """Squares and cubes are held flat beyond their columns' `bounds`."""

        def kind(item: Factor) -> tuple[int, float]:
            return item[1], item[2] if item[1] == POWER else 0

        factors = sorted({item for term in terms for item in term}, key=lambda item: (kind(item), item))
        row = {item: k for k, item in enumerate(factors, 1)}  # row 0 holds ones
        depth = max([1, *map(len, terms)])
        self.rows = np.array([[row[term[k]] if k < len(term) else 0 for term in terms] for k in range(depth)], int)
        self.kinds = []
        for (shape, power), group in groupby(factors, kind):
            columns, _, knots = map(np.array, zip(*group, strict=True))
            ends = [end[columns, None] for end in bounds] if bounds and power > 1 else None
            self.kinds.append((columns, ends, shape, power or knots.astype(np.float32)[:, None]))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(term, row)"""
        factors = [np.ones((1, len(x)), np.float32)]
        for columns, ends, shape, at in self.kinds:
            values = x.T[columns]
            factors.append(factor(np.minimum(np.maximum(values, ends[0]), ends[1]) if ends else values, shape, at))
        table = np.concatenate(factors)
        out = table.take(self.rows[0], 0)
        for rows in self.rows[1:]:
            out *= table.take(rows, 0)
        return out
