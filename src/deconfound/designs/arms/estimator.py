"""The doubly robust analysis of a treatment with arms: from held-out predictions to a `Fit`."""

from dataclasses import replace

import numpy as np

from deconfound.designs import grouped
from deconfound.designs.arms.aipw import AIPW, EXTRAPOLATION, aipw
from deconfound.designs.arms.exposure import ByArm
from deconfound.designs.arms.predictor import ArmPredictor, Shrinkage
from deconfound.designs.arms.weights import Weights
from deconfound.designs.by_fold import with_models
from deconfound.designs.steps import assumed, design_steps
from deconfound.errors import DeconfoundError
from deconfound.findings import Finding, finding
from deconfound.fit import Answer, ByRow, Fit
from deconfound.inference.effects import Means
from deconfound.inference.estimates import Covariance, Estimates
from deconfound.inference.peers import tilt, weight_bound
from deconfound.learners import blend
from deconfound.nuisance.fitting import Nuisance
from deconfound.nuisance.shared_bias import shared_bias
from deconfound.nuisance.stacking import Stacked
from deconfound.study.mapping import for_all_rows
from deconfound.study.study import Study


def refuse_separation(study: Study, propensity: np.ndarray, in_sample_columns: int = 0) -> None:
    """Refuse if the scores set an arm wholly apart. A model fitted on these very rows can do that by chance."""
    t = study.rows.t
    treatment = study.outline.treatment
    for arm, level in enumerate(treatment.levels):
        own = propensity[t == arm, arm]
        others = propensity[t != arm, arm]
        if min(len(own), len(others)) >= 10 + 5 * in_sample_columns and own.min() > others.max():
            raise DeconfoundError(
                f"The arms do not overlap at all: the covariates tell without error who has {treatment.name} = "
                f"{level}, so no rows are comparable. Exclude any covariate that records the treatment or its result."
            )


def propensity_of(study: Study, treatment: Stacked, response: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's calibrated chance of each arm, and the calibration for new rows."""
    rows = study.rows
    if rows.chance is not None:
        return rows.chance, np.r_[1.0, np.zeros(rows.chance.shape[1])]
    chances = treatment.predictions()
    refuse_separation(study, chances)
    calibration = blend.calibration(chances, rows.t.astype(int), rows.weight)
    if rows.groups is not None:
        return grouped.propensity(rows, chances, response), calibration
    return blend.calibrated(chances, calibration), calibration


def weights_of(study: Study, propensity: np.ndarray, response: np.ndarray) -> Weights:
    outline = study.outline
    return Weights(study.rows, propensity.clip(1e-9), response, outline.spec.estimand, outline.treatment.chosen)


def _learner_deviations(
    nuisance: Nuisance, clipping: Shrinkage, propensity: np.ndarray, shrunk: np.ndarray
) -> np.ndarray:
    """(learner, row, arm): each one's deviation, clipped but unshrunk, from the shrunk stack; times the root of
    its weight.

    Their sum of squares, once corrected, is model averaging's variance. Where the data pin the answer down, the
    correction brings all learners together. Where it rests on extrapolation, they part.
    """
    outcome = nuisance.outcome
    deviations = []
    for learner in outcome.used:
        alone = clipping(outcome.fit.held_out[:, learner].mean(0, dtype=float), propensity)
        deviations.append(np.float32(np.sqrt(outcome.weights[learner].mean()) * (alone - shrunk)))
    return np.float32(nuisance.units.scale) * np.array(deviations)


def _less_shared_bias(found: AIPW, nuisance: Nuisance) -> AIPW:
    scores = found.scores
    residual = np.where(scores.rows.observed, found.projection.fitted.residual, np.nan)
    bias = shared_bias(nuisance, residual, scores.received[:, scores.treated], scores.treatment_residual)
    return found.less(bias) if bias.allowance.any() else found


def corrected(study: Study, nuisance: Nuisance) -> tuple[AIPW, ArmPredictor]:
    """The AIPW estimate from the held-out predictions; and a predictor for new rows, calibrated and shrunk alike."""
    outcome = nuisance.outcome
    winsorised = nuisance.prepared.winsorised
    control = study.outline.treatment.chosen
    binary = bool(study.outline.outcome.levels)
    propensity, calibration = propensity_of(study, nuisance.treatment, nuisance.response)

    # The rows' effects are clipped and shrunk before the correction, since poor overlap makes it rest on them.
    repeats = [outcome.predictions(repeat) for repeat in range(len(nuisance.folds))]
    clipping = Shrinkage.to_agreed_range(repeats, nuisance.folds, winsorised, control=control, binary=binary)
    stacked = outcome.predictions()
    shrinkage = clipping.fit(stacked, propensity, winsorised)
    shrunk = shrinkage(stacked, propensity)

    experiment = study.rows.chance is not None
    found = aipw(
        weights_of(study, propensity, nuisance.response),
        nuisance.units.restore(shrunk),
        binary=binary,
        inflation=nuisance.inflation,
        learners=None if experiment else _learner_deviations(nuisance, clipping, propensity, shrunk),
    )
    found = _less_shared_bias(found, nuisance)
    fitted = found.projection.fitted
    predictor = ArmPredictor(
        outcome.ensemble(),
        nuisance.treatment.ensemble(),
        nuisance.units,
        calibration=calibration,
        shrinkage=shrinkage,
        groups=grouped.group_effects(study, fitted.group_effects, fitted.residual),
    )
    return found, predictor


def _centred(predictor: ArmPredictor, gap: np.ndarray, found: AIPW) -> ArmPredictor:
    """With `gap` added to its effects, and its outcomes at the level of those observed."""
    weights = found.weights
    offset = predictor.shrinkage.offset + np.insert(gap, weights.control, 0) / predictor.units.scale
    residual = np.nan_to_num(weights.rows.y - weights.own(found.projection.scores.predicted))
    level = np.average(residual, weights=weights.rows.weight * weights.response)
    return replace(predictor, shrinkage=replace(predictor.shrinkage, offset=offset), level=float(level))


def _steps(study: Study, nuisance: Nuisance, found: AIPW) -> list[Finding]:
    if study.rows.chance is None:
        weighting = [finding("propensity_calibrated"), finding("aipw", bound=float(weight_bound(study.rows)))]
        extrapolated = EXTRAPOLATION in found.arms.allowances
        variance = finding("influence_variance", inflation=nuisance.inflation, drift=extrapolated)
    else:
        weighting = [finding("aipw_unbounded")]
        variance = finding("experiment_variance")
    if found.scores.binary:
        weighting.append(finding("targeted"))
    if found.bias:
        weighting += found.bias.steps
    return [*nuisance.steps(), *weighting, *design_steps(study), variance]


def answer_of(study: Study, nuisance: Nuisance, found: AIPW) -> Answer:
    """The arms' means, with the record of what was done."""
    findings = [*(found.bias.findings if found.bias else ()), *assumed(study, nuisance)]
    if study.rows.chance is None:
        findings += grouped.between_clusters(study, found.projection.fitted.residual, found.scores.treatment_residual)
    steps = _steps(study, nuisance, found)
    return Answer([found.means()], ByArm(study.outline).crude(study.rows), steps, findings, learners=nuisance.table())


def by_row_of(study: Study, nuisance: Nuisance, found: AIPW) -> ByRow:
    return ByRow.of(study, replace(found.scores, folds=nuisance.folds), found.contrasts, found.columns)


def fit_of(study: Study, nuisance: Nuisance, found: AIPW, predictor: ArmPredictor, n_jobs: int | None) -> Fit:
    """From what `corrected` gave: the answer, and the rows' effects."""
    if study.headline_only:
        return Fit(answer_of(study, nuisance, found), by_row_of(study, nuisance, found))
    rows = study.rows
    scores = found.scores
    effects = for_all_rows("Individual effects", study.matrix, predictor.effects, len(scores.treated), n_jobs)
    if not scores.binary:  # make them average to the estimate
        gap = found.contrasts.values - np.average(effects, 0, rows.weight * scores.population)
        effects += gap
        predictor = _centred(predictor, gap, found)

    cate = nuisance.units.scale * scores.contrasted(nuisance.outcome.predictions())
    fit = Fit(answer_of(study, nuisance, found), replace(by_row_of(study, nuisance, found), effects=effects, cate=cate))
    return with_models(fit, study, nuisance, predictor)


def fit_aipw(study: Study, nuisance: Nuisance, n_jobs: int | None) -> Fit:
    return fit_of(study, nuisance, *corrected(study, nuisance), n_jobs)


def plug_in_arms(study: Study, nuisance: Nuisance, answer: Answer, n_jobs: int | None) -> Fit:
    """`answer` with the means of the models' own predictions, which have no correction and no interval."""
    outline = study.outline
    rows = study.rows
    outcomes = nuisance.units.restore(nuisance.outcome.predictions())
    weights = weights_of(study, nuisance.treatment.predictions(), nuisance.response)
    estimand, control = weights.estimand, weights.control
    arms = outcomes.shape[1]
    binary = bool(outline.outcome.levels)
    who = tilt(weights.propensity, estimand, control) if estimand == "overlap" else weights.population
    unknown = Covariance(np.full((arms, arms), np.nan), np.full(arms, np.nan))
    means = Means.of(Estimates(np.average(outcomes, 0, rows.weight * who), unknown), control=control, binary=binary)
    found = aipw(weights, outcomes)  # for the checks of overlap and balance
    by_row = ByRow.of(study, replace(found.scores, binary=binary, bounded=None), found.contrasts, found.columns)
    predictor = ArmPredictor(
        nuisance.outcome.ensemble(),
        nuisance.treatment.ensemble(),
        nuisance.units,
        calibration=np.r_[1.0, np.zeros(arms)],
        shrinkage=Shrinkage(np.zeros(arms), np.ones(arms), control, binary),
    )
    effects = for_all_rows("Individual effects", study.matrix, predictor.effects, arms - 1, n_jobs)
    return Fit(replace(answer, means=[means]), replace(by_row, effects=effects), predictor, egm=nuisance.egm)
