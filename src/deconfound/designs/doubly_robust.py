"""The default estimator: a cross-fitted stack, whose predictions each design corrects in its own way."""

from copy import copy
from functools import partial

from deconfound.analysis import design_of
from deconfound.designs import grouped
from deconfound.fit import FEATURES, Estimator, Fit
from deconfound.nuisance.fitting import Nuisance, fit_nuisance
from deconfound.nuisance.stack import Stack, plan, splits_of
from deconfound.study.study import Study

KIND = "doubly robust"
HALVED_ROWS = 1000  # with more, half of the rows train well enough for a check that allows 2.6 standard errors


def cross_fitted(study: Study, stack: Stack, n_jobs: int | None) -> Nuisance:
    """Held-out predictions of the outcome, of the treatment and of who has an outcome."""
    grouped.check(study)
    learners, folds, repeats = plan(stack, study, n_jobs)
    return fit_nuisance(study, learners, folds=folds, repeats=repeats, n_jobs=n_jobs)


def _fit(stack: Stack, study: Study, n_jobs: int | None) -> Fit:
    return design_of(study.outline).fit(study, stack, n_jobs)


def _quick_fit(stack: Stack, study: Study, n_jobs: int | None) -> Fit:
    rows = len(study.rows.t)
    folds = min(splits_of(stack, rows)[0], 2 if rows > HALVED_ROWS else 3)
    return _fit(copy(stack).set_params(folds=folds, repeats=1), study, n_jobs)


def doubly_robust(stack: Stack) -> Estimator:
    return Estimator(KIND, partial(_fit, stack), handles=tuple(FEATURES), quick_fit=partial(_quick_fit, stack))
