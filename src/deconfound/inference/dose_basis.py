"""Cubic splines in the dose, with knots that follow the data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from deconfound.records import saved_as

PIECES = 12
GRID_POINTS = 25


@saved_as("dose basis")
@dataclass(frozen=True)
class DoseBasis:
    """Beyond the outer knots every function continues as a straight line."""

    grid: np.ndarray  # where the models are asked for their curve; every second point is a knot
    atom: float | None  # a dose with a column of its own, so that the curve may jump there

    @classmethod
    def of(cls, t: np.ndarray, atom: float | None) -> Self:
        spread = t if atom is None else t[t != atom]
        values = np.unique(spread)
        if len(values) <= PIECES:  # between a few doses there is nothing to learn but a smooth join
            return cls(values, atom)
        # Halfway between quantiles, which starve the tails, and even steps, which outliers waste.
        values = np.unique(np.quantile(spread, np.linspace(0, 1, 2001), method="nearest")[1:-1])
        ordered = np.sort(spread)
        rank = (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / (2 * len(ordered))
        soft = np.arcsinh((values - np.median(spread)) / (np.mean(np.abs(values - np.median(values))) or 1))
        place = (rank - rank[0]) / np.ptp(rank) + (soft - soft[0]) / np.ptp(soft)
        return cls(np.interp(np.linspace(0, 2, GRID_POINTS), place, values), atom)

    @property
    def points(self) -> np.ndarray:
        return self.grid if self.atom is None else np.r_[self.grid, self.atom]

    @cached_property
    def _knots(self) -> np.ndarray:
        inner = self.grid[::2] if len(self.grid) == GRID_POINTS else self.grid
        return (inner - self.grid[0]) / np.ptp(self.grid)

    @cached_property
    def _spline(self) -> Any:
        from scipy.interpolate import BSpline

        return BSpline(np.r_[0, 0, 0, self._knots, 1, 1, 1], np.eye(len(self._knots) + 2), 3)

    def __call__(self, doses: np.ndarray) -> np.ndarray:
        unit = (doses - self.grid[0]) / np.ptp(self.grid)
        inside = unit.clip(0, 1)
        values, beyond = self._spline(inside), unit != inside
        values[beyond] += self._spline(inside[beyond], 1) * (unit - inside)[beyond, None]
        return values if self.atom is None else np.c_[values, doses == self.atom]

    def slopes(self, doses: np.ndarray) -> np.ndarray:
        values = self._spline(((doses - self.grid[0]) / np.ptp(self.grid)).clip(0, 1), 1) / np.ptp(self.grid)
        return values if self.atom is None else np.c_[values, np.zeros(len(doses))]

    def mean_slope(self, t: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """The functional that averages a curve's slope over the doses received, the extremes aside."""
        spread = np.flatnonzero(t != self.atom)
        spread = spread[:: 1 + len(spread) // 100_000]
        low, high = np.quantile(t[spread], [0.01, 0.99])
        weight = weight[spread] * (t[spread] >= low) * (t[spread] <= high)
        return weight @ self.slopes(t[spread]) / weight.sum()

    @cached_property
    def roughness(self) -> np.ndarray:
        """Squared curvature, with each piece measured on its own width. Lines and the atom cost nothing."""
        left, width = self._knots[:-1], np.diff(self._knots)
        nodes = [self._spline(left + width * at, 2) * width[:, None] ** 2 for at in (0.2113, 0.7887)]
        penalty = sum(node.T @ node for node in nodes) / 2
        return np.pad(penalty, (0, self.atom is not None))

    @cached_property
    def fit(self) -> np.ndarray:
        """The matrix that turns a function's values at `points` into coefficients."""
        values = self(self.points)
        return np.linalg.solve(values.T @ values + 1e-6 * self.roughness, values.T)
