"""What matching needs models for: missing outcomes, blank confounders, groups, and benchmarks for sensitivity."""

from dataclasses import dataclass, replace

import numpy as np

from deconfound.estimators import grouped
from deconfound.estimators.aipw.correction import ArmScores
from deconfound.estimators.aipw.estimator import analyse_arms
from deconfound.inference.groups import FixedEffects
from deconfound.inference.intervals import clustered
from deconfound.learners.learner import built_in
from deconfound.nuisance import swaps
from deconfound.nuisance.crossfit import assign_folds
from deconfound.nuisance.fitting import fit_nuisance, response_weights
from deconfound.nuisance.preparation import prepare
from deconfound.table.study import Study

FOLDS, PROBE_ROWS = 5, 4000
FEWEST_IN_ARM = 10  # to cross-fit on


def with_outcomes(study: Study, n_jobs: int | None) -> Study:
    """The rows that have an outcome, each weighted by the inverse of its chance of having one."""
    outline, seen = study.outline, study.outline.rows.observed
    if seen.all():
        return study
    problem, rng = prepare(study, n_jobs).problem, np.random.default_rng(outline.spec.seed)
    folds = assign_folds(outline.rows, problem.coding, problem.binary, FOLDS, rng)
    rows = replace(outline.rows, weight=response_weights(study, problem, folds[None], rng, n_jobs))
    exclusions = outline.exclusions | {"the outcome is missing": int((~seen).sum())}
    return replace(study, outline=replace(outline, rows=rows, exclusions=exclusions)).only(seen)


def quick_probe(study: Study, n_jobs: int | None) -> swaps.Probe | None:
    """Splines on a few thousand rows of each arm, if there are enough."""
    arm, rng = study.outline.rows.t.astype(int), np.random.default_rng(0)
    if np.bincount(arm).min() < FEWEST_IN_ARM:
        return None
    some = study.only(rng.random(len(arm)) < max(PROBE_ROWS / len(arm), 100 / np.bincount(arm).min()))
    return fit_nuisance(some, [built_in("splines")], 2, 1, n_jobs).probe(some)


@dataclass(frozen=True)
class Offsets:
    """The part of each row's outcome that its matches cannot be expected to share."""

    values: np.ndarray
    groups: np.ndarray  # the part of that which is its groups'
    variance: float  # that estimating it adds to the effect
    freedom: float  # the share of the noise that is left once it is taken out


def offsets(study: Study, probe: swaps.Probe | None, n_jobs: int | None) -> Offsets:
    """Groups' effects, and the bias that blanks hide, as a doubly robust analysis finds them."""
    rows, none = study.outline.rows, np.zeros(len(study.outline.rows.t))
    if probe is None or (rows.groups is None and swaps.hidden_confounding(probe) is None):
        return Offsets(none, none, 0.0, 1.0)
    grouped.check(study.outline)
    scores = analyse_arms(study, fit_nuisance(study, [built_in("splines")], FOLDS, 1, n_jobs), n_jobs).scores
    assert isinstance(scores, ArmScores)
    [arm], groups, fixed = scores.treated, scores.corrected.group_effects, FixedEffects.for_outcomes(rows)
    values, variance = groups, 0.0
    if scores.blanks:
        bias = scores.blanks.terms[0] @ scores.corrected.slopes[0]
        values, without = (
            groups + bias * ((scores.arm == arm) - scores.propensity[:, arm]),
            replace(scores, blanks=None),
        )
        gap = rows.weight / rows.weight.sum() * (scores.linearised(arm).influence - without.linearised(arm).influence)
        added = scores.estimates()[arm].error ** 2 - without.estimates()[arm].error ** 2
        variance = max(float((clustered(gap, rows) ** 2).sum()), added)
    return Offsets(values, groups, variance, float(fixed.freedom().mean()) if fixed else 1.0)
