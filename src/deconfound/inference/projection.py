"""Arm means and effects as linear functions of a basis: subgroups, splines of a covariate, or a rule's assignments.

This is the best linear predictor of the conditional average treatment effect (CATE), as in Semenova and Chernozhukov,
"Debiased Machine Learning of Conditional Average Treatment Effects and Other Causal Functions". The predictions are
regressed on the basis. So are the residuals, arm by arm, with the Riesz weights as instruments and any groups as fixed
effects; for indicators of subgroups, that normalises the weights within each.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from deconfound.inference.effects import Means
from deconfound.inference.groups import FixedEffects
from deconfound.inference.intervals import Estimate, by_unit, clusterings, degrees_of_freedom, jackknifed
from deconfound.inference.scores import Scores


@dataclass(frozen=True)
class Joint:
    """Several estimates, with their covariance."""

    values: np.ndarray
    covariance: np.ndarray
    df: np.ndarray

    def __iter__(self) -> Iterator[Estimate]:
        std_errors = np.sqrt(np.diag(self.covariance).clip(0))
        for value, std_error, df in zip(self.values, std_errors, self.df, strict=True):
            yield Estimate(float(value), float(std_error), float(df))

    def mapped(self, matrix: np.ndarray) -> "Joint":
        """Linear combinations. Each pools the degrees of freedom of its parts, by their shares of its variance."""
        parts = matrix**2 * np.diag(self.covariance) + 1e-300
        df = parts.sum(1) / (parts @ (1 / self.df))
        return Joint(matrix @ self.values, matrix @ self.covariance @ matrix.T, df)

    def banded(self, level: float, band_level: float, limit: float = np.inf) -> dict[str, np.ndarray]:
        """The columns that every curve has."""
        low, high = np.transpose([replace(each, limit=limit).interval(level) for each in self])
        band_low, band_high = np.transpose([replace(each, limit=limit).interval(band_level) for each in self])
        return {
            "estimate": self.values.clip(-limit, limit),
            "std_error": np.sqrt(np.diag(self.covariance).clip(0)),
            "ci_low": low,
            "ci_high": high,
            "band_low": band_low,
            "band_high": band_high,
        }


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _inverse(matrix: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The pseudo-inverse, in units where the rows have the sizes `left` and the columns `right`."""
    left, right = (1 / np.where(size > 0, size, np.inf) for size in (left, right))
    return right[:, None] * np.linalg.pinv(left[:, None] * matrix * right, 1e-7) * left


class Projection:
    """`basis` is (row, term), dense or sparse. `coef` is (arm, term): an arm's mean is `coef[arm] @ basis[row]`."""

    def __init__(self, scores: Scores, basis: np.ndarray | sparse.sparray) -> None:
        rows, control, treated = scores.rows, scores.control, scores.treated
        self.scores, self._sparse = scores, sparse.issparse(basis)
        self._basis = sparse.csc_array(basis, dtype=float) if self._sparse else np.asarray(basis, float)
        self._fixed, self._share = FixedEffects.for_outcomes(rows), rows.weight * scores.population
        gram = _dense(self._basis.T @ self._times(self._share))
        self._to_terms = _inverse(gram, np.sqrt(np.diag(gram)), np.sqrt(np.diag(gram)))
        # First the control's level, then each arm's difference from it.
        self._regressors = self._times(rows.observed, *(scores.received[:, arm] * rows.observed for arm in treated))
        own = scores.riesz[:, control]
        self._instruments = self._times(own, *(scores.riesz[:, arm] - own for arm in treated))
        self._weighted = (sparse.csr_array if self._sparse else np.asarray)(self._instruments.T * rows.weight)
        sizes = [np.sqrt(rows.weight @ each**2) for each in (self._instruments, self._regressors)]
        if self._fixed:
            columns = (_dense(self._regressors[:, [j]])[:, 0] for j in range(self._regressors.shape[1]))
            moments = np.stack([self._weighted @ self._within(column) for column in columns], 1)
        else:
            moments = _dense(self._weighted @ self._regressors)
        self._to_shifts = _inverse(moments, *sizes)
        # A term has no contrast if, say, no group holds both of its arms.
        strength = np.abs(np.diag(moments)) / (sizes[0] * sizes[1] + 1e-300)
        self.identified = strength.reshape(-1, len(gram))[1:].min(0) > 1e-6
        self.coef, self._deviation, self._residual = self._solve(scores.predicted, scores.residual)

    def _times(self, *factors: np.ndarray) -> Any:
        blocks = [self._basis * factor.astype(float)[:, None] for factor in factors]
        return sparse.hstack(blocks, "csc") if self._sparse else np.hstack(blocks)

    def _within(self, values: np.ndarray) -> np.ndarray:
        return (self._fixed.within(values) if self._fixed else values) * self.scores.rows.observed

    def _regressed(self, predicted: np.ndarray) -> np.ndarray:
        return (self._to_terms @ (self._basis.T @ (self._share[:, None] * predicted))).T

    def _solve(self, predicted: np.ndarray, residual: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The coefficients, and what they leave of the predictions and of the residuals."""
        shifts = self._to_shifts @ (self._weighted @ self._within(residual))
        residual = residual - self._regressors @ shifts
        if self._fixed:
            predicted = predicted + self._fixed.fitted(residual)[:, None]
        coef, (level, *differences) = self._regressed(predicted), shifts.reshape(predicted.shape[1], -1)
        corrections = level + np.insert(differences, self.scores.control, 0, axis=0)
        return coef + corrections, predicted - self._basis @ coef.T, self._within(residual)

    @cached_property
    def _moves(self) -> np.ndarray:
        """(move, arm, term): independent moves of `coef`, whose variance the rows cannot show."""
        scores, arms = self.scores, np.eye(len(self.coef))
        rivals = () if scores.rivals is None else scores.rivals
        moves = [self._solve(gap, -(gap * scores.received).sum(1) * scores.rows.observed)[0] for gap in rivals]
        moves += [] if scores.drift is None else list(arms[:, :, None] * self._regressed(scores.drift))
        return np.reshape(moves, (-1, *self.coef.shape))

    @cached_property
    def _clusterings(self) -> list[tuple[np.ndarray | None, np.ndarray]]:
        """Each, with the residuals at the size that they would have had without fitting."""
        residual = self._residual * np.sqrt(self.scores.inflation)
        return [
            (cluster, residual / np.sqrt(self._fixed.freedom(cluster).clip(0.1)) if self._fixed else residual)
            for cluster in clusterings(self.scores.rows)
        ]

    def _influence(self, functional: np.ndarray, own: np.ndarray | float = 0.0) -> list[np.ndarray]:
        """Each unit's influence on one estimate, under each clustering. `own` is what rows add to it besides."""
        levers = self._basis @ (self._to_terms @ functional.T)
        plug_in = self._share * np.einsum("ra,ra->r", levers, self._deviation) + own
        size = self._share * (np.abs(levers) @ np.ones(len(functional)))
        direction = np.r_[functional.sum(0), functional[self.scores.treated].ravel()] @ self._to_shifts
        lever = self.scores.rows.weight * self._within(self._instruments @ direction)
        sides = [lever.clip(0), lever.clip(max=0)]  # as a rule two arms, each a weighted mean with its own leverage
        return [
            jackknifed(plug_in, size / (size.sum() + 1e-300), cluster)
            + sum(jackknifed(side * residual, side / (side.sum() or 1), cluster) for side in sides)
            for cluster, residual in self._clusterings
        ]

    def joint(self, functionals: np.ndarray) -> Joint:
        """The estimates `(functional * coef).sum()`, for functionals of the shape (estimate, arm, term)."""
        return self._joint(functionals, map(self._influence, functionals))

    def averages(self, mixtures: Iterable[tuple[np.ndarray, np.ndarray]]) -> tuple[Joint, np.ndarray]:
        """Population means of `(shares * arm means).sum(1) + known`, for each pair of shares (row, arm) and known
        values (row), such as a rule's assignments and its costs. Their functionals come second."""
        share, fitted = self._share / self._share.sum(), self._basis @ self.coef.T
        functionals, influences, offsets = [], [], []
        for shares, known in mixtures:
            values = np.einsum("ra,ra->r", shares, fitted) + known
            functionals.append((self._basis.T @ (share[:, None] * shares)).T)
            influences.append(self._influence(functionals[-1], share * (values - share @ values)))
            offsets.append(share @ known)
        joint = self._joint(np.array(functionals), influences)
        return replace(joint, values=joint.values + offsets), np.array(functionals)

    def _joint(self, functionals: np.ndarray, influences: Iterable[list[np.ndarray]]) -> Joint:
        influence = by_unit([np.stack(sums, 1) for sums in zip(*influences, strict=True)])
        moves = np.tensordot(self._moves, functionals, ((1, 2), (1, 2)))
        df = np.array([degrees_of_freedom(column) for column in influence.T])
        return Joint(np.tensordot(functionals, self.coef), influence.T @ influence + moves.T @ moves, df)

    def contrast(self, arm: int, at: np.ndarray | None = None) -> Joint:
        """An arm's difference from the control: its coefficients, or its values `at` (point, term) of the basis."""
        arms, at = np.eye(len(self.coef)), np.eye(self.coef.shape[1]) if at is None else at
        return self.joint((arms[arm] - arms[self.scores.control])[:, None] * at[:, None, :])

    def means(self, at: np.ndarray, quantity: str) -> Means:
        """All the arms' means at one point of the basis."""
        control, arms = self.scores.control, np.eye(len(self.coef))
        both = self.joint(np.r_[arms, arms - arms[control]][:, :, None] * at)
        values, covariance = both.values[: len(arms)], both.covariance[: len(arms), : len(arms)]
        binary = self.scores.binary and quantity == "risk"
        df, contrast_df = np.split(both.df, 2)
        return Means(
            values.clip(0, 1) if binary else values,
            covariance,
            df,
            contrast_df,
            control=control,
            binary=binary,
            quantity=quantity,
        )
