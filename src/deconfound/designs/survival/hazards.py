"""Cross-fit the hazards of the event, of competing events and of censoring, on a sample of rows' periods at risk."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from deconfound.designs.survival.pseudo import HeldOutHazard
from deconfound.designs.survival.risk import Hazard, Periods, Risk, incidence
from deconfound.designs.survival.timeline import Timeline
from deconfound.errors import DeconfoundError
from deconfound.learners.code import Code
from deconfound.learners.features import Features
from deconfound.learners.learner import Learner
from deconfound.learners.sample import Arms, Dose, each_arm
from deconfound.nuisance.crossfit import CrossFit, keys_of
from deconfound.nuisance.fitting import FEWEST_MISSING
from deconfound.nuisance.folds import training_size
from deconfound.nuisance.models import Ensemble, Fitted
from deconfound.nuisance.prediction import held_out
from deconfound.nuisance.stacking import Stacked
from deconfound.nuisance.targets import Key, Problem
from deconfound.study.mapping import over_rows
from deconfound.study.matrix import Matrix
from deconfound.study.rows import CENSORED, COMPETING, EVENT, Rows

# With m periods that end quietly for each that ends in an exit, a sample has m / (m + 1) of the information in them all
# (Ury, "Efficiency of Case-Control Studies with Multiple Controls Per Case").
CONTROLS_PER_CASE = 4
FEWEST_CONTROLS = 2000  # which cost next to nothing
MOST_SAMPLED = 250_000  # periods, for each kind of exit. The three samples then train in about the time of one outcome


@dataclass(frozen=True)
class HazardFit:
    periods: np.ndarray  # of each step
    base: Hazard  # with no model
    stack: Stacked | None  # None if such exits are too few to model

    def hazard(self, *keys: Key, learner: int | None = None) -> Hazard:
        """The stack of these folds or of all, or one of its learners."""
        if not self.stack:
            return self.base
        models = self.stack.fit.models
        spare = next(iter(models.values()))  # for a fold with no row at risk, which no model saw
        folds = [models.get(key, spare) for key in keys or models]
        weights = self.stack.weights if learner is None else np.eye(len(self.stack.weights))[:, [learner]]
        return replace(self.base, model=Ensemble.of(folds, weights))

    def alike(self, rows: int) -> HeldOutHazard:
        """The same hazard for every row."""
        return HeldOutHazard(np.broadcast_to(np.float32(1), (1, self.base.coding.count, rows)), self.periods)


class _PersonPeriods(NamedTuple):
    row: np.ndarray
    period: np.ndarray
    case: np.ndarray  # did it end in this kind of exit?
    exposure: np.ndarray  # the part of it that was observed


def _case_control_sample(
    timeline: Timeline, kind: int, periods: np.ndarray, most: int, rng: np.random.Generator
) -> tuple[_PersonPeriods, np.ndarray]:
    """About `most` periods at risk or fewer; and each period's factor from the sample's odds to the true ones.

    Sampling by the outcome moves only the log-odds' intercept (Prentice and Pyke, "Logistic Disease Incidence Models
    and Case-Control Studies"), so it needs no weights, which would waste most of the exits.
    """
    exits = timeline.count(kind)
    case_rate = min(most / (1 + CONTROLS_PER_CASE) / exits, 1)
    controls_per_case = max(CONTROLS_PER_CASE, min(FEWEST_CONTROLS, most) / exits)
    relative_rate = np.zeros(periods[-1] + 1)  # at which controls are drawn, beside cases
    parts = []
    for period, (case, exposure) in enumerate(timeline.exposures(kind, periods)):
        exposure = np.maximum(case, exposure)
        control = (exposure > 1e-6) & ~case
        relative_rate[period] = min(controls_per_case * case.sum() / max(control.sum(), 1), 1 / case_rate)
        drawn = np.flatnonzero(rng.random(len(case)) < case_rate * (case + relative_rate[period] * control))
        parts.append((drawn, np.full(len(drawn), period), case[drawn], exposure[drawn]))
    return _PersonPeriods(*map(np.concatenate, zip(*parts, strict=True))), relative_rate


def _as_problem(sample: _PersonPeriods, problem: Problem, coding: Periods) -> Problem:
    """A row for each sampled period, whose outcome is whether it ended in the exit."""
    rows = problem.rows
    weight = rows.weight[sample.row] * sample.exposure
    cluster = None if rows.cluster is None else rows.cluster[sample.row]
    t = coding.pack(rows.t[sample.row], sample.period)
    distinct, places = np.unique(sample.row, return_inverse=True)
    matrix = Matrix.of_matrix(problem.matrix.take(distinct)[places], problem.matrix.encoding)
    return Problem(
        matrix, Rows(t, sample.case.astype(float), weight / weight.mean(), cluster), coding, problem.features
    )


def _calibration(sample: _PersonPeriods, weight: np.ndarray, predicted: np.ndarray, periods: int) -> np.ndarray:
    """Learners smooth over the periods. This is each one's observed odds over its held-out predicted odds, with
    Haldane's half added to every count."""
    total = np.bincount(sample.period, weight, periods)

    def odds(chance: np.ndarray) -> np.ndarray:
        cases = np.bincount(sample.period, weight * chance, periods)
        return (cases + 0.5) / (total - cases + 0.5)

    return odds(sample.case) / odds(predicted.clip(0, 1))


def fit_hazard(
    learners: list[Learner],
    timeline: Timeline,
    kind: int,
    problem: Problem,
    *,
    folds: np.ndarray,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> HazardFit:
    assert isinstance(problem.coding, Arms | Dose)
    periods = timeline.periods(CENSORED if kind == CENSORED else EVENT)  # both kinds of event have the same
    crude_odds = np.expm1(np.bincount(periods, timeline.increments(kind)))
    coding = Periods(problem.coding, len(crude_odds))
    if kind != EVENT and timeline.count(kind) < FEWEST_MISSING:
        return HazardFit(periods, Hazard(None, coding, crude_odds), None)
    most = min(MOST_SAMPLED, training_size(problem.matrix.shape[1]))
    sample, odds = _case_control_sample(timeline, kind, periods, most, rng)
    at_risk = _as_problem(sample, problem, coding)
    [stack] = held_out(learners, [at_risk.outcome(binary=True)], at_risk, folds[:, sample.row], rng=rng, n_jobs=n_jobs)
    odds *= _calibration(sample, at_risk.rows.weight, stack.predictions()[:, 0], coding.count)
    return HazardFit(periods, Hazard(None, coding, odds), stack)


@dataclass(frozen=True)
class Hazards:
    """Each kind of exit's."""

    fits: list[HazardFit]
    ahead: np.ndarray  # as a `Risk` has it

    @classmethod
    def of(cls, fits: list[HazardFit], timeline: Timeline) -> Self:
        periods = fits[EVENT].periods
        event = timeline.increments(EVENT)
        competing = timeline.increments(COMPETING)
        event_by_period = np.bincount(periods, event)
        competing_by_period = np.bincount(periods, competing)
        before_period = competing_by_period.cumsum() - competing_by_period
        earlier_in_period = competing.cumsum() - competing - before_period[periods]
        ahead = np.bincount(periods, event * earlier_in_period) / (event_by_period * competing_by_period + 1e-12)
        return cls(fits, ahead.clip(0, 1))

    def risk(self, *keys: Key, learner: int | None = None) -> Fitted:
        risk = Risk(self.fits[EVENT].hazard(*keys, learner=learner), self.fits[COMPETING].hazard(*keys), self.ahead)
        return Fitted(Features((), [], None), risk)


@dataclass(frozen=True, kw_only=True)
class StackedRisk(Stacked):
    """The risk at the horizon as a stacked outcome, whose learners are those of the event's hazard."""

    hazards: Hazards

    def ensemble(self, *folds: Key) -> Ensemble:
        return Ensemble([self.hazards.risk(*folds)], np.ones((1, 1)))

    @property
    def code(self) -> Code | None:
        event = self.hazards.fits[EVENT].stack
        assert event
        return event.code


@dataclass(frozen=True)
class _FoldHazards:
    """One fold's models, to be asked about its held-out rows."""

    event: list[Hazard]  # by learner
    weights: np.ndarray  # of those learners
    competing: Hazard
    censoring: Hazard
    ahead: np.ndarray

    def __call__(self, x: np.ndarray, t: np.ndarray) -> np.ndarray:
        """Side by side: each learner's risks, and then the cumulative hazards by period of each kind with a model."""
        coding = self.censoring.coding.treatment
        treatments = each_arm(len(x), coding.count) if isinstance(coding, Arms) else t[:, None]
        by_learner = np.array([hazard(x, treatments) for hazard in self.event])
        competing = self.competing(x, treatments)
        chances = [np.tensordot(self.weights, by_learner, 1)]
        if self.competing.model:
            chances.append(competing)
        if self.censoring.model:
            chances.append(self.censoring(x, t[:, None]))
        cumulative = [-np.log1p(-each.clip(max=1 - 1e-9)) for each in chances]
        parts = [*incidence(by_learner, competing, self.ahead), *cumulative]
        out = np.hstack([each.reshape(len(x), -1) for each in parts], dtype=np.float32)
        if not np.isfinite(out).all():
            raise DeconfoundError("A learner predicted a value that is not finite.")
        return out


def predict_hazards(
    hazards: Hazards, problem: Problem, folds: np.ndarray, n_jobs: int | None
) -> tuple[StackedRisk, list[HeldOutHazard]]:
    """The held-out risks at the horizon; and each kind of exit's held-out hazard, averaged over the repeats.

    Events are predicted under each arm. Censoring, and events under a dose, are predicted at the treatment received.
    """
    event, competing, censoring = hazards.fits
    assert event.stack
    rows = len(problem.rows.t)
    treatments = problem.coding.count if isinstance(problem.coding, Arms) else 1
    learners = len(event.stack.weights)
    used = event.stack.used
    keys = keys_of(folds)
    jobs = []
    for repeat, fold in keys:
        key = repeat, fold
        by_learner = [event.hazard(key, learner=m) for m in used]
        weights = event.stack.weights[used, 0]
        models = _FoldHazards(by_learner, weights, competing.hazard(key), censoring.hazard(key), hazards.ahead)
        jobs.append((models, folds[repeat] == fold))

    risks = np.zeros((len(folds), learners, rows, treatments), np.float32)
    cumulative = {
        kind: np.zeros((1 if kind == CENSORED else treatments, fit.base.coding.count, rows), np.float32)
        for kind, fit in enumerate(hazards.fits)
        if fit.stack
    }
    ends = np.cumsum([len(used) * treatments, *(each.size // rows for each in cumulative.values())])
    for job, index, values in over_rows("Scoring", problem.matrix, jobs, [problem.rows.t], n_jobs):
        own_risks, *own_hazards = np.split(values, ends[:-1], axis=1)
        repeat, _ = keys[job]
        for m, risk in zip(used, np.split(own_risks, len(used), axis=1), strict=True):
            risks[repeat, m, index] = risk
        for total, hazard in zip(cumulative.values(), own_hazards, strict=True):
            total[:, :, index] += hazard.T.reshape(*total.shape[:2], -1) / len(folds)

    risk_models = {key: [hazards.risk(key, learner=m) for m in range(learners)] for key in keys}
    fit = CrossFit(problem.outcome(binary=True), event.stack.fit.learners, risk_models, risks, folds, problem.coding)
    by_kind = [
        HeldOutHazard(cumulative[kind], each.periods) if each.stack else each.alike(rows)
        for kind, each in enumerate(hazards.fits)
    ]
    return StackedRisk(fit, event.stack.weights, event.stack.losses, hazards=hazards), by_kind
