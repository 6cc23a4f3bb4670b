"""The steps that every doubly robust analysis shares: cross-fit, weigh the learners, model missingness."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from deconfound.learners import blend
from deconfound.learners.crossfit import CrossFit, Fitted, assign_folds, cross_fit
from deconfound.learners.egm_training import EGMModel
from deconfound.learners.members import Member, built_in
from deconfound.learners.sample import Arms, Dose
from deconfound.learners.stack import Ensemble
from deconfound.table.study import Rows, Study

LEAST_RESPONSE = 0.02
FEWEST_MISSING = 15  # fewer missing outcomes than this cannot be modelled


@dataclass(frozen=True)
class Units:
    """The outcome as learners see it. Its origin, unit and direction then cannot affect a fit."""

    centre: float
    scale: float

    @classmethod
    def of(cls, y: np.ndarray, binary: bool) -> Self:
        if binary:
            return cls(0.0, 1.0)
        y = y[~np.isnan(y)]
        skew = np.mean(((y - y.mean()) / y.std()) ** 3)
        return cls(float(y.mean()), float(y.std() * (-1 if skew < -1e-6 else 1)))

    def reduce(self, rows: Rows) -> Rows:
        return replace(rows, y=np.float32((rows.y - self.centre) / self.scale).astype(float))

    def restore(self, values: np.ndarray) -> np.ndarray:
        return self.centre + self.scale * np.asarray(values, float)


def coding_of(study: Study) -> Arms | Dose:
    levels = study.outline.treatment.levels
    return Arms(len(levels)) if levels else Dose.of(study.outline.rows.t)


def received(values: np.ndarray, rows: Rows, coding: Arms | Dose) -> np.ndarray:
    """From (..., row, arm), the entries for the treatment that each row had."""
    return values[..., np.arange(len(rows.t)), rows.t.astype(int) if isinstance(coding, Arms) else 0]


@dataclass(frozen=True)
class Nuisance:
    fit: CrossFit
    coding: Arms | Dose
    units: Units
    outcome_weights: np.ndarray  # (member, arm)
    treatment_weights: np.ndarray
    response: np.ndarray
    inflation: float
    table: pd.DataFrame

    @property
    def ensemble(self) -> Ensemble:
        return Ensemble.of(list(self.fit.models.values()), self.outcome_weights, self.treatment_weights)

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

    def unseen_variance(
        self, value: np.ndarray, by_member: dict[np.intp, np.ndarray], by_repeat: list[np.ndarray]
    ) -> np.ndarray:
        """How the estimate moves with the choice of learner, and with the split into folds.

        Where the data pin the answer down, the doubly robust step brings all learners together and
        this is negligible. Where it rests on extrapolation they part, and the interval widens.
        """
        shares = self.outcome_weights.mean(1)
        covariance = sum(shares[m] * np.outer(each - value, each - value) for m, each in by_member.items())
        splits = np.cov(by_repeat, rowvar=False) / len(by_repeat) if len(by_repeat) > 1 else 0
        return np.asarray(covariance + splits)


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


def _response(
    study: Study, coding: Arms | Dose, folds: np.ndarray, rng: np.random.Generator, n_jobs: int | None
) -> np.ndarray:
    """1 / the held-out chance that a row's outcome is observed, given its covariates and treatment."""
    rows = study.outline.rows
    seen = rows.observed
    if (~seen).sum() < FEWEST_MISSING:
        return seen / np.average(seen, weights=rows.weight)
    members = [built_in(name, ("outcome",)) for name in ("splines", "linear")]
    asked = replace(rows, y=seen.astype(float))
    fit = cross_fit(members, study.design, asked, coding, True, folds[:1], rng, n_jobs)
    chance = received(_mix(fit.outcome, _weigh_outcomes(fit, asked, coding)[0]), rows, coding)
    chances = np.c_[1 - chance, chance]
    return seen / blend.calibrated(chances, blend.calibration(chances, seen.astype(int), rows.weight))[:, 1].clip(
        LEAST_RESPONSE
    )


def fit_nuisance(study: Study, members: list[Member], folds: int, repeats: int, n_jobs: int | None) -> Nuisance:
    outline, coding = study.outline, coding_of(study)
    binary, rng = bool(outline.outcome.levels), np.random.default_rng(outline.spec.seed)
    units = Units.of(outline.rows.y, binary)
    rows = units.reduce(outline.rows)
    assigned = np.array([assign_folds(rows, coding, binary, folds, rng) for _ in range(repeats)])
    fit = cross_fit(members, study.design, rows, coding, binary, assigned, rng, n_jobs)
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
    inflation = 1 + min(study.design.shape[1] / rows.observed.sum(), 0.7)
    response = _response(study, coding, assigned, rng, n_jobs)
    return Nuisance(fit, coding, units, outcome_weights, treatment_weights, response, inflation, table)
