"""How the rows were drawn, and so which sums of them are independent."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from deconfound.study.rows import Rows

# A unit with all of a mean's weight cannot be left out. This floor on one minus leverage keeps its term finite.
LEAST_UNLEVERED = 0.2
FEWEST_DF = 3  # with fewer, Student's t has no variance


@dataclass(frozen=True)
class Sampling:
    """Each field numbers the rows' levels from 0. Sampling weights are part of the influence functions."""

    cluster: np.ndarray | None = None
    crossing: np.ndarray | None = None  # a second clustering, across the first
    strata: np.ndarray | None = None  # each of which holds whole clusters

    @classmethod
    def of(cls, rows: Rows) -> Self:
        return cls(rows.cluster, rows.crossing, rows.strata)

    @property
    def clusterings(self) -> list[np.ndarray | None]:
        """The first, which may be None for independent rows, and any second."""
        return [self.cluster] if self.crossing is None else [self.cluster, self.crossing]

    @property
    def sums(self) -> list[np.ndarray | None]:
        """The partitions whose totals `combined` takes: the clusterings, and with two of them their cells."""
        if self.cluster is None or self.crossing is None:
            return [self.cluster]
        cells = pd.factorize(self.cluster.astype(np.int64) * (self.crossing.max() + 1) + self.crossing)[0]
        return [self.cluster, self.crossing, cells]

    def left_out(self, influence: np.ndarray, leverage: np.ndarray) -> np.ndarray:
        """The jackknife's influence, u / (1 - h), where h is the total `leverage` of the row's unit.

        A row's leverage is its share of the weighted mean that `influence` belongs to. This is the correction for few
        or dominant units. A stratified sample has its own, n / (n - 1) within each stratum.
        """
        if self.strata is not None and self.cluster is not None:
            return influence
        totals = [leverage if each is None else np.bincount(each, leverage)[each] for each in self.clusterings]
        return (influence.T / (1 - np.max(totals, 0)).clip(LEAST_UNLEVERED, 1)).T

    def units(self, influence: np.ndarray) -> np.ndarray:
        """(unit, estimate) from (row, estimate), such that the units' cross-products are the covariance."""
        return self.combined([totals_by(influence, each) for each in self.sums])

    def combined(self, totals: list[np.ndarray]) -> np.ndarray:
        """The same from the totals within each of `sums`."""
        if len(totals) > 1:
            return _two_way(*totals)
        return totals[0] if self.strata is None else _stratified(totals[0], self._strata_of_units())

    def degrees_of_freedom(self, units: np.ndarray) -> np.ndarray:
        """For each column: a survey's customary units less strata, or else Satterthwaite's."""
        if self.strata is not None and self.cluster is not None:
            return np.full(units.shape[1], max(len(units) - len(np.unique(self.strata)), 1.0))
        return np.array([_satterthwaite(column) for column in units.T])

    def _strata_of_units(self) -> np.ndarray:
        assert self.strata is not None
        if self.cluster is None:
            return self.strata
        strata = np.zeros(self.cluster.max() + 1, int)
        strata[self.cluster] = self.strata
        return strata


def totals_by(values: np.ndarray, levels: np.ndarray | None) -> np.ndarray:
    """The rows' sums within each level. With no levels each row stands alone."""
    if levels is None:
        return values
    if values.ndim == 1:
        return np.bincount(levels, values)
    return np.stack([np.bincount(levels, column) for column in values.T], 1)


def square_root(covariance: np.ndarray) -> np.ndarray:
    """The symmetric root, of the positive part."""
    size, axes = np.linalg.eigh(covariance)
    return axes * np.sqrt(size.clip(0)) @ axes.T


def _stratified(totals: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """V = sum over strata of n / (n - 1) sum (u - mean u)², for units drawn with replacement.

    A stratum's only unit is measured from the mean of all units, which is 0. That is conservative, and is the rule
    "adjust" of R's survey.
    """
    sizes = np.bincount(strata)[strata][:, None]
    means = totals_by(totals, strata)[strata] / sizes
    return np.where(sizes > 1, (totals - means) * np.sqrt(sizes / (sizes - 1).clip(1)), totals)


def _two_way(first: np.ndarray, second: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """V = V(first) + V(second) - V(cells), and in no direction less than any of the three.

    See Cameron, Gelbach and Miller, "Robust Inference with Multiway Clustering". The units of the clustering that
    matters more are stretched to give it, so that they also give the degrees of freedom.
    """
    root = square_root(cells.T @ cells)
    identity = np.eye(len(root))
    whitened = [each @ np.linalg.pinv(root, 1e-7, hermitian=True) for each in (first, second)]
    excess = [square_root(each.T @ each - identity) for each in whitened]
    main = max(whitened, key=lambda each: (each**2).sum())
    main = np.pad(main, ((0, max(len(root) - len(main), 0)), (0, 0)))
    left, _, right = np.linalg.svd(main, full_matrices=False)
    return left @ right @ square_root(identity + sum(each @ each for each in excess)) @ root


def _satterthwaite(units: np.ndarray) -> float:
    """df = 2 V² / var(V), for V = sum u². It is small when a handful of units make up the variance."""
    squares = np.square(units, dtype=float)
    squares /= squares.sum() + 1e-300  # or their squares could underflow
    total = squares.sum()
    squares -= total / len(squares)
    return float(np.clip(2 * total**2 / (squares @ squares + 1e-300), FEWEST_DF, max(len(units) - 2, FEWEST_DF)))
