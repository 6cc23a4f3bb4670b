"""The doubly robust analysis of a continuous treatment."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from deconfound.analysis.fit import Fit, for_all_rows
from deconfound.analysis.nuisance import Nuisance, Units
from deconfound.diagnostics.overlap import refuse_determined_dose
from deconfound.inference.dose import Curve, DoseScores
from deconfound.inference.dose_basis import DoseBasis
from deconfound.inference.intervals import by_cluster
from deconfound.learners import blend
from deconfound.learners.crossfit import Fitted, over_rows
from deconfound.learners.sample import Dose
from deconfound.learners.stack import Ensemble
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
    offset: float

    def effects(self, x: np.ndarray) -> np.ndarray:
        if not self.share:
            return np.full((len(x), 1), self.offset)
        outcomes = self.ensemble.outcomes(x, np.broadcast_to(self.nodes, (len(x), len(self.nodes))))
        return (self.offset + self.share * self.units.scale * outcomes @ self.secants)[:, None]

    def predict(self, x: np.ndarray, t: np.ndarray) -> np.ndarray:
        basis = self.curve.basis
        correction = basis(t.clip(basis.points.min(), basis.points.max())) @ self.curve.correction
        outcomes = self.units.restore(self.ensemble.outcomes(x, t[:, None])[:, 0]) + correction
        return outcomes.clip(0, 1) if self.curve.binary else outcomes


def individual_slopes(
    study: Study, ensemble: Ensemble, units: Units, curve: Curve, share: float, n_jobs: int | None
) -> tuple[DosePredictor, np.ndarray]:
    """Each row's average slope, centred on the curve's, and the predictor that gives them."""
    rows, places = study.outline.rows, np.array([0.01, 0.15, 0.5, 0.85, 0.99])
    nodes, first = np.unique(np.quantile(rows.t[rows.t != curve.basis.atom], places), return_index=True)
    steps = np.diff(places[first]) / np.diff(nodes) / (np.ptp(places[first]) or 1)
    predictor = DosePredictor(ensemble, units, curve, nodes, np.r_[0, steps] - np.r_[steps, 0], share, 0.0)
    effects = for_all_rows("Individual effects", study.design, predictor.effects, 1, n_jobs)
    gap = curve.slope.value - np.average(effects[:, 0], weights=rows.weight)
    return replace(predictor, offset=float(gap)), effects + gap


def _trace(models: list[Fitted], doses: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.stack([model.outcomes(x, np.broadcast_to(doses, (len(x), len(doses)))) for model in models], 1)


def dose_scores(study: Study, nuisance: Nuisance, n_jobs: int | None) -> DoseScores:
    fit, units, rows, coding = nuisance.fit, nuisance.units, study.outline.rows, nuisance.coding
    assert isinstance(coding, Dose)
    basis, count, repeats = DoseBasis.of(rows.t, coding.atom), len(rows.t), len(fit.folds)
    used = np.flatnonzero(nuisance.outcome_weights[:, 0])
    shares, doses = nuisance.outcome_weights[used, 0], np.r_[coding.centre, basis.points]
    traced = np.random.default_rng(study.outline.spec.seed).permutation(count) < TRACED_ROWS
    position, weight = traced.cumsum() - 1, rows.weight / rows.weight.sum()

    keys, jobs = list(fit.models), []
    for repeat, fold in keys:
        models, held = [fit.models[repeat, fold][m] for m in used], fit.folds[repeat] == fold
        jobs += [(partial(_trace, models, doses), held & traced), (partial(_trace, models, doses[:1]), held & ~traced)]
    baseline, shape = np.zeros(count), np.zeros((traced.sum(), len(basis.fit)))
    curves = np.zeros((repeats, len(used), len(basis.points)))  # each model's plug-in curve
    for job, index, values in over_rows("Tracing the curve", study.design, jobs, [], n_jobs):
        repeat = keys[job // 2][0]
        baseline[index] += values[:, :, 0] @ shares / repeats
        curves[repeat] += (weight[index] @ values[:, :, 0])[:, None]
        if values.shape[2] > 1:
            rise = values[:, :, 1:] - values[:, :, :1]
            shape[position[index]] += units.scale * (shares @ rise) @ basis.fit.T / repeats
            curves[repeat] += np.tensordot(weight[index] / weight[traced].sum(), rise, 1)

    scores = DoseScores(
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
    )

    def coef(curve: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        return scores.corrected(basis.fit @ units.restore(curve), units.restore(fitted[:, 0]))

    by_member = {m: coef(curves[:, k].mean(0), fit.outcome[:, m].mean(0)) for k, m in enumerate(used)}
    by_repeat = [coef(shares @ curves[r], nuisance.outcomes(r)) for r in range(repeats)]
    return replace(scores, extra=nuisance.unseen_variance(np.mean(by_repeat, 0), by_member, by_repeat))


def analyse_dose(study: Study, nuisance: Nuisance, n_jobs: int | None) -> Fit:
    scores = dose_scores(study, nuisance, n_jobs)
    refuse_determined_dose(study.outline, scores)
    curve, rows, traced, slopes = scores.curve(), scores.rows, scores.traced, scores.unit_slopes()
    varying = scores.surprise()[traced] * (slopes - slopes.mean()) * rows.observed[traced]
    lever = rows.weight[traced] * varying / (rows.weight[traced] @ varying**2 + 1e-300)
    influence = by_cluster(lever * scores.residual[traced], None if rows.cluster is None else rows.cluster[traced])
    share = blend.shrinkage(1 + influence.sum(), float(np.linalg.norm(influence)))
    predictor, effects = individual_slopes(study, nuisance.ensemble, nuisance.units, curve, share, n_jobs)
    held_out = np.full((len(rows.t), 1), np.nan)
    held_out[traced, 0] = slopes
    return Fit(scores, curve, predictor, effects, held_out, nuisance.fit.folds, nuisance.table, nuisance.egm)
