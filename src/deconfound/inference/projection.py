"""From `Scores` to `Estimates`: arm means as linear functions of a basis B.

The basis is a constant for the headline; or else subgroups' indicators, splines of a covariate or a rule's assignments.
That is the best linear predictor of the conditional average treatment effect (CATE), as in Semenova and Chernozhukov,
"Debiased Machine Learning of Conditional Average Treatment Effects and Other Causal Functions".
Two regressions give it:

    r = sum over arms of D_a B d_a + (groups' effects) + e,   with the Riesz weights times B as instruments;
    m_a + B d_a + (groups' effects) = B b_a + (deviation),    over the population.

Here r is the held-out residual, D_a the arm's indicator and m_a its prediction. With a constant basis and no groups,
b_a is the augmented inverse probability weighted mean, with weights normalised in each arm.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from deconfound.inference.estimates import Estimates
from deconfound.inference.groups import FixedEffects
from deconfound.inference.sampling import Sampling
from deconfound.inference.scores import Scores


class Fitted(NamedTuple):
    """The two regressions, for one outcome."""

    coef: np.ndarray  # (arm, term): b
    deviation: np.ndarray  # (row, arm)
    residual: np.ndarray  # e
    group_effects: np.ndarray  # each row's


@dataclass(frozen=True)
class _Lever:
    """An estimate as a weighted sum of predictions and residuals. The weights do not depend on the outcome."""

    predictions: np.ndarray  # (row, arm)
    residuals: np.ndarray

    def influence(self, fitted: Fitted, residual: np.ndarray) -> np.ndarray:
        return np.einsum("ra,ra->r", self.predictions, fitted.deviation) + self.residuals * residual


def indicator_basis(codes: np.ndarray) -> sparse.csc_array:
    """(row, group), from the number of each row's group."""
    return sparse.csc_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _inverse(matrix: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The pseudo-inverse, in units where the rows have the sizes `left` and the columns `right`."""
    left, right = (1 / np.where(size > 0, size, np.inf) for size in (left, right))
    return right[:, None] * np.linalg.pinv(left[:, None] * matrix * right, 1e-7) * left


def _shares(weight: np.ndarray) -> np.ndarray:
    return weight / (weight.sum() or 1)


class Projection:
    """`basis` is (row, term), dense or sparse. `coef` is (arm, term): an arm's mean is `coef[arm] @ basis[row]`."""

    def __init__(self, scores: Scores, basis: np.ndarray | sparse.sparray) -> None:
        rows = scores.rows
        self.scores = scores
        self._sparse = sparse.issparse(basis)
        self._basis = sparse.csc_array(basis, dtype=float) if self._sparse else np.asarray(basis, float)
        self._observed = rows.observed
        self._groups = FixedEffects.of(rows)
        self._sampling = Sampling.of(rows)
        self._population = rows.weight * scores.population

        gram = _dense(self._basis.T @ self._times(self._population))
        self._to_terms = _inverse(gram, np.sqrt(np.diag(gram)), np.sqrt(np.diag(gram)))

        # First the control's level, then each arm's difference from it.
        control = scores.riesz[:, scores.control]
        self._regressors = self._times(
            self._observed, *(scores.received[:, arm] * self._observed for arm in scores.treated)
        )
        self._instruments = self._times(control, *(scores.riesz[:, arm] - control for arm in scores.treated))
        moments = self._moments_within_groups()
        sizes = [np.sqrt(rows.weight @ each**2) for each in (self._instruments, self._regressors)]
        self._to_shifts = _inverse(moments, *sizes)

        # A term has no contrast if, say, no group holds both of its arms.
        strength = np.abs(np.diag(moments)) / (sizes[0] * sizes[1] + 1e-300)
        self.identified = strength.reshape(-1, len(gram))[1:].min(0) > 1e-6
        self.fitted = self.fit(scores.predicted, scores.residual)
        self.coef = self.fitted.coef

    @classmethod
    def overall(cls, scores: Scores) -> Self:
        return cls(scores, np.ones((len(scores.residual), 1)))

    def _times(self, *factors: np.ndarray) -> Any:
        blocks = [self._basis * factor.astype(float)[:, None] for factor in factors]
        return sparse.hstack(blocks, "csc") if self._sparse else np.hstack(blocks)

    def _within(self, values: np.ndarray) -> np.ndarray:
        return self._groups.within(values) * self._observed

    def _moments(self, values: np.ndarray) -> np.ndarray:
        return self._instruments.T @ (self.scores.rows.weight * self._within(values))

    def _moments_within_groups(self) -> np.ndarray:
        if not self._groups.used:  # one product, which is much quicker for many terms
            return _dense(self._instruments.T @ (self._regressors * self.scores.rows.weight[:, None]))
        columns = (_dense(self._regressors[:, [j]])[:, 0] for j in range(self._regressors.shape[1]))
        return np.stack([self._moments(column) for column in columns], 1)

    def _regressed(self, predicted: np.ndarray) -> np.ndarray:
        """(arm, term): the least-squares fit over the population."""
        return (predicted.T * self._population) @ self._basis @ self._to_terms.T

    def fit(self, predicted: np.ndarray, residual: np.ndarray) -> Fitted:
        """For any outcome of these rows, from its (row, arm) predictions and its residuals, 0 where it is missing."""
        shifts = self._to_shifts @ self._moments(residual)
        residual = residual - self._regressors @ shifts
        group_effects = self._groups.fitted(residual)
        by_arm = np.add(predicted.T, group_effects, order="C")  # a row for each arm is several times as quick
        coef = self._regressed(by_arm.T)
        by_arm -= coef @ self._basis.T
        level, *differences = shifts.reshape(len(by_arm), -1)
        return Fitted(
            coef + level + np.insert(differences, self.scores.control, 0, axis=0),
            by_arm.T,
            (residual - group_effects) * self._observed,
            group_effects,
        )

    def _weights(self, functional: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The weights in `(functional * coef).sum()` of the predictions; and of the residuals, through the groups'
        effects and through the instruments."""
        predictions = self._population[:, None] * (self._basis @ (self._to_terms @ functional.T))
        through_groups = self._groups.transposed(predictions.sum(1))
        gradient = np.r_[functional.sum(0), functional[self.scores.treated].ravel()]
        direction = (gradient - self._regressors.T @ through_groups) @ self._to_shifts
        return predictions, through_groups, self.scores.rows.weight * self._within(self._instruments @ direction)

    def riesz(self, functional: np.ndarray) -> np.ndarray:
        """The weight of each row's residual in one estimate."""
        _, through_groups, through_instruments = self._weights(functional)
        return through_groups + through_instruments

    def _left_out(self, functional: np.ndarray) -> tuple[_Lever, np.ndarray]:
        """The weights with the jackknife's correction; and its factor for the predictions."""
        predictions, through_groups, through_instruments = self._weights(functional)
        factor = self._sampling.left_out(np.ones(len(predictions)), _shares(np.abs(predictions).sum(1)))
        # As a rule the two signs are two arms, each a weighted mean with its own leverage.
        sides = [through_instruments.clip(0), through_instruments.clip(max=0)]
        residuals = factor * through_groups + sum(self._sampling.left_out(side, _shares(side)) for side in sides)
        return _Lever(np.asfortranarray(factor[:, None] * predictions), residuals), factor

    def _unshrunk(self, fitted: Fitted) -> np.ndarray:
        """The residuals at the size that they would have had without fitting."""
        return self._groups.unshrunk(fitted.residual, self._sampling) * np.sqrt(self.scores.inflation)

    @cached_property
    def _moves(self) -> dict[str, np.ndarray]:
        """For each allowance, (move, arm, term): what is left of a move of the predictions once it is corrected."""
        scores = self.scores
        moves = {
            name: np.array([self.fit(gap, -(gap * scores.received).sum(1) * self._observed).coef for gap in gaps])
            for name, gaps in scores.deviations.items()
        }
        for name, biases in scores.biases.items():
            moves[name] = np.array([self._regressed(np.broadcast_to(each, scores.predicted.shape)) for each in biases])
        return moves

    def _estimates(self, functionals: np.ndarray, influences: Sequence[np.ndarray], known: Any = 0.0) -> Estimates:
        values = np.tensordot(functionals, self.coef) + known
        allowances = {name: np.tensordot(each, functionals, ((1, 2), (1, 2))) for name, each in self._moves.items()}
        return Estimates.of(values, np.stack(influences, 1), self._sampling).allowing(allowances)

    def estimates(self, functionals: np.ndarray) -> Estimates:
        """Of `(functional * coef).sum()`, for functionals of the shape (estimate, arm, term)."""
        residual = self._unshrunk(self.fitted)
        influences = [self._left_out(each)[0].influence(self.fitted, residual) for each in functionals]
        return self._estimates(functionals, influences)

    def contrast(self, arm: int, at: np.ndarray | None = None) -> Estimates:
        """An arm's difference from the control: its coefficients, or its values `at` (point, term) of the basis."""
        arms = np.eye(len(self.coef))
        at = np.eye(self.coef.shape[1]) if at is None else at
        return self.estimates((arms[arm] - arms[self.scores.control])[:, None] * at[:, None, :])

    def mixture_means(self, mixtures: Iterable[tuple[np.ndarray, np.ndarray]]) -> tuple[Estimates, np.ndarray]:
        """Population means of `(shares * arm means).sum(1) + known`, for each pair of shares (row, arm) and known
        values (row), such as a rule's assignments and its costs. Their functionals come second."""
        share = _shares(self._population)
        means = self._basis @ self.coef.T
        residual = self._unshrunk(self.fitted)
        functionals, influences, offsets = [], [], []
        for shares, known in mixtures:
            functionals.append((self._basis.T @ (share[:, None] * shares)).T)
            lever, factor = self._left_out(functionals[-1])
            values = np.einsum("ra,ra->r", shares, means) + known
            influences.append(lever.influence(self.fitted, residual) + factor * share * (values - share @ values))
            offsets.append(share @ known)
        return self._estimates(np.array(functionals), influences, np.array(offsets)), np.array(functionals)

    @cached_property
    def _from_differences(self) -> np.ndarray:
        """From the control's mean and the other arms' differences, to the arms' means.

        Leverage is corrected for on that scale, so that a difference has the same error here as from `contrast`.
        """
        matrix = np.eye(len(self.coef))
        matrix[:, self.scores.control] = 1
        return matrix

    def _differences_at(self, at: np.ndarray) -> np.ndarray:
        return np.linalg.inv(self._from_differences)[:, :, None] * at

    def arms(self, at: np.ndarray | None = None) -> Estimates:
        """The arms' means at one point of the basis. A constant basis needs none."""
        functionals = self._differences_at(np.ones(1) if at is None else at)
        return self.estimates(functionals).contrast(self._from_differences)

    @cached_property
    def _overall_levers(self) -> list[_Lever]:
        return [self._left_out(functional)[0] for functional in self._differences_at(np.ones(1))]

    def arms_for(self, predicted: np.ndarray, residual: np.ndarray) -> Estimates:
        """`arms()` for another outcome of the same rows, as `fit` takes it, with no allowances. It repeats quickly."""
        fitted = self.fit(predicted, residual)
        unshrunk = self._unshrunk(fitted)
        influence = np.array([lever.influence(fitted, unshrunk) for lever in self._overall_levers])
        return Estimates.of(fitted.coef[:, 0], (self._from_differences @ influence).T, self._sampling)


def headline(scores: Scores) -> Estimates:
    """Each treated arm's difference from the control, over the population; or a dose's average slope."""
    arms = np.eye(scores.predicted.shape[1])
    return Projection.overall(scores).estimates((arms[scores.treated] - arms[scores.control])[:, :, None])
