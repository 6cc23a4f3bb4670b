"""The published estimator: one CausalEGM on all rows, and the average of its predictions."""

import numpy as np
import pandas as pd

from deconfound.estimators.aipw.estimator import ArmPredictor, Pooling, arm_scores
from deconfound.estimators.dose.estimator import dose_scores, individual_slopes
from deconfound.estimators.fit import Fit, for_all_rows
from deconfound.inference.effects import ArmMeans
from deconfound.inference.peers import members_of, tilt
from deconfound.learners.learner import Learner
from deconfound.learners.sample import Arms
from deconfound.nuisance.crossfit import fit_members, predict_folds
from deconfound.nuisance.fitting import Nuisance
from deconfound.nuisance.preparation import prepare
from deconfound.table.study import Study

NO_INTERVAL = (
    "No standard error or interval is given: the published recipe averages one network's in-sample predictions, "
    "and that plug-in estimate has a bias of unknown size. method='auto' gives a valid interval."
)


def analyse_plug_in(study: Study, member: Learner, n_jobs: int | None) -> Fit:
    outline, prepared = study.outline, prepare(study, n_jobs, published=True)
    rows, binary, control = outline.rows, bool(outline.outcome.levels), outline.treatment.chosen
    problem, units, rng = prepared.problem, prepared.units, np.random.default_rng(outline.spec.seed)
    coding, everyone = problem.coding, np.ones(len(rows.t), bool)
    # One job runs in this thread, from where the network can report its own progress.
    models = fit_members([member], problem, [everyone], rng, 1)
    fit = predict_folds([member], {(0, 0): models[0]}, np.zeros((1, len(rows.t)), np.int8), problem, n_jobs)
    nuisance = Nuisance(fit, prepared, np.ones((1, 1)), np.ones(1), rows.observed.astype(float), 1.0, pd.DataFrame())
    if not isinstance(coding, Arms):
        dose = dose_scores(study, nuisance, n_jobs)
        curve = dose.uncorrected()
        return Fit(
            dose,
            curve,
            *individual_slopes(study, nuisance, curve, 1.0, n_jobs),
            egm=nuisance.egm,
            notes=[NO_INTERVAL],
        )

    scores = arm_scores(study, units.restore(nuisance.outcomes()), nuisance.treatment, nuisance.response, 1.0)
    estimand, unknown = outline.spec.estimand, np.full(coding.count, np.nan)
    target = (
        tilt(scores.propensity, estimand, control) if estimand == "overlap" else members_of(rows.t, estimand, control)
    )
    values = np.average(scores.outcomes, 0, rows.weight * target)
    answer = ArmMeans(values, np.outer(unknown, unknown), unknown, unknown, control, binary)
    unchanged = Pooling(np.zeros(coding.count), np.ones(coding.count), control, binary)
    predictor = ArmPredictor(nuisance.ensemble, units, np.r_[1.0, np.zeros(coding.count)], unchanged)
    effects = for_all_rows("Individual effects", study.design, predictor.effects, coding.count - 1, n_jobs)
    return Fit(scores, answer, predictor, effects, egm=nuisance.egm, notes=[NO_INTERVAL])
