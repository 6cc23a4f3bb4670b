"""The doubly robust analysis of a continuous treatment."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from deconfound.diagnostics.overlap import refuse_determined_dose
from deconfound.estimators import grouped
from deconfound.estimators.blanks import Hidden
from deconfound.estimators.dose.correction import Curve, DoseScores, Rivals
from deconfound.estimators.fit import Fit, for_all_rows
from deconfound.estimators.grouped import GroupEffects
from deconfound.inference.dose_basis import DoseBasis
from deconfound.inference.intervals import clustered
from deconfound.learners import blend
from deconfound.learners.sample import Dose
from deconfound.nuisance import swaps
from deconfound.nuisance.crossfit import Fitted, over_rows
from deconfound.nuisance.fitting import Nuisance
from deconfound.nuisance.preparation import Units
from deconfound.nuisance.stack import Ensemble
from deconfound.table.study import Study

TRACED_ROWS = 100_000  # whose whole curve is predicted; the others are asked about two doses only


@dataclass(frozen=True)
class DosePredictor:
    ensemble: Ensemble
    units: Units
    curve: Curve
    nodes: np.ndarray  # a row's average slope is `secants` applied to its outcomes at these doses
    secants: np.ndarray
    share: float
    offset: float = 0.0
    groups: GroupEffects | None = None
    hidden: Hidden | None = None
    learned: np.ndarray | None = None  # the blanks' bias in the models, per unit of the dose's normal score
    score_curve: np.ndarray | None = None  # that score's coefficients in the curve's basis

    def _outcomes(self, x: np.ndarray, doses: np.ndarray) -> np.ndarray:
        outcomes = self.units.restore(self.ensemble.outcomes(x, doses))
        if self.hidden is None or self.learned is None or self.score_curve is None:
            return outcomes
        scores = (self.curve.basis(doses.ravel()) @ self.score_curve).reshape(doses.shape)
        return outcomes - (self.hidden.terms(x)[0] @ self.learned)[:, None] * (scores - self.ensemble.treatment(x))

    def effects(self, x: np.ndarray) -> np.ndarray:
        if not self.share:
            return np.full((len(x), 1), self.offset)
        outcomes = self._outcomes(x, np.broadcast_to(self.nodes, (len(x), len(self.nodes)))) - self.units.centre
        return (self.offset + self.share * outcomes @ self.secants)[:, None]

    def predict(self, x: np.ndarray, t: np.ndarray) -> np.ndarray:
        basis = self.curve.basis
        correction = basis(t.clip(basis.points.min(), basis.points.max())) @ self.curve.correction
        outcomes = self._outcomes(x, t[:, None])[:, 0] + correction + (self.groups(x) if self.groups else 0)
        return outcomes.clip(0, 1) if self.curve.binary else outcomes


def individual_slopes(
    study: Study, nuisance: Nuisance, curve: Curve, share: float, n_jobs: int | None, **corrections: Any
) -> tuple[DosePredictor, np.ndarray]:
    """Each row's average slope, centred on the curve's, and the predictor that gives them."""
    rows, places = study.outline.rows, np.array([0.01, 0.15, 0.5, 0.85, 0.99])
    nodes, first = np.unique(np.quantile(rows.t[rows.t != curve.basis.atom], places), return_index=True)
    steps = np.diff(places[first]) / np.diff(nodes) / (np.ptp(places[first]) or 1)
    secants = np.r_[0, steps] - np.r_[steps, 0]
    predictor = DosePredictor(nuisance.ensemble, nuisance.units, curve, nodes, secants, share, **corrections)
    effects = for_all_rows("Individual effects", study.design, predictor.effects, 1, n_jobs)
    gap = curve.slope.value - np.average(effects[:, 0], weights=rows.weight)
    return replace(predictor, offset=float(gap)), effects + gap


def _trace(models: list[Fitted], doses: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.stack([model.outcomes(x, np.broadcast_to(doses, (len(x), len(doses)))) for model in models], 1)


def dose_scores(study: Study, nuisance: Nuisance, n_jobs: int | None) -> DoseScores:
    fit, units, rows, coding = nuisance.fit, nuisance.units, study.outline.rows, nuisance.prepared.problem.coding
    assert isinstance(coding, Dose)
    basis, count, repeats = DoseBasis.of(rows.t, coding.atom), len(rows.t), len(fit.folds)
    (used, weights), functional = nuisance.rivals(), basis.mean_slope(rows.t, rows.weight) @ basis.fit
    shares, doses = nuisance.outcome_weights[used, 0], np.r_[coding.centre, basis.points]
    traced = np.random.default_rng(study.outline.spec.seed).permutation(count) < TRACED_ROWS
    position, weight = traced.cumsum() - 1, rows.weight / rows.weight.sum()

    keys, jobs = list(fit.models), []
    for repeat, fold in keys:
        models, held = [fit.models[repeat, fold][m] for m in used], fit.folds[repeat] == fold
        jobs += [(partial(_trace, models, doses), held & traced), (partial(_trace, models, doses[:1]), held & ~traced)]
    baseline, shape = np.zeros(count), np.zeros((traced.sum(), len(basis.fit)))
    curves = np.zeros((repeats, len(used), len(basis.points)))  # each model's plug-in curve
    slopes = np.zeros((repeats, len(used), traced.sum()))
    for job, index, values in over_rows("Tracing the curve", study.design, jobs, [], n_jobs):
        repeat = keys[job // 2][0]
        baseline[index] += values[:, :, 0] @ shares / repeats
        curves[repeat] += (weight[index] @ values[:, :, 0])[:, None]
        if values.shape[2] > 1:
            rise = values[:, :, 1:] - values[:, :, :1]
            shape[position[index]] += units.scale * (shares @ rise) @ basis.fit.T / repeats
            curves[repeat] += np.tensordot(weight[index] / weight[traced].sum(), rise, 1)
            slopes[repeat][:, position[index]] = units.scale * (rise @ functional).T

    splits = range(len(weights) - len(used))
    fitted = [fit.outcome[:, m].mean(0) for m in used] + [nuisance.outcomes(r) for r in splits]
    rivals = Rivals(
        units.restore(np.array([*curves.mean(0), *(shares @ curves[r] for r in splits)])) @ basis.fit.T,
        units.restore(np.array(fitted)[:, :, 0]),
        np.array([*slopes.mean(0), *(shares @ slopes[r] for r in splits)]),
        weights,
    )
    return DoseScores(
        rows=rows,
        basis=basis,
        fitted=units.restore(nuisance.outcomes()[:, 0]),
        baseline=units.restore(baseline),
        shape=shape,
        traced=np.flatnonzero(traced),
        score=coding.target(rows.t)[:, 0].astype(float),
        expected=nuisance.treatment[:, 0],
        response=nuisance.response,
        binary=bool(study.outline.outcome.levels),
        inflation=nuisance.inflation,
        extra=np.zeros(()),
        rivals=rivals,
    )


def analyse_dose(study: Study, nuisance: Nuisance, n_jobs: int | None) -> Fit:
    scores, probe = dose_scores(study, nuisance, n_jobs), nuisance.probe(study)
    refuse_determined_dose(study.outline, scores)
    rows, traced, slopes = scores.rows, scores.traced, scores.unit_slopes()
    if rows.groups is not None and scores.basis.atom is not None:
        grouped.chance(study.outline, scores.expected, rows.t != scores.basis.atom)
    corrections: dict[str, Any] = {}
    if hidden := swaps.hidden_confounding(probe):
        scores = replace(scores, blanks=(blanks := swaps.blanks_of(study, hidden, n_jobs)))
        corrections = {"hidden": hidden, "learned": scores.learned(slopes), "score_curve": scores.score_curve}
        slopes = slopes - blanks.terms[0, traced] @ corrections["learned"] * (scores.mean_slope @ scores.score_curve)
    scores = scores.with_unseen_variance()
    curve, unforeseen = scores.curve(), scores.surprise()
    varying = unforeseen[traced] * (slopes - slopes.mean()) * rows.observed[traced]
    lever = rows.weight[traced] * varying / (rows.weight[traced] @ varying**2 + 1e-300)
    influence = clustered(lever * scores.residual[traced], rows.only(traced))
    share = blend.shrinkage(1 + lever @ scores.residual[traced], float(np.linalg.norm(influence)))
    corrections["groups"] = GroupEffects.of(study, scores.group_effects(), scores.residual)
    predictor, effects = individual_slopes(study, nuisance, curve, share, n_jobs, **corrections)
    held_out = np.full((len(rows.t), 1), np.nan)
    held_out[traced, 0] = slopes
    notes = grouped.between_clusters(study.outline, scores.residual, unforeseen[:, None])
    return Fit(
        scores, curve, predictor, effects, held_out, nuisance.fit.folds, nuisance.table, nuisance.egm, notes, probe
    )
