"""Cubic splines in the dose, with knots that follow the data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from deconfound.formulas import one_step
from deconfound.records import saved_as

PIECES = 12  # to begin with. A penalty keeps them from following noise, and more are added where the data need them
HEAPED = 3  # times its even share: the most of the knots that the gap between two doses gets by their ranks
TRIMMED = 0.01  # of the doses at either end, in the curve's average slope: few kinds of row have them
SLOPE_ROWS = 100_000  # over which that slope is averaged, at most twice as many
GAUSS_NODES = (0.2113, 0.7887)  # which integrate a piece's squared curvature exactly


@saved_as("dose basis")
@dataclass(frozen=True)
class DoseBasis:
    """Beyond the outer knots every function continues as a straight line."""

    grid: np.ndarray  # where the models are asked for their curve: the knots, and if `has_middles` those of the pieces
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
        even = np.diff(soft) / np.ptp(soft)
        # A heap of equal doses must not draw knots into the gap beside it, where their slopes would be all noise.
        by_rank = np.minimum(np.diff(rank) / np.ptp(rank), HEAPED * np.maximum(even, 1 / len(even)))
        place = np.r_[0, (by_rank / by_rank.sum() + even).cumsum()]
        return cls(np.interp(np.linspace(0, 2, 2 * PIECES + 1), place, values), atom)

    @property
    def points(self) -> np.ndarray:
        return self.grid if self.atom is None else np.r_[self.grid, self.atom]

    @property
    def has_middles(self) -> bool:
        """If not, there are few doses, and each is a knot."""
        return len(self.grid) > PIECES

    @property
    def refined(self) -> bool:
        return len(self.grid) > 2 * PIECES + 1

    @property
    def size(self) -> int:
        return len(self._knots) + 2 + (self.atom is not None)

    @property
    def bends(self) -> int:
        """The rank of `roughness`."""
        return len(self._knots)

    @property
    def constant(self) -> np.ndarray:
        """The coefficients of the function 1."""
        return self.fit.sum(1)

    def split(self, pieces: list[int]) -> Self:
        """With a knot at the middle of each of these."""
        halves = 2 * np.repeat(pieces, 2) + np.tile([0, 1], len(pieces))
        middles = (self.grid[halves] + self.grid[halves + 1]) / 2
        return type(self)(np.insert(self.grid, halves + 1, middles), self.atom)

    def clip(self, doses: np.ndarray) -> np.ndarray:
        return doses.clip(self.points.min(), self.points.max())

    @cached_property
    def _knots(self) -> np.ndarray:
        inner = self.grid[::2] if self.has_middles else self.grid
        return (inner - self.grid[0]) / np.ptp(self.grid)

    def _spline_of(self, coef: np.ndarray) -> Any:
        from scipy.interpolate import BSpline  # slow to import, and only a dose needs it

        return BSpline(np.r_[0, 0, 0, self._knots, 1, 1, 1], coef, 3)

    @cached_property
    def _spline(self) -> Any:
        return self._spline_of(np.eye(len(self._knots) + 2))

    def _extended(self, spline: Any, doses: np.ndarray) -> np.ndarray:
        unit = (doses - self.grid[0]) / np.ptp(self.grid)
        inside = unit.clip(0, 1)
        beyond = unit != inside
        values = spline(inside)
        values[beyond] += (spline(inside[beyond], 1).T * (unit - inside)[beyond]).T
        return values

    def __call__(self, doses: np.ndarray) -> np.ndarray:
        values = self._extended(self._spline, doses)
        return values if self.atom is None else np.c_[values, doses == self.atom]

    @one_step
    def evaluate(self, coef: np.ndarray, doses: np.ndarray) -> np.ndarray:
        """`self(doses) @ coef`, without the matrix."""
        values = self._extended(self._spline_of(coef[: len(self._knots) + 2]), doses)
        return values if self.atom is None else values + coef[-1] * (doses == self.atom)

    def slopes(self, doses: np.ndarray) -> np.ndarray:
        values = self._spline(((doses - self.grid[0]) / np.ptp(self.grid)).clip(0, 1), 1) / np.ptp(self.grid)
        return values if self.atom is None else np.c_[values, np.zeros(len(doses))]

    def mean_slope(self, t: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """The functional that averages a curve's slope over the doses received, the extremes aside."""
        spread = np.flatnonzero(t != self.atom)
        spread = spread[:: 1 + len(spread) // SLOPE_ROWS]
        low, high = np.quantile(t[spread], [TRIMMED, 1 - TRIMMED])
        weight = weight[spread] * (t[spread] >= low) * (t[spread] <= high)
        return weight @ self.slopes(t[spread]) / weight.sum()

    @cached_property
    def roughness(self) -> np.ndarray:
        """Squared curvature, with each piece measured on its own width. Lines and the atom cost nothing."""
        left = self._knots[:-1]
        width = np.diff(self._knots)
        nodes = [self._spline(left + width * at, 2) * width[:, None] ** 2 for at in GAUSS_NODES]
        penalty = sum(node.T @ node for node in nodes) / 2
        return np.pad(penalty, (0, self.atom is not None))

    @cached_property
    def fit(self) -> np.ndarray:
        """The matrix that turns a function's values at `points` into coefficients."""
        values = self(self.points)
        return np.linalg.solve(values.T @ values + 1e-6 * self.roughness, values.T)
