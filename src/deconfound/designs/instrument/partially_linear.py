"""The two effects of an instrument that is an amount, each the slope of one held-out residual in another:

    sum of (Z - E[Z | X]) (Y - E[Y | X])  /  sum of (Z - E[Z | X])²,  and the same with D for Y.

Their ratio is the partially linear instrumental-variable estimator of Chernozhukov and others, "Double/Debiased Machine
Learning for Treatment and Structural Parameters".
"""

from dataclasses import replace
from functools import partial

import numpy as np

from deconfound.designs import grouped
from deconfound.designs.steps import assumed, design_steps
from deconfound.designs.two_outcomes import with_losses
from deconfound.errors import DeconfoundError
from deconfound.findings import finding
from deconfound.fit import Answer, ByRow, Fit
from deconfound.inference.estimates import Estimates
from deconfound.inference.groups import FixedEffects
from deconfound.inference.projection import headline
from deconfound.inference.scores import Scores
from deconfound.learners.sample import Unconditional
from deconfound.nuisance.fitting import Nuisance, inflation_of, response_weights
from deconfound.nuisance.folds import assign_folds
from deconfound.nuisance.prediction import held_out
from deconfound.nuisance.preparation import prepare
from deconfound.nuisance.shared_bias import SHARED_BIAS, SharedBias, shared_bias
from deconfound.nuisance.stack import Stack, learners_of, plan
from deconfound.nuisance.swaps import Probe
from deconfound.nuisance.targets import Target
from deconfound.nuisance.units import Units
from deconfound.study.study import Study

# Of the instrument's variance, the least that the covariates may leave. Less is within a learner's error of nothing.
LEAST_UNEXPLAINED = 0.01


def _slope(study: Study, nuisance: Nuisance, instrument: np.ndarray) -> tuple[ByRow, Estimates, SharedBias]:
    """For the slope of the study's outcome in the `instrument`'s residual, which counts as two arms as a dose does."""
    rows = study.rows
    stack = nuisance.outcome
    stacked = stack.predictions()
    predicted = np.repeat(nuisance.units.restore(stacked), 2, axis=1)
    residual = np.nan_to_num(rows.y - predicted[:, 0])
    groups = FixedEffects.of(rows)
    within = groups.within(residual) * rows.observed
    riesz = nuisance.response * instrument / np.average(nuisance.response * instrument**2, weights=rows.weight)
    alone = stack.fit.held_out[:, stack.used].mean(0)
    deviations = nuisance.units.scale * np.sqrt(stack.weights[stack.used, None]) * (alone - stacked)
    unexplained = np.where(rows.observed, within - instrument * np.average(riesz * within, weights=rows.weight), np.nan)
    bias = shared_bias(nuisance, unexplained, study.rows.t[:, None], instrument[:, None])
    scores = Scores(
        rows=rows,
        control=0,
        binary=False,
        population=np.ones(len(residual)),
        predicted=predicted + groups.fitted(residual)[:, None] - np.r_[0, bias.correction],
        riesz=np.c_[nuisance.response, nuisance.response + riesz],
        residual=within,
        received=np.c_[1 - instrument, instrument],
        folds=nuisance.folds,
        inflation=nuisance.inflation,
        deviations={"learners": np.repeat(deviations, 2, axis=2).astype(np.float32)},
        biases={SHARED_BIAS: bias.allowance[:, None] * [0, 1]} if bias.allowance.any() else {},
    )
    slope = headline(scores)
    columns = {"instrument_residual": instrument, "outcome": predicted[:, 0]}
    return ByRow.of(study, scores, slope, columns), slope, bias


def _probe(study: Study, nuisance: Nuisance, scores: Scores) -> Probe:
    return Probe(
        study,
        nuisance.outcome.ensemble((0, 0)),
        nuisance.treatment.ensemble((0, 0)),
        scale=nuisance.units.scale,
        outcome_noise=scores.noise()[study.rows.observed].mean() / nuisance.units.scale**2,
        treatment_noise=nuisance.treatment.losses[-1],
    )


def fit_partially_linear(
    study: Study, first_stage: Study, stack: Stack, n_jobs: int | None
) -> tuple[Fit, ByRow, Estimates]:
    """The outcome's fit; the treatment's rows; and the two slopes."""
    grouped.check(study)
    rows = study.rows
    binary = bool(study.outline.outcome.levels)
    _, count, repeats = plan(stack, study, n_jobs)
    learners = learners_of(stack, discrete=True, binary=binary)  # no model has to extrapolate along a dose
    outcome = prepare(study, n_jobs)
    treatment = prepare(first_stage, n_jobs)
    rng = np.random.default_rng(study.outline.spec.seed)
    folds = np.array([assign_folds(rows, outcome.problem.coding, binary, count, rng) for _ in range(repeats)])
    units = Units.of(rows.t, binary=False)
    targets = [
        outcome.problem.outcome(binary=binary),
        treatment.problem.outcome(binary=bool(first_stage.outline.outcome.levels)),
        Target((rows.t - units.centre) / units.scale, "squared", rows.weight, "treatment"),
    ]
    problem = replace(outcome.problem, coding=Unconditional())
    of_outcome, of_treatment, of_instrument = held_out(learners, targets, problem, folds, rng=rng, n_jobs=n_jobs)
    if of_instrument.losses[-1] < LEAST_UNEXPLAINED:
        raise DeconfoundError(
            f"The covariates all but determine the instrument {study.outline.treatment.name!r}, so nothing of it is "
            "left to chance. Exclude any covariate that it was computed from."
        )
    instrument = FixedEffects.of(rows).within(rows.t - units.restore(of_instrument.predictions()[:, 0]))

    response = response_weights(outcome.problem, rows.observed, folds, rng=rng, n_jobs=n_jobs, learners=learners)
    nuisance = Nuisance(outcome, folds, of_outcome, of_instrument, response, inflation_of(study))
    second = replace(nuisance, prepared=treatment, outcome=of_treatment)
    by_row, slope, bias = _slope(study, nuisance, instrument)
    second_rows, second_slope, second_bias = _slope(first_stage, second, instrument)
    steps = [
        *nuisance.steps(),
        *design_steps(study),
        finding("residuals_regressed"),
        *(bias.steps or second_bias.steps),
    ]
    steps.append(finding("influence_variance", inflation=nuisance.inflation, drift=False))
    table = with_losses(nuisance.table(), second.table(), "first_stage")
    answer = Answer([], None, steps, assumed(study, nuisance) + (bias.findings or second_bias.findings), learners=table)
    fit = Fit(answer, by_row, probe=partial(_probe, study, nuisance, by_row.scores))
    return fit, second_rows, Estimates.stack([slope, second_slope])
