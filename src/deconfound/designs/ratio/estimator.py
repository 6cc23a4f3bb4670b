"""A ratio of two totals, Y and N, both of which the treatment may move. Each arm's rate is

    R_a = E[Y(a)] / E[N(a)]  =  R  +  E[(Y - R N)(a)] / E[N(a)],

for any R. The means are the arms' doubly robust estimates, with one propensity. With R the rate of all rows, Y - R N is
all that the rates' errors depend on to first order, so it is learned as one outcome: separate models of Y and N would
each add errors of their own, which can be much larger.
"""

from dataclasses import replace

import numpy as np

from deconfound.designs.arms.aipw import AIPW, effective_sizes
from deconfound.designs.ratio.units import SIZE
from deconfound.designs.two_outcomes import fit_first, fit_second, linearised, with_outcome
from deconfound.errors import DeconfoundError
from deconfound.findings import finding
from deconfound.fit import ByRow, Fit
from deconfound.inference.effects import WITHOUT_EVENTS, Means, unseen_risk
from deconfound.inference.estimates import Estimates
from deconfound.inference.ratios import crude_means, quotients
from deconfound.nuisance.stack import Stack
from deconfound.study.study import Study

QUANTITIES = ("rate", "numerator", "denominator")


def _means(numerators: Estimates, denominators: Estimates, rates: Estimates, control: int) -> list[Means]:
    """The rates; and the two means that they are made of, unless the denominator is the same in every unit."""
    found = [
        Means.of(each, control=control, binary=False, quantity=quantity)
        for each, quantity in zip((rates, numerators, denominators), QUANTITIES, strict=True)
    ]
    return found if denominators.std_errors.max() > 1e-9 * denominators.values.max() else found[:1]


def _allowing_for_few_events(excess: AIPW, numerator: np.ndarray) -> Estimates:
    """An arm in which few rows have any of the numerator shows too little variance. It gets the allowance of a rare
    risk, in units of a typical amount."""
    rows = excess.weights.rows
    some = rows.observed & (numerator != 0)
    typical = np.average(np.abs(numerator[some]), weights=rows.weight[some])
    shares = crude_means(rows, some, len(excess.arms)).values.clip(max=0.5)
    moves = typical * np.diag(list(map(unseen_risk, shares, effective_sizes(excess.weights))))
    return excess.arms.allowing({WITHOUT_EVENTS: moves})


def fit_ratio(study: Study, stack: Stack, n_jobs: int | None) -> Fit:
    rows = study.rows
    arms = len(study.outline.treatment.levels)
    control = study.outline.treatment.chosen
    numerator = rows.own.get(SIZE, 1) * rows.y
    denominator = rows.own.get(SIZE, 1) * rows.own["per"]
    weight = rows.weight[rows.observed]
    pooled = weight @ numerator[rows.observed] / (weight @ denominator[rows.observed])

    fit, excess = fit_first(with_outcome(study, numerator - pooled * denominator), stack, n_jobs)
    fit, exposure = fit_second(with_outcome(study, denominator), fit, excess, stack, name="denominator", n_jobs=n_jobs)
    if (exposure.arms.values <= 0).any():
        raise DeconfoundError(
            f"An arm's adjusted mean of {study.outline.spec.own_roles['per'].columns[0]!r} is not above 0, so it has "
            "no rate. Too few of its rows have any."
        )
    unadjusted = crude_means(rows, numerator, arms), crude_means(rows, denominator, arms)
    excesses = _allowing_for_few_events(excess, numerator)
    # An arm with none of the numerator has the rate 0, which the two models' errors would blur.
    nothing = crude_means(rows, numerator != 0, arms).values == 0
    excesses = replace(excesses, values=np.where(nothing, -pooled * exposure.arms.values, excesses.values))
    beyond_pooled = quotients(excesses, exposure.arms)
    rates = replace(beyond_pooled, values=np.where(nothing, 0, pooled + beyond_pooled.values))
    identity = np.eye(arms)
    numerators = Estimates.stack([excesses, exposure.arms]).contrast(np.hstack([identity, pooled * identity]))

    slopes = np.array([np.ones(arms), -beyond_pooled.values]) / exposure.arms.values
    contrasts = rates.contrast(identity[excess.scores.treated] - identity[control])
    scores = replace(linearised([fit.rows.scores, exposure.scores], slopes, rates.values), rows=rows)
    predicted = excess.scores.predicted + pooled * exposure.scores.predicted
    columns = fit.rows.columns | {"outcome": predicted, "denominator": exposure.scores.predicted}
    by_row = replace(ByRow.of(study, scores, contrasts, columns), record=[excess.scores, exposure.scores])

    crude = _means(*unadjusted, quotients(*unadjusted), control)
    answer = replace(
        fit.answer,
        means=_means(numerators, exposure.arms, rates, control),
        crude=crude[0],
        steps=[finding("totals_modelled", clusters=SIZE in rows.own), *fit.answer.steps, finding("rates_divided")],
        record={"crude": crude, "pooled": float(pooled), "by_cluster": SIZE in rows.own},
    )
    return replace(fit, answer=answer, by_row=by_row)
