"""The estimator of "CausalEGM: a general causal inference framework by encoding generative modeling": one network on
all rows, and the average of its predictions."""

from functools import partial

import numpy as np

from deconfound.analysis import design_of
from deconfound.designs import grouped
from deconfound.designs.cross_section import CrossSection
from deconfound.findings import finding
from deconfound.fit import FEATURES, Answer, Estimator, Fit
from deconfound.learners.egm.estimator import CausalEGM
from deconfound.nuisance.crossfit import fit_learners, predict_folds
from deconfound.nuisance.fitting import Nuisance
from deconfound.nuisance.preparation import prepare
from deconfound.nuisance.stack import Stack, plan
from deconfound.nuisance.stacking import Stacked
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
    outline = study.outline
    rows = study.rows
    design = design_of(outline)
    assert issubclass(design, CrossSection)
    nuisance = _in_sample(model, study, n_jobs)
    findings = [finding("no_interval")]
    if blank := outline.encoding.blank:
        findings.append(finding("blanks_uncorrected", names=blank))
    answer = Answer([], design.exposure_type(outline).crude(rows), [finding("plug_in")], findings)
    return design.plug_in(study, nuisance, answer, n_jobs)


def plug_in(model: CausalEGM) -> Estimator:
    return Estimator("plug-in", partial(_fit, model), handles=FEATURES.keys() - {"experiment"})
