"""The doubly robust analysis of a time to an event.

Cross-fitted hazards turn each row's follow-up into a pseudo-outcome, which the estimator for arms or for a dose takes
as its outcome. For arms that is the one-step estimator of Westling, Luedtke, Gilbert and Carone, "Inference for
treatment-specific survival curves using machine learning".
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from deconfound.designs import grouped
from deconfound.designs.arms.aipw import AIPW, effective_sizes
from deconfound.designs.arms.estimator import corrected, fit_of
from deconfound.designs.dose.estimator import fit_dose
from deconfound.designs.dose.exposure import ByDose
from deconfound.designs.survival.curves import adjusted_incidence, crude_incidence
from deconfound.designs.survival.follow_up import at_risk, crude_sizes, endings, share_known
from deconfound.designs.survival.frailty import with_frailties
from deconfound.designs.survival.hazards import Hazards, fit_hazard, predict_hazards
from deconfound.designs.survival.pseudo import HeldOutHazard, PseudoOutcomes, pseudo_outcomes
from deconfound.designs.survival.summaries import adjusted_rates, crude_rates, further_means
from deconfound.designs.survival.timeline import KINDS, MOST_PERIODS, Timeline, round_times
from deconfound.designs.two_outcomes import with_losses
from deconfound.findings import Finding, finding
from deconfound.fit import Answer, Fit
from deconfound.inference.effects import WITHOUT_EVENTS, Means, unseen_risk
from deconfound.inference.peers import weight_bound
from deconfound.inference.survival import Survival, risk_curves, time_means
from deconfound.nuisance.fitting import Nuisance, inflation_of, known_treatment, response_weights
from deconfound.nuisance.folds import assign_folds
from deconfound.nuisance.models import Fitted
from deconfound.nuisance.prediction import held_out
from deconfound.nuisance.preparation import prepare
from deconfound.nuisance.stack import Stack, plan
from deconfound.nuisance.stacking import Stacked
from deconfound.study.rows import CENSORED, EVENT, Rows
from deconfound.study.study import Study

EXITS = ("event", "competing", "censoring")
SELDOM_FOLLOWED = 0.05  # a row with this chance of being followed would weigh twenty, as one short of peers does
TOLERATED = 0.05  # share of the population that may be such rows, and still free of events
# Each row has, for each arm, two causes' hazards in every period and influence at every knot, and copies of both.
BYTES_PER_ROW_AND_ARM = 2 * MOST_PERIODS * (3 * 4 + 2 * 8)


@dataclass(frozen=True, kw_only=True)
class _Nuisance(Nuisance):
    """Its outcome is the risk at the horizon, which the hazards imply."""

    hazards: Hazards

    def _stacks(self) -> dict[str, Stacked]:
        return {name: fit.stack for name, fit in zip(EXITS, self.hazards.fits, strict=True) if fit.stack}

    @property
    def egm(self) -> Fitted | None:
        return super(_Nuisance, replace(self, outcome=self._stacks()["event"])).egm

    def table(self) -> pd.DataFrame:
        """The outcome's columns are those of the event's hazard."""
        table = super().table()
        for name, stack in list(self._stacks().items())[1:]:
            table = with_losses(table, Nuisance.table(replace(self, outcome=stack)), name)
        return table

    def steps(self) -> list[Finding]:
        steps = [
            finding("hazard_stacked", of=name, learners=fit.stack.fit.learners, periods=fit.base.coding.count)
            for name, fit in zip(EXITS, self.hazards.fits, strict=True)
            if fit.stack
        ]
        steps += [step for step in super().steps() if step.code != "outcome_stacked"]
        rows = self.prepared.problem.rows
        if rows.groups is not None:
            steps.append(finding("frailties"))
        return [*steps, finding("censoring_corrected", bound=float(weight_bound(rows)))]


def _arm_numbers(study: Study) -> np.ndarray:
    """Each row's place among the treatments that are predicted. A dose has just the one received."""
    t = study.rows.t
    return t.astype(int) if study.outline.treatment.levels else np.zeros(len(t), int)


def _steps(study: Study, timeline: Timeline, hazards: list[HeldOutHazard]) -> Iterator[PseudoOutcomes]:
    return pseudo_outcomes(timeline, hazards, arm=_arm_numbers(study), bound=weight_bound(study.rows))


def _at_horizon(study: Study, timeline: Timeline, hazards: list[HeldOutHazard]) -> tuple[PseudoOutcomes, Rows]:
    """The last step; and the rows with its pseudo-outcome as their outcome."""
    [last] = deque(_steps(study, timeline, hazards), maxlen=1)
    return last, replace(study.rows, y=np.where(study.rows.observed, last.values(EVENT), np.nan))


def _fit_nuisance(
    study: Study, timeline: Timeline, stack: Stack, n_jobs: int | None
) -> tuple[_Nuisance, list[HeldOutHazard]]:
    rows = study.rows
    arms = max(len(study.outline.treatment.levels), 1)
    learners, count, repeats = plan(stack, study, n_jobs, bytes_per_row=arms * BYTES_PER_ROW_AND_ARM)
    prepared = prepare(study, n_jobs)
    problem = prepared.problem
    rng = np.random.default_rng(study.outline.spec.seed)
    folds = np.array([assign_folds(rows, problem.coding, True, count, rng) for _ in range(repeats)])
    if rows.chance is None:
        [treatment] = held_out(learners, [problem.treatment()], problem, folds, rng=rng, n_jobs=n_jobs)
    else:
        treatment = known_treatment(problem, folds)

    # As for the treatment, a network's errors would pass into weights. So censoring gets one only if nothing else is.
    plain = [learner for learner in learners if "outcome" in learner.roles and not learner.network] or learners
    fit = partial(fit_hazard, timeline=timeline, problem=problem, folds=folds, rng=rng, n_jobs=n_jobs)
    fits = [fit(plain if kind == CENSORED else learners, kind=kind) for kind in range(KINDS)]
    hazards = Hazards.of(fits, timeline)
    risks, by_kind = predict_hazards(hazards, problem, folds, n_jobs)
    # An arm with no events has no hazard, though a learner's is never quite 0.
    events = np.bincount(_arm_numbers(study), timeline.exit_steps(EVENT) >= 0)
    by_kind[EVENT].by_period[events == 0] = 0
    if rows.groups is not None:
        by_kind = with_frailties(timeline, by_kind, _arm_numbers(study), rows.groups, rng)

    response = response_weights(problem, rows.observed, folds, rng=rng, n_jobs=n_jobs, learners=learners)
    return _Nuisance(prepared, folds, risks, treatment, response, inflation_of(study), hazards=hazards), by_kind


def _censoring_support(study: Study, population: np.ndarray, last: PseudoOutcomes) -> list[Finding]:
    """Rows of a kind that is seldom followed to the horizon matter as far as they may still have the event."""
    event_free = 1 - np.take_along_axis(last.risk.sum(0), _arm_numbers(study)[None], 0)[0]
    seldom = last.uncensored < SELDOM_FOLLOWED
    share = float(np.average(event_free * seldom, weights=study.rows.weight * population))
    return [finding("seldom_followed", share=share, chance=SELDOM_FOLLOWED)] if share > TOLERATED else []


def _allowing_for_censoring(found: AIPW, known: np.ndarray) -> AIPW:
    """An arm with few events rules out a high risk only by the share of its rows whose state is `known`."""
    moves = np.diag(list(map(unseen_risk, found.arms.values, known * effective_sizes(found.weights))))
    others = {name: each for name, each in found.arms.allowances.items() if name != WITHOUT_EVENTS}
    return replace(found, arms=replace(found.arms, allowances=others).allowing({WITHOUT_EVENTS: moves}))


def _with_curves(
    answer: Answer, study: Study, timeline: Timeline, found: AIPW, last: PseudoOutcomes, hazards: list[HeldOutHazard]
) -> Answer:
    rows = study.rows
    arms = len(found.arms)
    control = found.weights.control
    horizon = timeline.grid[-1]
    level = study.outline.spec.level
    competing = len(timeline.causes) > 1

    sizes = crude_sizes(timeline.grid, rows, arms)
    incidence = crude_incidence(rows, timeline, arms)
    crude_risk = Means.of(incidence.risk(EVENT), control=control, binary=True, sizes=sizes[-1])
    crude_time = time_means(incidence.lost_to(EVENT), control=control, horizon=horizon, competing=competing)
    crude_curves = risk_curves(incidence.curves, sizes, level)
    further = {"crude": further_means(incidence, crude_rates(rows, horizon, arms), control, sizes[-1])}

    sizes = effective_sizes(found.weights) * share_known(timeline.grid, rows, arms)
    incidence = adjusted_incidence(found, last, timeline, _steps(study, timeline, hazards))
    risk = replace(answer.means[0], sizes=sizes[-1])
    time = time_means(incidence.lost_to(EVENT), control=control, horizon=horizon, competing=competing)
    curves = risk_curves(incidence.curves, sizes, level)
    further["adjusted"] = further_means(incidence, adjusted_rates(incidence, horizon), control, sizes[-1])

    counted = round_times(timeline.grid)
    survival = Survival(
        timeline.grid, timeline.gradual, curves, crude_curves, crude_time, counted, at_risk(counted, rows, arms)
    )
    steps = [*answer.steps, finding("risk_curves", competing=competing), finding("hazard_ratio", competing=competing)]
    return replace(answer, means=[risk, time], crude=crude_risk, steps=steps, record={"survival": survival, **further})


def fit_survival(study: Study, stack: Stack, n_jobs: int | None) -> Fit:
    grouped.check(study)
    rows = study.rows
    assert study.outline.spec.horizon
    timeline = Timeline.of(rows, float(study.outline.spec.horizon))
    nuisance, hazards = _fit_nuisance(study, timeline, stack, n_jobs)
    last, pseudo = _at_horizon(study, timeline, hazards)
    nuisance = replace(nuisance, prepared=nuisance.prepared.with_outcome(pseudo))
    uncensored = replace(study, rows=pseudo)

    if arms := len(study.outline.treatment.levels):
        found, predictor = corrected(uncensored, nuisance)
        found = _allowing_for_censoring(found, share_known(timeline.grid[-1:], rows, arms)[0])
        fit = fit_of(uncensored, nuisance, found, predictor, n_jobs)
        answer = fit.answer if study.headline_only else _with_curves(fit.answer, study, timeline, found, last, hazards)
    else:
        fit = fit_dose(uncensored, nuisance, n_jobs)
        alike = [each.alike(len(rows.t)) for each in nuisance.hazards.fits]
        _, unadjusted = _at_horizon(study, timeline, alike)
        answer = replace(fit.answer, crude=ByDose(study.outline).crude(unadjusted))

    findings = _censoring_support(study, fit.rows.scores.population, last) + answer.findings
    follow_up = endings(rows, study.outline.treatment, timeline.grid[-1])
    answer = replace(answer, findings=findings, record=answer.record | {"follow_up": follow_up})
    return replace(fit, answer=answer).showing(pseudo_outcome=pseudo.y, chance_followed=last.uncensored)
