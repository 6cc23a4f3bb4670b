"""The steps that every doubly robust analysis shares: cross-fit, weigh the learners, model missingness."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from deconfound.inference.groups import FixedEffects
from deconfound.learners import blend
from deconfound.learners.egm.model import EGMModel
from deconfound.learners.learner import Learner, built_in
from deconfound.learners.sample import Arms, Dose
from deconfound.nuisance.crossfit import CrossFit, Fitted, Problem, assign_folds, cross_fit
from deconfound.nuisance.preparation import Prepared, Units, prepare
from deconfound.nuisance.stack import Ensemble
from deconfound.nuisance.swaps import Probe
from deconfound.table.rows import Rows
from deconfound.table.study import Study

LEAST_RESPONSE = 0.02
FEWEST_MISSING = 15  # fewer missing outcomes than this cannot be modelled


def received(values: np.ndarray, rows: Rows, coding: Arms | Dose) -> np.ndarray:
    """From (..., row, arm), the entries for the treatment that each row had."""
    return values[..., np.arange(len(rows.t)), rows.t.astype(int) if isinstance(coding, Arms) else 0]


@dataclass(frozen=True)
class Nuisance:
    fit: CrossFit
    prepared: Prepared
    outcome_weights: np.ndarray  # (member, arm)
    treatment_weights: np.ndarray
    response: np.ndarray
    inflation: float
    table: pd.DataFrame

    @property
    def units(self) -> Units:
        return self.prepared.units

    @property
    def ensemble(self) -> Ensemble:
        return Ensemble.of(list(self.fit.models.values()), self.outcome_weights, self.treatment_weights)

    def probe(self, study: Study) -> Probe:
        models = Ensemble.of(list(self.fit.models.values())[:1], self.outcome_weights, self.treatment_weights)
        rows, coding = self.prepared.calm, self.prepared.problem.coding
        residual = np.nan_to_num(rows.y - received(self.outcomes(), rows, coding))
        squares = residual**2
        if fixed := FixedEffects.for_outcomes(rows):
            squares = fixed.within(residual) ** 2 / fixed.freedom().mean()
        unforeseen = coding.target(rows.t)[:, -1] - self.treatment[:, -1]
        noises = (
            np.average(squares, weights=rows.weight * rows.observed),
            np.average(unforeseen**2, weights=rows.weight),
        )
        return Probe.of(study, models, self.units.scale, *noises)

    @property
    def egm(self) -> Fitted | None:
        models = next(iter(self.fit.models.values()))
        by_weight = (models[m] for m in np.argsort(-self.outcome_weights.sum(1), kind="stable"))
        return next((fitted for fitted in by_weight if isinstance(fitted.model, EGMModel)), None)

    @property
    def treatment(self) -> np.ndarray:
        return _mix(self.fit.treatment, self.treatment_weights[:, None])

    def outcomes(self, repeat: int | None = None) -> np.ndarray:
        """Stacked held-out outcomes, in the learners' units."""
        return _mix(self.fit.outcome if repeat is None else self.fit.outcome[[repeat]], self.outcome_weights)

    def rivals(self) -> tuple[np.ndarray, np.ndarray]:
        """The members that have a say in the outcome; and the weight of each of them, then of each repeat, in the
        variance that the choice of learner and the split into folds add."""
        used, repeats = np.flatnonzero(self.outcome_weights.any(1)), len(self.fit.folds)
        splits = np.full(repeats * (repeats > 1), 1 / max(repeats * (repeats - 1), 1))
        return used, np.r_[self.outcome_weights.mean(1)[used], splits]


def _mix(predictions: np.ndarray, weights: np.ndarray) -> np.ndarray:
    total = np.zeros(predictions.shape[2:])
    for repeat in predictions:
        for values, weight in zip(repeat, weights, strict=True):
            total += weight * values
    return total / len(predictions)


def _weigh_outcomes(fit: CrossFit, rows: Rows, coding: Arms | Dose) -> tuple[np.ndarray, np.ndarray, float]:
    """Weights for each arm, each member's held-out squared error, and the stack's."""
    seen, serving = np.flatnonzero(rows.observed), fit.serving("outcome")
    seen = seen[:: 1 + len(seen) // 1_000_000]
    if isinstance(coding, Dose):  # or one outlying dose would choose the learner
        low, high = np.quantile(rows.t[seen], [0.005, 0.995])
        seen = seen[(rows.t[seen] >= low) & (rows.t[seen] <= high)]
    arm = rows.t[seen].astype(int) if isinstance(coding, Arms) else np.zeros(len(seen), int)
    fitted, y, weight = (fit.outcome[:, :, seen, arm].mean(0, dtype=float)[serving], rows.y[seen], rows.weight[seen])
    weights, losses = np.zeros((len(fit.members), fit.outcome.shape[3])), np.full(len(fit.members), np.nan)
    for k in range(weights.shape[1]):  # an arm borrows a little from the others, or a small one's weights are noise
        weights[serving, k] = blend.by_squared_error(fitted, y, weight * np.where(arm == k, 1, 0.2))
    if isinstance(coding, Dose):
        weights[serving, 0] = blend.for_extrapolation(fitted, y, weight)
    losses[serving] = np.average((fitted - y) ** 2, 1, weight)
    return (weights, losses, float(np.average(((fitted * weights[serving][:, arm]).sum(0) - y) ** 2, weights=weight)))


def _weigh_treatments(fit: CrossFit, rows: Rows, coding: Arms | Dose) -> tuple[np.ndarray, np.ndarray, float]:
    serving, some = fit.serving("treatment"), slice(None, None, 1 + len(rows.t) // 1_000_000)
    own, weight = (received(fit.treatment, rows, coding)[..., some].mean(0, dtype=float)[serving], rows.weight[some])
    weights, losses = np.zeros(len(fit.members)), np.full(len(fit.members), np.nan)
    target = coding.target(rows.t[some])[:, 0]
    discrete = isinstance(coding, Arms)
    weights[serving] = blend.by_likelihood(own, weight) if discrete else blend.by_squared_error(own, target, weight)
    own = np.vstack([own, weights[serving] @ own])
    found = np.average(-np.log(own.clip(1e-9)) if discrete else (own - target) ** 2, 1, weight)
    losses[serving] = found[:-1]
    return weights, losses, float(found[-1])


def response_weights(
    study: Study, problem: Problem, folds: np.ndarray, rng: np.random.Generator, n_jobs: int | None
) -> np.ndarray:
    """1 / the held-out chance that a row's outcome is observed, given its covariates and treatment."""
    rows, coding = study.outline.rows, problem.coding
    seen = rows.observed
    if (~seen).sum() < FEWEST_MISSING:
        return seen / np.average(seen, weights=rows.weight)
    members = [built_in(name, ("outcome",)) for name in ("splines", "linear")]
    asked = replace(rows, y=seen.astype(float))
    fit = cross_fit(members, replace(problem, rows=asked, binary=True), folds[:1], rng, n_jobs)
    chance = received(_mix(fit.outcome, _weigh_outcomes(fit, asked, coding)[0]), rows, coding)
    chances = np.c_[1 - chance, chance]
    return seen / blend.calibrated(chances, blend.calibration(chances, seen.astype(int), rows.weight))[:, 1].clip(
        LEAST_RESPONSE
    )


def fit_nuisance(study: Study, members: list[Learner], folds: int, repeats: int, n_jobs: int | None) -> Nuisance:
    prepared, rng = prepare(study, n_jobs), np.random.default_rng(study.outline.spec.seed)
    problem, units = prepared.problem, prepared.units
    rows, coding, binary = problem.rows, problem.coding, problem.binary
    assigned = np.array([assign_folds(rows, coding, binary, folds, rng) for _ in range(repeats)])
    fit = cross_fit(members, problem, assigned, rng, n_jobs)
    outcome_weights, outcome_losses, outcome_loss = _weigh_outcomes(fit, rows, coding)
    treatment_weights, treatment_losses, treatment_loss = _weigh_treatments(fit, rows, coding)
    table = pd.DataFrame(
        {
            "learner": [*(member.name for member in members), "stack"],
            "outcome_loss": np.r_[outcome_losses, outcome_loss] * units.scale**2,
            "outcome_weight": np.r_[outcome_weights.mean(1), 1],
            "treatment_loss": np.r_[treatment_losses, treatment_loss],
            "treatment_weight": np.r_[treatment_weights, 1],
        }
    )
    # Confounding too faint to be learned from k covariates has about k/n times the sampling variance
    # (the second-order term of the estimator's expansion).
    inflation = 1 + min((study.design.shape[1] - len(problem.features.coded)) / rows.observed.sum(), 0.7)
    response = response_weights(study, problem, assigned, rng, n_jobs)
    return Nuisance(fit, prepared, outcome_weights, treatment_weights, response, inflation, table)
