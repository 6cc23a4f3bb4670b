"""The nuisance models that every doubly robust estimator shares: of the outcome, the treatment and the response."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import logit

from deconfound.findings import Finding, finding
from deconfound.inference.groups import FixedEffects, recalibrated, response_by_arm
from deconfound.learners import blend
from deconfound.learners.built_in import built_in
from deconfound.learners.egm.model import EGMModel
from deconfound.learners.features import Features
from deconfound.learners.learner import Constant, Learner
from deconfound.learners.sample import Arms
from deconfound.nuisance.crossfit import CrossFit
from deconfound.nuisance.folds import assign_folds
from deconfound.nuisance.models import Fitted
from deconfound.nuisance.prediction import held_out
from deconfound.nuisance.preparation import Prepared, prepare
from deconfound.nuisance.stacking import Stacked
from deconfound.nuisance.swaps import Probe
from deconfound.nuisance.targets import Problem, Target
from deconfound.nuisance.units import Units
from deconfound.study.study import Study

KNOWN = "known assignment"
LEAST_RESPONSE = 0.02  # so that no observed row stands for more than fifty
MOST_INFLATION = 0.7  # a judgement: with more columns than rows, intervals are then still 1.3 times the error
FEWEST_MISSING = 15  # fewer missing outcomes than this cannot be modelled


def received(values: np.ndarray, t: np.ndarray) -> np.ndarray:
    """From (row, arm), the entry for the treatment that each row had. A dose has just that one."""
    return values[np.arange(len(t)), t.astype(int) if values.shape[1] > 1 else 0]


@dataclass(frozen=True)
class Nuisance:
    prepared: Prepared
    folds: np.ndarray  # (repeat, row)
    outcome: Stacked  # in the learners' units
    treatment: Stacked
    response: np.ndarray  # 1 / the chance that the outcome is observed; 0 where it is not
    inflation: float  # of the residual variance, for having fitted many covariates

    @property
    def units(self) -> Units:
        return self.prepared.units

    def probe(self, study: Study) -> Probe:
        rows = self.prepared.winsorised
        coding = self.prepared.problem.coding
        residual = np.nan_to_num(rows.y - received(self.outcome.predictions(), rows.t))
        fixed = FixedEffects.of(rows)
        squares = fixed.within(residual) ** 2 / (1 - fixed.leverage().mean())
        treatment_residual = coding.target(rows.t)[:, -1] - self.treatment.predictions()[:, -1]
        return Probe(
            study,
            self.outcome.ensemble((0, 0)),
            self.treatment.ensemble((0, 0)),
            scale=self.units.scale,
            outcome_noise=np.average(squares, weights=rows.weight * rows.observed),
            treatment_noise=np.average(treatment_residual**2, weights=rows.weight),
            nuisance=self,
        )

    @property
    def egm(self) -> Fitted | None:
        models = self.outcome.fit.models[0, 0]
        by_weight = (models[m] for m in np.argsort(-self.outcome.weights.sum(1), kind="stable"))
        return next((fitted for fitted in by_weight if isinstance(fitted.model, EGMModel)), None)

    def table(self) -> pd.DataFrame:
        """Each learner's held-out loss and weight."""
        parts = {"outcome": (self.outcome, self.units.scale**2), "treatment": (self.treatment, 1.0)}
        frames = []
        for role, (each, unit) in parts.items():
            names = pd.Series([*each.fit.learners, "stack"], name="learner")
            columns = {f"{role}_loss": each.losses * unit, f"{role}_weight": np.r_[each.weights.mean(1), 1]}
            frames.append(pd.DataFrame(columns, index=[names, names.groupby(names).cumcount()]))
        table = pd.concat(frames, axis=1, sort=False).reset_index(0).fillna({f"{role}_weight": 0 for role in parts})
        return table.sort_values("learner", key=lambda name: name == "stack", kind="stable", ignore_index=True)

    def steps(self) -> list[Finding]:
        """What was done, for the methods paragraph."""
        steps = [
            finding("propensity_known")
            if each.fit.learners == [KNOWN]
            else finding(f"{role}_stacked", learners=each.fit.learners)
            for role, each in (("outcome", self.outcome), ("treatment", self.treatment))
        ]
        steps.append(finding("cross_fitted", folds=int(self.folds.max()) + 1))
        if len(self.folds) > 1:
            steps.append(finding("split_repeated", repeats=len(self.folds)))
        if not self.response.all():
            steps.append(finding("response_weighted"))
        return steps


def response_weights(
    problem: Problem,
    seen: np.ndarray,
    folds: np.ndarray,
    *,
    rng: np.random.Generator,
    n_jobs: int | None,
    learners: Sequence[Learner] = (),
) -> np.ndarray:
    """1 / the held-out chance that a row's outcome is `seen`, given its covariates, its treatment and its groups.

    It is learned by those of the study's `learners` that model the treatment, or failing those by splines and ridge.
    """
    rows = replace(problem.rows, y=seen.astype(float))
    if (~seen).sum() < FEWEST_MISSING:
        return seen / np.average(seen, weights=rows.weight)
    plain = [each for each in learners if "treatment" in each.roles and not each.network]
    learners = plain or [built_in("splines"), built_in("linear")]
    target = Target(rows.y, "logistic", rows.weight, "response")
    [stack] = held_out(learners, [target], replace(problem, rows=rows), folds[:1], rng=rng, n_jobs=n_jobs)
    chance = received(stack.predictions(), rows.t)
    if rows.groups is None:
        chances = np.c_[1 - chance, chance]
        chance = blend.calibrated(chances, blend.calibration(chances, seen.astype(int), rows.weight))[:, 1]
    else:
        groups = rows.groups
        if isinstance(problem.coding, Arms):  # levels whose response differs by arm have an effect in each
            cells = groups * problem.coding.count + rows.t.astype(int)[:, None]
            groups = np.where(response_by_arm(rows, seen), cells, groups)
        chance = recalibrated(groups, rows.weight, logit(chance.clip(1e-6, 1 - 1e-6)), rows.y)
    return seen / chance.clip(LEAST_RESPONSE)


def inflation_of(study: Study) -> float:
    """Confounding too faint to be learned from k covariates has about k/n times the sampling variance: the
    second-order term of the estimator's expansion. An experiment has none. Imputed cells add a factor of their own."""
    measured = study.matrix.shape[1] - len(study.matrix.encoding.coded)
    if study.rows.chance is not None:
        return study.inflation
    return study.inflation * (1 + min(measured / study.rows.observed.sum(), MOST_INFLATION))


def known_treatment(problem: Problem, folds: np.ndarray) -> Stacked:
    """An experiment's assignment, in place of a fitted model. New rows get the average chances."""
    rows = problem.rows
    assert rows.chance is not None
    model = Fitted(Features((), [], None), Constant(np.average(rows.chance, 0, rows.weight)))
    models = {(repeat, int(fold)): [model] for repeat, each in enumerate(folds) for fold in np.unique(each)}
    loss = np.average(-np.log(received(rows.chance, rows.t)), weights=rows.weight)
    return Stacked(
        CrossFit(problem.treatment(), [KNOWN], models, rows.chance[None, None]), np.ones((1, 1)), np.full(2, loss)
    )


def fit_nuisance(study: Study, learners: list[Learner], *, folds: int, repeats: int, n_jobs: int | None) -> Nuisance:
    prepared = prepare(study, n_jobs)
    problem = prepared.problem
    rng = np.random.default_rng(study.outline.spec.seed)
    binary = bool(study.outline.outcome.levels)
    observed = study.rows.observed
    if shared := study.shared_propensity:
        assigned = shared.folds
        treatment = shared.treatment
    else:
        assigned = np.array([assign_folds(problem.rows, problem.coding, binary, folds, rng) for _ in range(repeats)])
        treatment = None if study.rows.chance is None else known_treatment(problem, assigned)

    fit = partial(held_out, learners, folds=assigned, rng=rng, n_jobs=n_jobs)
    if treatment is None:
        outcome, treatment = fit([problem.outcome(binary=binary), problem.treatment()], problem)
    else:
        chances = treatment.predictions() if study.outline.treatment.levels else None
        [outcome] = fit([problem.outcome(binary=binary)], replace(problem, chances=chances))
    if shared and np.array_equal(shared.response > 0, observed):
        response = shared.response
    else:
        response = response_weights(problem, observed, assigned, rng=rng, n_jobs=n_jobs, learners=learners)
    return Nuisance(prepared, assigned, outcome, treatment, response, inflation_of(study))
