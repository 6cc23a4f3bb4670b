"""Estimates with their uncertainty. Nothing else computes a variance, an interval, a band or a joint test.

An estimate's error is the sum of the rows' influence, u, plus allowances for biases that rows cannot show. Each
allowance is a list of independent moves, m, of one standard deviation. So its variance is

    V = sum over independent units of (sum of u)²  +  sum of m².
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from scipy.linalg import block_diag

from deconfound.inference.sampling import Sampling, square_root, totals_by
from deconfound.records import saved_as

SAMPLING = "sampling"  # the name of the first part of a variance
DRAWS = 20_000  # which give a band's critical value to about 0.01
BUCKETS = 2000  # of a count sketch, which give correlations to about 0.02


def quantile(level: float, df: float) -> float:
    """Student's two-sided critical value."""
    return float(special.stdtrit(df, 0.5 + level / 2))


@dataclass(frozen=True)
class Estimate:
    """One of some `Estimates`."""

    value: float
    std_error: float
    df: float
    limit: float = np.inf  # the most that it can be, either way: 1 for a difference of risks

    def interval(self, level: float) -> tuple[float, float]:
        margin = quantile(level, self.df) * self.std_error
        return float(max(self.value - margin, -self.limit)), float(min(self.value + margin, self.limit))

    @property
    def p_value(self) -> float:
        return float(2 * special.stdtr(self.df, -abs(self.value) / max(self.std_error, 1e-300)))


@saved_as("covariance")
@dataclass(frozen=True)
class Covariance:
    """Sampling error without the rows."""

    matrix: np.ndarray
    df: np.ndarray

    def mapped(self, jacobian: np.ndarray) -> "Covariance":
        """Each combination pools the degrees of freedom of its parts, by their shares of its variance."""
        parts = jacobian**2 * np.diag(self.matrix) + 1e-300
        return Covariance(jacobian @ self.matrix @ jacobian.T, parts.sum(1) / (parts @ (1 / self.df)))

    @property
    def summed(self) -> Self:
        return self


@dataclass(frozen=True)
class Influence:
    """Sampling error row by row."""

    rows: np.ndarray  # (row, estimate), with the rows' weights: a column sums to its estimate's error
    sampling: Sampling
    most_df: np.ndarray  # for each estimate, what its design allows: one that rests on two clusters has 1

    def mapped(self, jacobian: np.ndarray) -> "Influence":
        most_df = np.where(jacobian != 0, self.most_df, np.inf).min(1)
        return Influence(self.rows @ jacobian.T.astype(self.rows.dtype), self.sampling, most_df)

    @cached_property
    def summed(self) -> Covariance:
        found = _of_units(self.sampling.units(self.rows), self.sampling)
        return replace(found, df=np.minimum(found.df, self.most_df))


def _of_units(units: np.ndarray, sampling: Sampling) -> Covariance:
    return Covariance((units.T @ units).astype(float), sampling.degrees_of_freedom(units))


@saved_as("estimates")
@dataclass(frozen=True)
class Estimates:
    """Values that err together. Only those `without_rows` can be saved."""

    values: np.ndarray
    error: Influence | Covariance
    allowances: dict[str, np.ndarray] = field(default_factory=dict)  # by name, (move, estimate)
    labels: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, values: ArrayLike, influence: np.ndarray, sampling: Sampling, labels: Sequence[str] = ()) -> Self:
        """`influence` is (row, estimate), or a vector for one estimate. Each column sums to its estimate's error."""
        values = np.atleast_1d(np.asarray(values, float))
        error = Influence(influence.reshape(len(influence), -1), sampling, np.full(len(values), np.inf))
        return cls(values, error, {}, list(labels))

    @classmethod
    def of_blocks(cls, values: np.ndarray, blocks: Iterable[tuple[slice, np.ndarray]], sampling: Sampling) -> Self:
        """From the influence of some rows at a time, where all would be too large. The rows are not kept."""
        if sampling.cluster is None and sampling.strata is not None:
            return cls.of(values, np.concatenate([block for _, block in blocks]), sampling).without_rows()
        if sampling.cluster is None:
            parts = [_of_units(block, sampling) for _, block in blocks]
            variances = np.array([np.diag(each.matrix) + 1e-150 for each in parts])
            df = variances.sum(0) ** 2 / (variances**2 / [each.df for each in parts]).sum(0)  # Welch's
            return cls(values, Covariance(np.sum([each.matrix for each in parts], 0), df))
        partitions = [each for each in sampling.sums if each is not None]
        totals = [np.zeros((each.max() + 1, len(values))) for each in partitions]
        for rows, block in blocks:
            for total, levels in zip(totals, partitions, strict=True):
                np.add.at(total, levels[rows], block)
        return cls(values, _of_units(sampling.combined(totals), sampling))

    @classmethod
    def stack(cls, parts: Sequence["Estimates"]) -> Self:
        """Estimates from the same rows as one. The parts' allowances are taken to be independent."""
        influence = np.hstack([each.influence for each in parts])
        most_df = np.concatenate([each._by_row.most_df for each in parts])
        return cls._joined(parts, Influence(influence, parts[0].sampling, most_df))

    @classmethod
    def stack_lean(cls, parts: Iterable["Estimates"]) -> Self:
        """As `stack(parts).without_rows()`, holding one part's rows at a time: for the many times of a curve.

        Variances are exact, and so are covariances within a part. Those between parts come from a count sketch.
        """
        kept: list[Estimates] = []
        sketches = []
        for part in parts:
            units = part.sampling.units(part.influence)
            error = _of_units(units, part.sampling)
            if part.sampling.crossing is not None:  # those units are not the same from part to part
                units = np.vstack([totals_by(part.influence, each) for each in part.sampling.clusterings])
            if not kept:
                signs = np.random.default_rng(0).choice([-1.0, 1.0], len(units))
            starts = np.arange(0, len(units), 1 + len(units) // BUCKETS)
            sketches.append(np.add.reduceat(units.T * signs, starts, axis=1))
            kept.append(replace(part, error=error))
        roots = [_matched(sketch, each.error.summed.matrix) for sketch, each in zip(sketches, kept, strict=True)]
        root = np.vstack(roots)
        return cls._joined(kept, Covariance(root @ root.T, np.concatenate([each.df for each in kept])))

    @classmethod
    def _joined(cls, parts: Sequence["Estimates"], error: Influence | Covariance) -> Self:
        names = dict.fromkeys(name for each in parts for name in each.allowances)
        allowances = {
            name: block_diag(*(each.allowances.get(name, np.zeros((0, len(each)))) for each in parts)) for name in names
        }
        labels = [label for each in parts for label in each.labels] if all(each.labels for each in parts) else []
        return cls(np.concatenate([each.values for each in parts]), error, allowances, labels)

    def allowing(self, allowances: Mapping[str, ArrayLike]) -> Self:
        """With further allowances for bias: by name, one move of the values or several independent ones."""
        joined = dict(self.allowances)
        for name, moves in allowances.items():
            moves = np.reshape(np.asarray(moves, float), (-1, len(self)))
            if moves.any():
                joined[name] = np.vstack([joined[name], moves]) if name in joined else moves
        return replace(self, allowances=joined)

    def with_most_df(self, most_df: ArrayLike) -> Self:
        """With a limit on each one's degrees of freedom, which passes to whatever is made of it."""
        return replace(self, error=replace(self._by_row, most_df=np.broadcast_to(most_df, len(self)).astype(float)))

    def without_rows(self) -> Self:
        return replace(self, error=self.error.summed)

    def transform(self, values: ArrayLike, jacobian: ArrayLike, labels: Sequence[str] = ()) -> Self:
        """The delta method, for a function with these values and this (new, old) derivative."""
        jacobian = np.atleast_2d(np.asarray(jacobian, float))
        allowances = {name: moves @ jacobian.T for name, moves in self.allowances.items()}
        return type(self)(np.atleast_1d(np.asarray(values, float)), self.error.mapped(jacobian), allowances, [*labels])

    def contrast(self, matrix: ArrayLike, labels: Sequence[str] = ()) -> Self:
        """Linear combinations: one for each row of the (new, old) matrix."""
        matrix = np.atleast_2d(np.asarray(matrix, float))
        return self.transform(matrix @ self.values, matrix, labels)

    def project(self, basis: np.ndarray, weight: np.ndarray | None = None, labels: Sequence[str] = ()) -> Self:
        """The coefficients of the values' least-squares fit on an (estimate, term) basis."""
        weighted = basis.T if weight is None else basis.T * weight
        return self.contrast(np.linalg.pinv(weighted @ basis) @ weighted, labels)

    def take(self, places: ArrayLike) -> Self:
        """Some of them, by their numbers or by a mask."""
        places = np.arange(len(self))[np.asarray(places)]
        if isinstance(self.error, Influence):
            error: Influence | Covariance = replace(
                self.error, rows=self.error.rows[:, places], most_df=self.error.most_df[places]
            )
        else:
            error = Covariance(self.error.matrix[np.ix_(places, places)], self.error.df[places])
        allowances = {name: moves[:, places] for name, moves in self.allowances.items()}
        return type(self)(self.values[places], error, allowances, [self.labels[k] for k in places if self.labels])

    def ratio(self, numerator: int, denominator: int) -> Self:
        top, bottom = self.values[[numerator, denominator]]
        unit = np.eye(len(self))
        return self.transform(top / bottom, (unit[numerator] - top / bottom * unit[denominator]) / bottom)

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Estimate]:
        for value, std_error, df in zip(self.values, self.std_errors, self.df, strict=True):
            yield Estimate(float(value), float(std_error), float(df))

    def __getitem__(self, which: int | str) -> Estimate:
        k = self.labels.index(which) if isinstance(which, str) else which
        return Estimate(float(self.values[k]), float(self.std_errors[k]), float(self.df[k]))

    @property
    def _by_row(self) -> Influence:
        assert isinstance(self.error, Influence), "the rows were not kept"
        return self.error

    @property
    def influence(self) -> np.ndarray:
        return self._by_row.rows

    @property
    def sampling(self) -> Sampling:
        return self._by_row.sampling

    @cached_property
    def covariance(self) -> np.ndarray:
        return self.error.summed.matrix + sum(moves.T @ moves for moves in self.allowances.values())

    @property
    def std_errors(self) -> np.ndarray:
        return np.sqrt(np.diag(self.covariance).clip(0))

    @property
    def df(self) -> np.ndarray:
        return self.error.summed.df

    def variance_parts(self) -> dict[str, np.ndarray]:
        """Each estimate's variance from sampling, and then from each allowance."""
        allowed = {name: (moves**2).sum(0) for name, moves in self.allowances.items()}
        return {SAMPLING: np.diag(self.error.summed.matrix)} | allowed

    def intervals(self, level: float, limit: float = np.inf) -> np.ndarray:
        """(2, estimate): the lower ends, and the upper."""
        margin = special.stdtrit(self.df, 0.5 + level / 2) * self.std_errors
        return np.array([self.values - margin, self.values + margin]).clip(-limit, limit)

    def band_level(self, level: float, basis: np.ndarray | None = None) -> float:
        """The pointwise level at which all the intervals hold together with probability `level`.

        With a (point, estimate) `basis`, they are the intervals of a curve that has these coefficients. The critical
        value is that of a Gaussian multiplier bootstrap. Its draws are fixed, so the answer is too.
        """
        if not np.isfinite(self.covariance).all():
            return level
        root = square_root(self.covariance) if basis is None else basis @ square_root(self.covariance)
        if len(root) < 2:
            return level
        unit = root / (np.linalg.norm(root, axis=1, keepdims=True) + 1e-300)
        draws = np.random.default_rng(0).standard_normal((DRAWS, len(self))).astype(np.float32)
        largest = np.abs(unit.astype(np.float32) @ draws.T).max(0).astype(float)
        return max(level, float(2 * special.ndtr(np.quantile(largest, level)) - 1))

    def studentised(self) -> Self:
        """In units of their standard errors, which a band of estimates on very different scales needs."""
        return self.contrast(np.diag(1 / (self.std_errors + 1e-150)), self.labels)

    def columns(self, level: float, band_level: float | None = None, limit: float = np.inf) -> dict[str, np.ndarray]:
        """What every table of a curve has. By default the band holds for just these estimates."""
        low, high = self.intervals(level, limit)
        band_low, band_high = self.intervals(band_level or self.band_level(level), limit)
        return {
            "estimate": self.values.clip(-limit, limit),
            "std_error": self.std_errors,
            "ci_low": low,
            "ci_high": high,
            "band_low": band_low,
            "band_high": band_high,
        }

    def p_all_zero(self) -> float:
        """Wald's test, with Hotelling's allowance for an estimated covariance."""
        wald, count = self.wald()
        return _hotelling(wald, count, self._pooled_df())

    def p_all_equal(self, *, independent: bool = False) -> float:
        """The same for their differences; with Welch's allowance if the estimates share no units."""
        wald, count = self.without_rows().contrast(np.diff(np.eye(len(self)), axis=0)).wald()
        if not independent:
            return _hotelling(wald, count, self._pooled_df())
        df = self._pooled_df() * (count + 2) / 3
        return float(special.fdtrc(count, df, wald / count / (1 + 2 * (count - 1) / (3 * df))))

    def wald(self) -> tuple[float, int]:
        """Wald's statistic, and the number of estimates that are not functions of the others."""
        scale = self.std_errors + 1e-150
        size, axes = np.linalg.eigh(self.covariance / np.outer(scale, scale))
        free = size > 1e-10
        return float(((self.values / scale @ axes[:, free]) ** 2 / size[free]).sum()), max(int(free.sum()), 1)

    def _pooled_df(self) -> float:
        return float(len(self) / (1 / self.df).sum())

    def ratio_set(self, numerator: int, denominator: int, level: float) -> list[tuple[float, float]]:
        """Fieller's confidence set, {r: (a - r b)² <= c² var(a - r b)}. For an instrument it is Anderson and Rubin's.

        It holds however near zero the denominator is. Its pieces are one interval, two half-lines or the whole line.
        """
        pair = [numerator, denominator]
        df = self.ratio(numerator, denominator).df[0]
        form = np.outer(self.values[pair], self.values[pair])
        form -= quantile(level, df) ** 2 * self.covariance[np.ix_(pair, pair)]
        discriminant = form[0, 1] ** 2 - form[0, 0] * form[1, 1]
        if form[1, 1] <= 0 and discriminant <= 0:
            return [(-np.inf, np.inf)]
        half = np.sqrt(max(discriminant, 0))
        low, high = sorted(float((form[0, 1] + side * half) / form[1, 1]) for side in (-1, 1))
        return [(low, high)] if form[1, 1] > 0 else [(-np.inf, low), (high, np.inf)]


def _hotelling(wald: float, count: int, df: float) -> float:
    left = max(df - count + 1, 2)
    return float(special.fdtrc(count, left, wald / count * left / (left + count - 1)))


def _matched(sketch: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The nearest (estimate, bucket) root that has exactly this covariance."""
    sketch = np.pad(sketch, ((0, 0), (0, BUCKETS - sketch.shape[1])))
    left, _, right = np.linalg.svd(sketch, full_matrices=False)
    return square_root(covariance) @ left @ right


def effective_size(weight: np.ndarray) -> float:
    """Kish's: the number of equal weights that would be as precise."""
    return float(weight.sum() ** 2 / (weight @ weight + 1e-300))
