"""The effect of a treatment D on an outcome Y, from an instrument Z:

    effect = (the effect of Z on Y) / (the effect of Z on D).

The study holds the instrument in the treatment's place. If Z has two values, both effects are the arms' doubly robust
estimates with one propensity. For a treatment with two arms their ratio is the effect among compliers (Frölich,
"Nonparametric IV estimation of local average treatment effects with covariates"). For a dose they have overlap weights,
which makes it the partially linear slope; so it is for any treatment if Z is an amount.
"""

from dataclasses import replace

import numpy as np

from deconfound.designs.instrument.partially_linear import fit_partially_linear
from deconfound.designs.two_outcomes import fit_first, fit_second, linearised, with_outcome
from deconfound.errors import DeconfoundError
from deconfound.findings import finding
from deconfound.fit import ByRow, Fit
from deconfound.inference.estimates import Estimates
from deconfound.inference.projection import headline
from deconfound.inference.sampling import Sampling
from deconfound.nuisance.stack import Stack, plan
from deconfound.study.rows import Rows
from deconfound.study.study import Study


def _first_stage(study: Study) -> Study:
    """With the treatment as the outcome: its dose, or whether it is not the control."""
    treatment = study.outline.own["treatment"]
    received = study.rows.own["treatment"]
    if treatment.levels:
        return with_outcome(study, received != treatment.chosen, binary=True)
    return with_outcome(study, received)


def _slopes(rows: Rows, z: np.ndarray, outcomes: np.ndarray) -> Estimates:
    """Of each column of `outcomes` in z alone, by least squares."""
    weight = rows.weight * rows.observed
    z = z - np.average(z, weights=weight)
    outcomes = np.nan_to_num(outcomes)
    outcomes -= np.average(outcomes, 0, weight)
    lever = weight * z / (weight @ z**2)
    slopes = lever @ outcomes
    return Estimates.of(slopes, lever[:, None] * (outcomes - np.outer(z, slopes)), Sampling.of(rows))


def _crude(study: Study, first_stage: Study) -> Estimates:
    """The slopes of the outcome and of the treatment in the instrument."""
    rows = study.rows
    instrument = study.outline.treatment
    z = (rows.t != instrument.chosen).astype(float) if instrument.levels else rows.t
    return _slopes(rows, z, np.c_[rows.y, first_stage.rows.y])


def _fit_arms(study: Study, first_stage: Study, stack: Stack, n_jobs: int | None) -> tuple[Fit, ByRow, Estimates]:
    plan(stack, first_stage, n_jobs)  # which refuses learners that cannot fit the treatment, before any is trained
    fit, outcome = fit_first(study, stack, n_jobs)
    fit, treatment = fit_second(first_stage, fit, outcome, stack, name="first_stage", n_jobs=n_jobs)
    # No allowance is made for an arm in which nobody is treated: as a rule, nobody there could be.
    moved = headline(treatment.scores)
    return fit, ByRow.of(study, treatment.scores, moved, treatment.columns), Estimates.stack([outcome.contrasts, moved])


def fit_instrument(study: Study, stack: Stack, n_jobs: int | None) -> Fit:
    first_stage = _first_stage(study)
    fit_both = _fit_arms if study.outline.treatment.levels else fit_partially_linear
    fit, treatment, pair = fit_both(study, first_stage, stack, n_jobs)
    crude = _crude(study, first_stage)
    if pair.values[1] == 0 or crude.values[1] == 0:
        raise DeconfoundError(
            f"The instrument {study.outline.treatment.name!r} does not move the treatment at all, so it says nothing "
            "of that treatment's effect."
        )
    effect = pair.ratio(0, 1)
    as_treated = _slopes(study.rows, np.nan_to_num(first_stage.rows.y), study.rows.y[:, None])

    parts = [fit.rows.scores, treatment.scores]
    slopes = np.array([[1.0, 1.0], [-effect.values[0]] * 2]) / pair.values[1]
    by_arm = effect.values * (np.arange(2) != treatment.scores.control)
    columns = fit.rows.columns | {"treatment": treatment.columns["outcome"]}
    by_row = replace(ByRow.of(study, linearised(parts, slopes, by_arm), effect, columns), record=parts)

    assert fit.answer.learners is not None
    renamed = {"treatment_stacked": "instrument_stacked"}
    answer = replace(
        fit.answer,
        steps=[replace(step, code=renamed.get(step.code, step.code)) for step in fit.answer.steps],
        learners=fit.answer.learners.rename(columns=lambda name: name.replace("treatment_", "instrument_")),
        record={
            "adjusted": pair.without_rows(),
            "crude": crude.without_rows(),
            "as_treated": as_treated.without_rows(),
        },
    )
    answer.steps.extend([finding("first_stage_fitted"), finding("anderson_rubin")])
    return replace(fit, answer=answer, by_row=by_row)
