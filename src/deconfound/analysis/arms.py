"""The doubly robust analysis of a discrete treatment."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, logit

from deconfound.analysis.fit import Fit, for_all_rows
from deconfound.analysis.nuisance import Nuisance, Units
from deconfound.diagnostics.overlap import refuse_separation, short_of_peers
from deconfound.inference.arms import ArmScores, floors
from deconfound.inference.intervals import by_cluster, effective_size
from deconfound.learners import blend
from deconfound.learners.crossfit import each_arm
from deconfound.learners.stack import Ensemble
from deconfound.table.study import Rows, Study

DRIFT = 0.1  # how far an extrapolated effect is typically off, in standard deviations of the individual effects


def _link(outcomes: np.ndarray, binary: bool) -> np.ndarray:
    return logit(outcomes.clip(1e-6, 1 - 1e-6)) if binary else outcomes


@dataclass(frozen=True)
class Pooling:
    """Pull each row's predicted effects towards a common one, leaving its expected outcome alone.

    An effect becomes `offset + share * effect`, on the log-odds scale for a binary outcome. Both
    numbers are learned where the arms overlap. Elsewhere the models can only extrapolate, and
    variation that held-out rows do not confirm would do great harm there.
    """

    offset: np.ndarray
    share: np.ndarray
    control: int
    binary: bool

    @classmethod
    def fit(cls, outcomes: np.ndarray, propensity: np.ndarray, rows: Rows, control: int, binary: bool) -> Self:
        seen = np.flatnonzero(rows.observed)
        seen = seen[:: 1 + seen.size * propensity.shape[1] // 2_000_000]
        arm, outcomes, weight = rows.t[seen].astype(int), outcomes[seen], rows.weight[seen]
        own, linked = outcomes[np.arange(len(seen)), arm], _link(outcomes, binary)
        root = np.sqrt(weight * (np.maximum(own * (1 - own), 1e-3) if binary else 1))
        residual = (rows.y[seen] - own) * weight / root
        treated = np.arange(outcomes.shape[1]) != control
        surprise = (np.eye(len(treated))[arm] - propensity[seen])[:, treated] * root[:, None]
        effects = (linked - linked[:, [control]])[:, treated]
        centre = (surprise**2 * effects).sum(0) / (surprise**2).sum(0)
        varying = surprise * (effects - centre)
        design = np.hstack([surprise, varying])
        inverse = np.linalg.pinv(design.T @ design, 1e-14)
        coef = inverse @ (residual @ design)
        cluster = None if rows.cluster is None else rows.cluster[seen]
        errors = np.linalg.norm(by_cluster(design @ inverse * (residual - design @ coef)[:, None], cluster), axis=0)
        shares = np.array([blend.shrinkage(1 + b, e) for b, e in zip(coef, errors, strict=True)][len(centre) :])
        common = np.linalg.lstsq(surprise, residual - varying @ (shares - 1))[0]
        offset, share = np.zeros(len(treated)), np.ones(len(treated))
        offset[treated], share[treated] = ((common.clip(-1, 1) if binary else common) + centre * (1 - shares), shares)
        return cls(offset, share, control, binary)

    def effects(self, linked: np.ndarray) -> np.ndarray:
        return self.offset + self.share * (linked - linked[:, [self.control]])

    def __call__(self, outcomes: np.ndarray, propensity: np.ndarray) -> np.ndarray:
        linked = _link(outcomes, self.binary)
        effects = self.effects(linked)
        linked = effects + ((linked - effects) * propensity).sum(1, keepdims=True)
        return expit(linked) if self.binary else linked


@dataclass(frozen=True)
class ArmPredictor:
    ensemble: Ensemble
    units: Units
    calibration: np.ndarray
    pooling: Pooling

    def outcomes(self, x: np.ndarray) -> np.ndarray:
        raw = self.ensemble.outcomes(x, each_arm(len(x), len(self.pooling.share)))
        return self.units.restore(self.pooling(raw, blend.calibrated(self.ensemble.treatment(x), self.calibration)))

    def effects(self, x: np.ndarray) -> np.ndarray:
        pooling, arms = self.pooling, each_arm(len(x), len(self.pooling.share))
        if pooling.binary:
            outcomes = self.outcomes(x)
            effects = outcomes - outcomes[:, [pooling.control]]
        else:  # the propensity cancels, and a constant effect needs no model at all
            varies = np.delete(pooling.share, pooling.control).any()
            effects = self.units.scale * pooling.effects(
                self.ensemble.outcomes(x, arms) if varies else np.zeros(arms.shape)
            )
        return np.delete(effects, pooling.control, axis=1)

    def predict(self, x: np.ndarray, t: np.ndarray) -> np.ndarray:
        return self.outcomes(x)[np.arange(len(x)), t.astype(int)]


def arm_scores(
    study: Study, outcomes: np.ndarray, propensity: np.ndarray, response: np.ndarray, inflation: float
) -> ArmScores:
    outline, arms = study.outline, propensity.shape[1]
    rows, propensity = outline.rows, propensity.clip(1e-9)
    floor = floors(np.bincount(rows.t.astype(int), rows.weight) / rows.weight.sum(), effective_size(rows.weight))
    estimand, control, binary = outline.spec.estimand, outline.treatment.chosen, bool(outline.outcome.levels)
    return ArmScores(
        rows, outcomes, propensity, floor, response, estimand, control, binary, inflation, np.zeros((arms, arms))
    )


def _extrapolation_variance(scores: ArmScores) -> np.ndarray:
    """Where an arm has no comparable rows, all learners can miss the same trend in the effect, and so agree."""
    rows, outcomes = scores.rows, scores.outcomes
    lacking = short_of_peers(rows, scores.propensity, scores.estimand, scores.control).sum(0)
    total, others = outcomes.sum(1), outcomes.shape[1] - 1
    spread = [np.cov(own - (total - own) / others, aweights=rows.weight, ddof=0) for own in outcomes.T]
    return np.diag((DRIFT * lacking) ** 2 * spread)


def analyse_arms(study: Study, nuisance: Nuisance, n_jobs: int | None) -> Fit:
    outline, units, fit = study.outline, nuisance.units, nuisance.fit
    rows, control, binary = outline.rows, outline.treatment.chosen, bool(outline.outcome.levels)
    chances = nuisance.treatment
    calibration = blend.calibration(chances, rows.t.astype(int), rows.weight)
    propensity = blend.calibrated(chances, calibration)
    refuse_separation(outline, chances)
    raw = nuisance.outcomes()
    pooling = Pooling.fit(raw, propensity, units.reduce(rows), control, binary)
    scores = arm_scores(
        study, units.restore(pooling(raw, propensity)), propensity, nuisance.response, nuisance.inflation
    ).targeted()

    def means(outcomes: np.ndarray) -> np.ndarray:
        return scores.values(units.restore(outcomes))

    by_member = {m: means(fit.outcome[:, m].mean(0)) for m in np.flatnonzero(nuisance.outcome_weights.any(1))}
    by_repeat = [means(pooling(nuisance.outcomes(r), propensity)) for r in range(len(fit.folds)) if len(fit.folds) > 1]
    unseen = nuisance.unseen_variance(scores.values(), by_member, by_repeat)
    scores = replace(scores, extra=unseen + _extrapolation_variance(scores))
    answer, predictor = scores.means(), ArmPredictor(nuisance.ensemble, units, calibration, pooling)
    effects = for_all_rows("Individual effects", study.design, predictor.effects, len(answer.treated), n_jobs)
    if not binary:  # make them average to the estimate
        gap = np.delete(answer.values - answer.values[control], control) - np.average(
            effects, 0, rows.weight * scores.target
        )
        effects += gap
        offset = pooling.offset + np.insert(gap, control, 0) / units.scale
        predictor = replace(predictor, pooling=replace(pooling, offset=offset))
    held_out = units.scale * np.delete(raw - raw[:, [control]], control, axis=1)
    return Fit(scores, answer, predictor, effects, held_out, fit.folds, nuisance.table, nuisance.egm)
