"""Weigh a target's learners by their held-out loss (van der Laan, Polley and Hubbard, "Super Learner")."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from deconfound.inference.peers import SCARCE
from deconfound.learners import blend
from deconfound.learners.code import Code
from deconfound.learners.sample import Dose
from deconfound.nuisance.crossfit import CrossFit, keys_of, treatments_for
from deconfound.nuisance.models import Ensemble
from deconfound.nuisance.targets import Key, Problem

BORROWED = 0.2  # what other arms' rows count for in an arm's weights. With none, a small arm's are noise
OUTLYING = 0.005  # the share of doses at each end that does not judge learners, or one far dose would decide
JUDGED_ROWS = 1_000_000  # which fix a few weights to three digits
UNSEEN = 0.05  # what an extrapolated effect counts for beside a residual. From 0.01 to 0.1 did alike in simulations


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

    def ensemble(self, *folds: Key) -> Ensemble:
        """The average of the models of these (repeat, fold), or of all."""
        return Ensemble.of([self.fit.models[key] for key in folds or self.fit.models], self.weights)

    def predict(self, x: np.ndarray, index: np.ndarray, t: np.ndarray | None = None) -> np.ndarray:
        """What the models that never saw the rows `index` say of other inputs `x`, one for each of those rows.

        The columns are those of `predictions`: each arm, or else the dose `t`.
        """
        folds = self.fit.folds
        assert folds is not None
        treatments = treatments_for(self.fit.target, self.fit.coding, np.zeros(len(x)) if t is None else t)
        total = np.zeros((len(x), self.fit.held_out.shape[3]))
        for repeat, fold in keys_of(folds[:, index]):
            own = folds[repeat, index] == fold
            total[own] += self.ensemble((repeat, fold)).predict(x[own], None if treatments is None else treatments[own])
        return total / len(folds)

    @property
    def used(self) -> np.ndarray:
        """The learners that have any weight."""
        return np.flatnonzero(self.weights.any(1))

    @property
    def code(self) -> Code | None:
        """The code of the covariates, if any learner saw one. All folds share it."""
        models = next(iter(self.fit.models.values()))
        return next((each.features.code for each in models if each.features.code), None)

    def deviation_weights(self) -> np.ndarray:
        """The weight of each used learner's squared deviation from the stack, and then of each repeat's if there are
        several, in the variance that the choice of learner and the split into folds add."""
        by_learner = self.weights.mean(1)[self.used]
        repeats = len(self.fit.held_out)
        if repeats == 1:
            return by_learner
        return np.r_[by_learner, np.full(repeats, 1 / (repeats * (repeats - 1)))]


def _along_dose(fit: CrossFit, problem: Problem) -> bool:
    return isinstance(problem.coding, Dose) and fit.target.given_treatment


def received_columns(fit: CrossFit, problem: Problem) -> np.ndarray:
    """For each row, the column of `held_out` that its value bears on: its class, its arm, or the only one."""
    if fit.target.loss == "multinomial":
        return np.nan_to_num(fit.target.values).astype(int)
    return problem.rows.t.astype(int) if fit.held_out.shape[3] > 1 else np.zeros(len(fit.target.values), int)


def _judged(fit: CrossFit, problem: Problem) -> np.ndarray:
    """The rows by which learners are compared."""
    seen = np.flatnonzero(fit.target.known & (fit.target.weight > 0))
    seen = seen[:: 1 + len(seen) // JUDGED_ROWS]
    if not (isinstance(problem.coding, Dose) and fit.target.given_treatment):
        return seen
    doses = problem.rows.t[seen]
    atom = doses == problem.coding.atom
    low, high = np.quantile(doses if atom.all() else doses[~atom], [OUTLYING, 1 - OUTLYING])
    return seen[atom | ((doses >= low) & (doses <= high))]


class _Extrapolated(NamedTuple):
    """Where a row has no peers in an arm: how far each learner's effect of that arm strays from its usual one.

    Residuals cannot tell a learner that extrapolates wildly from one that does not, yet the estimate rests on it. So
    these gaps count as errors, lightly: they decide only among learners that predict about as well.
    """

    gaps: np.ndarray  # (learner, case)
    rows: np.ndarray  # of the cases

    @classmethod
    def of(cls, fit: CrossFit, seen: np.ndarray, chances: np.ndarray | None) -> "_Extrapolated":
        gaps = [np.zeros((fit.held_out.shape[1], 0))]
        rows = [seen[:0]]
        if chances is not None:
            chances = chances[seen].clip(1e-9, 1 - 1e-9)
            weight = fit.target.weight[seen]
            scarce = SCARCE * chances < np.average(chances, 0, weight)
            for arm in np.flatnonzero(scarce.any(0)):
                chance = chances[:, arm]
                others = np.delete(chances, arm, 1)
                contrast = np.insert(-others / others.sum(1, keepdims=True), arm, 1, 1)
                effects = np.stack([(each[:, seen].mean(0) * contrast).sum(1) for each in fit.held_out.swapaxes(0, 1)])
                usual = np.average(effects, 1, weight * chance * (1 - chance))
                gaps.append(effects[:, scarce[:, arm]] - usual[:, None])
                rows.append(seen[scarce[:, arm]])
        return cls(np.hstack(gaps), np.concatenate(rows))


def _joined(fit: CrossFit, problem: Problem, seen: np.ndarray, own: np.ndarray, chances: np.ndarray | None) -> CrossFit:
    """Put together the parts of each model that is an average of two, weighed on the held-out rows of all folds.

    Rows set aside within a fold would be too few, and would not show how either part errs on rows that it never saw.
    """
    count = len(fit.learners)
    target = fit.target
    held_out = fit.held_out
    if held_out.shape[1] == count:
        return fit
    models = {key: each[:count] for key, each in fit.models.items()}
    averaged = [m for m in range(count) if any(each[m].averaged for each in models.values())]
    beyond = _Extrapolated.of(fit, seen, chances)
    weight = np.r_[target.weight[seen], UNSEEN * target.weight[beyond.rows]]
    cluster = None if problem.rows.cluster is None else problem.rows.cluster[np.r_[seen, beyond.rows]]
    for apart, m in enumerate(averaged, count):
        parts = held_out[:, [m, apart]][:, :, seen].mean(0, dtype=float)
        if target.loss == "multinomial":
            actual = np.eye(parts.shape[2])[own]
        else:
            parts = np.c_[parts[:, np.arange(len(seen)), own], beyond.gaps[[m, apart]]][..., None]
            actual = np.r_[target.values[seen], np.zeros(len(beyond.rows))][:, None]
        share = blend.posterior_share(parts[0], parts[1], actual, weight, cluster)
        if _along_dose(fit, problem):
            share = float(blend.for_extrapolation(np.array([share, 1 - share]))[0])
        held_out[:, m] = share * held_out[:, m] + (1 - share) * held_out[:, apart]
        for each in models.values():
            each[m] = each[m].with_share(share)
    return replace(fit, models=models, held_out=held_out[:, :count])


def stacked(fit: CrossFit, problem: Problem, chances: np.ndarray | None = None) -> Stacked:
    """An outcome's stack is also given each row's `chances` of the arms, to know where its learners extrapolate."""
    target = fit.target
    seen = _judged(fit, problem)
    arm = received_columns(fit, problem)[seen]
    fit = _joined(fit, problem, seen, arm, chances)
    own = fit.held_out[:, :, seen, arm].mean(0, dtype=float)
    values = target.values[seen]
    weight = target.weight[seen]
    if target.loss == "multinomial":
        weights = blend.by_likelihood(own, weight)[:, None]
        return Stacked(fit, weights, np.average(-np.log(np.r_[own, weights.T @ own].clip(1e-9)), 1, weight))
    beyond = _Extrapolated.of(fit, seen, chances)
    errors = np.c_[own - values, beyond.gaps]
    unseen = UNSEEN * target.weight[beyond.rows]
    by_arm = (np.r_[weight * np.where(arm == k, 1, BORROWED), unseen] for k in range(fit.held_out.shape[3]))
    weights = np.stack([blend.by_squared_error(errors, each) for each in by_arm], 1)
    weights = blend.for_extrapolation(weights) if _along_dose(fit, problem) else weights
    return Stacked(
        fit, weights, np.average((np.vstack([own, (own * weights[:, arm]).sum(0)]) - values) ** 2, 1, weight)
    )
