"""The estimator of "CausalEGM: a general causal inference framework by encoding generative modeling": one network on
all rows, and the average of its predictions."""

from dataclasses import replace
from functools import partial

import numpy as np

from deconfound.designs import grouped
from deconfound.designs.arms.aipw import aipw
from deconfound.designs.arms.estimator import weights_of
from deconfound.designs.arms.predictor import ArmPredictor, Shrinkage
from deconfound.designs.crude import crude
from deconfound.designs.dose.estimator import plug_in_dose
from deconfound.findings import finding
from deconfound.fit import FEATURES, Answer, ByRow, Estimator, Fit
from deconfound.inference.effects import Means
from deconfound.inference.estimates import Covariance, Estimates
from deconfound.inference.peers import tilt
from deconfound.learners.egm.estimator import CausalEGM
from deconfound.nuisance.crossfit import fit_learners, predict_folds
from deconfound.nuisance.fitting import Nuisance
from deconfound.nuisance.preparation import prepare
from deconfound.nuisance.stack import Stack, plan
from deconfound.nuisance.stacking import Stacked
from deconfound.study.mapping import for_all_rows
from deconfound.study.study import Study


def _in_sample(model: CausalEGM, study: Study, n_jobs: int | None) -> Nuisance:
    grouped.check(study)
    learners, prepared = plan(Stack([model]), study, n_jobs)[0], prepare(study, n_jobs, published=True)
    problem, rows, rng = prepared.problem, study.rows, np.random.default_rng(study.outline.spec.seed)
    targets = [problem.outcome(binary=bool(study.outline.outcome.levels)), problem.treatment()]
    folds = np.zeros((1, len(rows.t)), np.int8)
    # One job runs in this thread, from where the network can report its own progress.
    models = fit_learners(learners, targets, problem, [folds[0] == 0], rng=rng, n_jobs=1)
    fits = predict_folds(learners, targets, problem, models, folds=folds, n_jobs=n_jobs)
    outcome, treatment = (Stacked(fit, np.ones((1, 1)), np.full(2, np.nan)) for fit in fits)
    return Nuisance(prepared, folds, outcome, treatment, rows.observed.astype(float), 1.0)


def _fit(model: CausalEGM, study: Study, n_jobs: int | None) -> Fit:
    outline, rows, nuisance = study.outline, study.rows, _in_sample(model, study, n_jobs)
    findings = [finding("no_interval")]
    if blank := outline.encoding.blank:
        findings.append(finding("blanks_uncorrected", names=blank))
    answer = Answer([], crude(outline, rows), [finding("plug_in")], findings)
    if not outline.treatment.levels:
        return plug_in_dose(study, nuisance, answer, n_jobs)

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


def plug_in(model: CausalEGM) -> Estimator:
    return Estimator("plug-in", partial(_fit, model), handles=FEATURES.keys() - {"experiment"})
