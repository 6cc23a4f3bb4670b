"""The doubly robust analysis of a continuous treatment."""

from dataclasses import replace

import numpy as np

from deconfound.designs import grouped
from deconfound.designs.by_fold import with_models
from deconfound.designs.dose import knots
from deconfound.designs.dose.curve import corrected_curve, without_error
from deconfound.designs.dose.exposure import ByDose
from deconfound.designs.dose.local import slope_scores
from deconfound.designs.dose.predictor import DosePredictor, doses_for, likely_doses, mean_secant
from deconfound.designs.dose.propensity import Propensity
from deconfound.designs.dose.traces import Traces, trace
from deconfound.designs.steps import assumed, design_steps
from deconfound.errors import DeconfoundError
from deconfound.findings import Finding, finding
from deconfound.fit import Answer, ByRow, Fit
from deconfound.inference.curves import CURVE_SLOPE, OWN_SLOPE, Curve
from deconfound.inference.dose_basis import DoseBasis
from deconfound.inference.effects import Means
from deconfound.inference.estimates import Estimates
from deconfound.inference.groups import FixedEffects
from deconfound.inference.projection import headline
from deconfound.inference.sampling import Sampling
from deconfound.inference.scores import Scores
from deconfound.inference.support import support_by_dose
from deconfound.learners import blend
from deconfound.learners.sample import Dose
from deconfound.nuisance.fitting import Nuisance
from deconfound.nuisance.shared_bias import SHARED_BIAS, SharedBias
from deconfound.study.mapping import for_all_rows
from deconfound.study.study import Study

LEAST_UNPREDICTED = 0.002  # of the score's variance. Any less is the learners' error about a dose that is determined


def propensity_of(study: Study, nuisance: Nuisance, basis: DoseBasis) -> Propensity:
    coding = nuisance.prepared.problem.coding
    assert isinstance(coding, Dose)
    return Propensity.of(study.rows, basis, coding, nuisance.treatment.predictions()[:, 0])


def _first_basis(study: Study, nuisance: Nuisance) -> DoseBasis:
    coding = nuisance.prepared.problem.coding
    assert isinstance(coding, Dose)
    return DoseBasis.of(study.rows.t, coding.atom)


def _refuse_determined(study: Study, nuisance: Nuisance) -> None:
    rows = study.rows
    score = nuisance.prepared.problem.coding.target(rows.t)[:, 0]
    expected = nuisance.treatment.predictions()[:, 0]
    if np.var(score - expected) < LEAST_UNPREDICTED * np.var(score):
        raise DeconfoundError(
            f"The covariates determine the dose {study.outline.treatment.name!r}, so there is no overlap: no "
            "comparable rows had different doses. Exclude any covariate that records the dose or its result."
        )


def _traced_finely(study: Study, nuisance: Nuisance, basis: DoseBasis, n_jobs: int | None) -> Traces:
    """In a basis with as many knots as the data call for."""
    rows = study.rows
    traces = trace(study, nuisance, basis, n_jobs)
    weight = rows.weight * nuisance.response * (rows.t == basis.clip(rows.t))
    mean_curve = basis.evaluate(traces.curves[0], basis.clip(rows.t))
    # Groups' effects are taken from what the spline leaves, so that they carry no bend of it to other doses.
    signal = FixedEffects.of(rows, weight).within(np.nan_to_num(rows.y - traces.baseline - mean_curve))
    finer = knots.refined(basis, rows, weight, signal)
    return traces if finer is basis else trace(study, nuisance, finer, n_jobs)


def _held_out_slopes(traces: Traces, likely: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """(row, 1): as `DosePredictor.effects` measures them, but unshrunk; NaN for rows that were not traced."""
    doses = doses_for(likely, expected[traces.traced])
    outcomes = np.stack([np.einsum("rj,rj->r", traces.basis(each), traces.shapes[0]) for each in doses.T], 1)
    slopes = np.full((len(expected), 1), np.nan)
    slopes[traces.traced, 0] = mean_secant(doses, outcomes)
    return slopes


def _believed_share(scores: Scores, slopes: np.ndarray, residual: np.ndarray) -> float:
    """How much of the predicted variation in slopes the held-out residuals bear out, by the R-learner's regression."""
    rows = scores.rows
    varying = np.nan_to_num(scores.treatment_residual[:, 0] * (slopes - np.nanmean(slopes))) * rows.observed
    terms = rows.weight * varying * residual / (rows.weight @ varying**2 + 1e-300)
    calibration = Estimates.of(1 + terms.sum(), terms, Sampling.of(rows))[0]
    return blend.shrinkage(calibration.value, calibration.std_error)


def _centred(
    predictor: DosePredictor, slope: float, study: Study, share: np.ndarray, n_jobs: int | None
) -> tuple[DosePredictor, np.ndarray]:
    """The predictor, and the rows' slopes, moved so that they average to `slope` over the population."""
    effects = for_all_rows("Individual effects", study.matrix, predictor.effects, 1, n_jobs)
    offset = float(slope - share @ effects[:, 0])
    return replace(predictor, offset=offset), effects + offset


def _less(scores: Scores, bias: SharedBias, propensity: Propensity) -> Scores:
    """A bias per unit of the normal score moves the slope by that much of the score's own."""
    if not bias.allowance.any():
        return scores
    rise = propensity.basis.mean_slope(scores.rows.t, scores.rows.weight) @ propensity.score_coef
    by_arm = np.array([0, rise])
    predicted = scores.predicted - bias.correction * by_arm
    return replace(scores, predicted=predicted, biases={SHARED_BIAS: bias.allowance[:, None] * by_arm})


def _curve(study: Study, traces: Traces, propensity: Propensity, coefficients: Estimates) -> Curve:
    return Curve(
        traces.basis,
        coefficients,
        correction=coefficients.values - traces.curves[0],
        support_by_dose=support_by_dose(study.rows, propensity.expected, traces.basis.atom),
        binary=bool(study.outline.outcome.levels),
    )


def _columns(traces: Traces, nuisance: Nuisance) -> dict[str, np.ndarray]:
    return {"outcome_fitted": traces.fitted[0], "expected_dose_score": nuisance.treatment.predictions()[:, 0]}


def _steps(study: Study, nuisance: Nuisance, basis: DoseBasis, bias: SharedBias) -> list[Finding]:
    return [
        *nuisance.steps(),
        finding("slope_corrected", positive=basis.atom is not None),
        finding("curve_corrected"),
        *bias.steps,
        *design_steps(study),
        finding("influence_variance", inflation=nuisance.inflation, drift=False),
        finding("band"),
    ]


def fit_dose(study: Study, nuisance: Nuisance, n_jobs: int | None) -> Fit:
    basis = _first_basis(study, nuisance)
    _refuse_determined(study, nuisance)
    traces = _traced_finely(study, nuisance, basis, n_jobs)
    propensity = propensity_of(study, nuisance, traces.basis)
    among = propensity.off_the_atom(study, n_jobs).with_precision(study, n_jobs)
    fit = corrected_curve(traces, propensity, among, nuisance)
    curve = _curve(study, traces, propensity, fit.coefficients)

    scores = _less(slope_scores(traces, among, nuisance), fit.shared_bias, propensity)
    slope = headline(scores)
    likely = likely_doses(propensity.expected, among)
    cate = _held_out_slopes(traces, likely, propensity.expected)

    predictor = DosePredictor(
        nuisance.outcome.ensemble(),
        nuisance.treatment.ensemble(),
        nuisance.units,
        curve,
        likely,
        share=_believed_share(scores, cate[:, 0], fit.residual),
        groups=grouped.group_effects(study, fit.group_effects, fit.residual),
    )
    predictor, effects = _centred(predictor, slope.values[0], study, among.share, n_jobs)
    between = grouped.between_clusters(study, fit.residual, scores.treatment_residual)
    answer = Answer(
        [Means.of_slope(slope, OWN_SLOPE), Means.of_slope(fit.slope, CURVE_SLOPE)],
        ByDose(study.outline).crude(study.rows),
        _steps(study, nuisance, basis, fit.shared_bias),
        [*assumed(study, nuisance), *between, *fit.shared_bias.findings],
        learners=nuisance.table(),
        record={"curve": curve, "second_order": fit.second_order},
    )
    by_row = replace(ByRow.of(study, scores, slope, _columns(traces, nuisance)), effects=effects, cate=cate)
    return with_models(Fit(answer, by_row, predictions=traces), study, nuisance, predictor)


def plug_in_dose(study: Study, nuisance: Nuisance, answer: Answer, n_jobs: int | None) -> Fit:
    """`answer` with the models' own curve and slopes, which have no correction and no interval."""
    rows = study.rows
    traces = trace(study, nuisance, _first_basis(study, nuisance), n_jobs)
    propensity = propensity_of(study, nuisance, traces.basis)
    coefficients = without_error(traces.curves[0])
    curve = _curve(study, traces, propensity, coefficients)
    among = propensity.off_the_atom(study, n_jobs).with_precision(study, n_jobs)
    scores = replace(slope_scores(traces, among, nuisance), folds=None)
    slope = np.average(traces.along(traces.basis.slopes(rows.t[traces.traced]))[0], weights=among.share[traces.traced])
    models = nuisance.outcome.ensemble(), nuisance.treatment.ensemble()
    predictor = DosePredictor(*models, nuisance.units, curve, likely_doses(propensity.expected, among), share=1.0)
    predictor, effects = _centred(predictor, slope, study, among.share, n_jobs)
    means = [
        Means.of_slope(without_error(np.array([slope])), OWN_SLOPE),
        Means.of_slope(coefficients.contrast(traces.basis.mean_slope(rows.t, rows.weight)), CURVE_SLOPE),
    ]
    by_row = ByRow(study.roster, scores, np.zeros((len(rows.t), 1)), _columns(traces, nuisance), effects)
    return Fit(replace(answer, means=means, record={"curve": curve}), by_row, predictor, egm=nuisance.egm)
