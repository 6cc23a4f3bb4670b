"""The doubly robust analysis of a discrete treatment."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, logit

from deconfound.diagnostics.overlap import refuse_separation
from deconfound.estimators import grouped
from deconfound.estimators.aipw.correction import ArmScores
from deconfound.estimators.blanks import Hidden
from deconfound.estimators.fit import Fit, for_all_rows
from deconfound.estimators.grouped import GroupEffects
from deconfound.inference.groups import FixedEffects
from deconfound.inference.intervals import clustered
from deconfound.inference.peers import floors
from deconfound.learners import blend
from deconfound.learners.sample import each_arm
from deconfound.nuisance import swaps
from deconfound.nuisance.fitting import Nuisance, received
from deconfound.nuisance.preparation import Units
from deconfound.nuisance.stack import Ensemble
from deconfound.table.rows import Rows
from deconfound.table.study import Study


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
        unit = seen if rows.cluster is None else rows.cluster[seen]
        seen = seen[unit % (1 + seen.size * propensity.shape[1] // 2_000_000) == 0]
        arm, outcomes, weight = rows.t[seen].astype(int), outcomes[seen], rows.weight[seen]
        own, linked = outcomes[np.arange(len(seen)), arm], _link(outcomes, binary)
        root = np.sqrt(weight * (np.maximum(own * (1 - own), 1e-3) if binary else 1))
        residual = (rows.y[seen] - own) * weight / root
        treated = np.arange(outcomes.shape[1]) != control
        surprise = (np.eye(len(treated))[arm] - propensity[seen])[:, treated] * root[:, None]
        effects = (linked - linked[:, [control]])[:, treated]
        centre = (surprise**2 * effects).sum(0) / (surprise**2).sum(0)
        design, some = np.hstack([surprise, surprise * (effects - centre)]), rows.only(seen)
        if some.groups is not None:
            within = FixedEffects(some.groups, weight).within(np.c_[design, residual] * (root / weight)[:, None])
            design, residual = within[:, :-1] * (weight / root)[:, None], within[:, -1] * weight / root
        surprise, varying = np.split(design, 2, axis=1)
        inverse = np.linalg.pinv(design.T @ design, 1e-14)
        coef = inverse @ (residual @ design)
        errors = np.linalg.norm(clustered(design @ inverse * (residual - design @ coef)[:, None], some), axis=0)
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
    groups: GroupEffects | None = None
    hidden: Hidden | None = None
    learned: np.ndarray | None = None  # (contrast, term): the blanks' bias in the models, which is taken out again
    level: float = 0.0  # what the correction added to every arm

    def _bias(self, x: np.ndarray) -> np.ndarray:
        if self.hidden is None or self.learned is None:
            return np.zeros((1, len(self.pooling.share)))
        return np.insert(np.einsum("krj,kj->rk", self.hidden.terms(x), self.learned), self.pooling.control, 0, axis=1)

    def outcomes(self, x: np.ndarray) -> np.ndarray:
        """Without the groups' effects."""
        raw, bias = self.ensemble.outcomes(x, each_arm(len(x), len(self.pooling.share))), self._bias(x)
        chances = blend.calibrated(self.ensemble.treatment(x), self.calibration)
        bias = bias - (bias * chances).sum(1, keepdims=True)
        outcomes = self.units.restore(self.pooling(raw, chances)) + self.level - bias
        return outcomes.clip(0, 1) if self.pooling.binary else outcomes

    def effects(self, x: np.ndarray) -> np.ndarray:
        pooling, arms = self.pooling, each_arm(len(x), len(self.pooling.share))
        if pooling.binary:
            outcomes = self.outcomes(x)
            effects = outcomes - outcomes[:, [pooling.control]]
        else:  # the propensity cancels, and a constant effect needs no model at all
            varies = np.delete(pooling.share, pooling.control).any()
            raw = self.ensemble.outcomes(x, arms) if varies else np.zeros(arms.shape)
            effects = self.units.scale * pooling.effects(raw) - self._bias(x)
        return np.delete(effects, pooling.control, axis=1)

    def predict(self, x: np.ndarray, t: np.ndarray) -> np.ndarray:
        outcomes = self.outcomes(x)[np.arange(len(x)), t.astype(int)] + (self.groups(x) if self.groups else 0)
        return outcomes.clip(0, 1) if self.pooling.binary else outcomes


def arm_scores(
    study: Study, outcomes: np.ndarray, propensity: np.ndarray, response: np.ndarray, inflation: float
) -> ArmScores:
    outline, arms = study.outline, propensity.shape[1]
    rows, propensity = outline.rows, propensity.clip(1e-9)
    estimand, control, binary = outline.spec.estimand, outline.treatment.chosen, bool(outline.outcome.levels)
    floor = floors(rows, propensity, estimand, control)
    return ArmScores(
        rows, outcomes, propensity, floor, response, estimand, control, binary, inflation, np.zeros((arms, arms))
    )


def analyse_arms(study: Study, nuisance: Nuisance, n_jobs: int | None) -> Fit:
    outline, units, fit = study.outline, nuisance.units, nuisance.fit
    rows, control, binary = outline.rows, outline.treatment.chosen, bool(outline.outcome.levels)
    chances = nuisance.treatment
    calibration = blend.calibration(chances, rows.t.astype(int), rows.weight)
    propensity = blend.calibrated(chances, calibration)
    refuse_separation(outline, chances)
    if rows.groups is not None:
        propensity = grouped.propensity(outline, chances)
    raw, probe = nuisance.outcomes(), nuisance.probe(study)
    pooling, hidden = (
        Pooling.fit(raw, propensity, nuisance.prepared.calm, control, binary),
        swaps.hidden_confounding(probe),
    )
    (members, weights), pooled = nuisance.rivals(), pooling(raw, propensity)
    rivals = [fit.outcome[:, m].mean(0) for m in members]
    rivals += [pooling(nuisance.outcomes(r), propensity) for r in range(len(weights) - len(members))]
    scores = replace(
        arm_scores(study, units.restore(pooled), propensity, nuisance.response, nuisance.inflation),
        blanks=swaps.blanks_of(study, hidden, n_jobs) if hidden else None,
        rivals=np.array([units.scale * (rival - pooled) for rival in rivals], np.float32),
        rival_weights=weights,
    )
    scores = scores.targeted().with_unseen_variance()
    answer, corrected = scores.means(), scores.corrected
    groups = GroupEffects.of(study, corrected.group_effects, corrected.residual)
    predictor = ArmPredictor(nuisance.ensemble, units, calibration, pooling, groups, hidden, corrected.learned)
    effects = for_all_rows("Individual effects", study.design, predictor.effects, len(answer.treated), n_jobs)
    if not binary:  # make them average to the estimate
        gap = np.delete(answer.values - answer.values[control], control) - np.average(
            effects, 0, rows.weight * scores.target
        )
        effects += gap
        offset = pooling.offset + np.insert(gap, control, 0) / units.scale
        level = np.average(
            np.nan_to_num(rows.y - received(scores.outcomes, rows, nuisance.prepared.problem.coding)),
            weights=rows.weight * scores.response,
        )
        predictor = replace(predictor, pooling=replace(pooling, offset=offset), level=float(level))
    held_out = units.scale * np.delete(raw - raw[:, [control]], control, axis=1)
    unforeseen = np.delete(np.eye(raw.shape[1])[scores.arm] - propensity, control, axis=1)
    notes = grouped.between_clusters(outline, scores.residual, unforeseen)
    return Fit(scores, answer, predictor, effects, held_out, fit.folds, nuisance.table, nuisance.egm, notes, probe)
