"""Weigh a target's learners by their held-out loss (van der Laan, Polley and Hubbard, "Super Learner")."""

from dataclasses import dataclass

import numpy as np

from deconfound.learners import blend
from deconfound.learners.sample import Dose
from deconfound.nuisance.crossfit import CrossFit, Problem
from deconfound.nuisance.models import Ensemble

BORROWED = 0.2  # what other arms' rows count for in an arm's weights. With none, a small arm's are noise


@dataclass(frozen=True)
class Stacked:
    fit: CrossFit
    weights: np.ndarray  # (learner, column): one for each learner, or one for each arm
    losses: np.ndarray  # each learner's, and then the stack's

    def predictions(self, repeat: int | None = None) -> np.ndarray:
        """Held-out, and averaged over the repeats unless one is named."""
        repeats = self.fit.held_out if repeat is None else self.fit.held_out[repeat : repeat + 1]
        total = np.zeros(repeats.shape[2:])
        for each in repeats:
            for values, weight in zip(each, self.weights, strict=True):
                total += weight * values
        return total / len(repeats)

    def ensemble(self, *folds: tuple[int, int]) -> Ensemble:
        """The average of the models of these (repeat, fold), or of all."""
        return Ensemble.of([self.fit.models[key] for key in folds or self.fit.models], self.weights)

    def rivals(self) -> tuple[np.ndarray, np.ndarray]:
        """The learners that have a say; and the weight of each of them, then of each repeat, in the variance that the
        choice of learner and the split into folds add."""
        used, repeats = np.flatnonzero(self.weights.any(1)), len(self.fit.held_out)
        splits = np.full(repeats * (repeats > 1), 1 / max(repeats * (repeats - 1), 1))
        return used, np.r_[self.weights.mean(1)[used], splits]


def stacked(fit: CrossFit, problem: Problem) -> Stacked:
    target, (seen, arm) = fit.target, fit.judged(problem)
    along_dose = isinstance(problem.coding, Dose) and target.role == "outcome"
    own, values, weight = fit.held_out[:, :, seen, arm].mean(0, dtype=float), target.values[seen], target.weight[seen]
    if target.loss == "multinomial":
        weights = blend.by_likelihood(own, weight)[:, None]
        return Stacked(fit, weights, np.average(-np.log(np.r_[own, weights.T @ own].clip(1e-9)), 1, weight))
    weigh = blend.for_extrapolation if along_dose else blend.by_squared_error
    columns = range(fit.held_out.shape[3])
    weights = np.stack([weigh(own, values, weight * np.where(arm == k, 1, BORROWED)) for k in columns], 1)
    return Stacked(
        fit, weights, np.average((np.vstack([own, (own * weights[:, arm]).sum(0)]) - values) ** 2, 1, weight)
    )
