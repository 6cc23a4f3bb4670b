"""From the strategies' targeted estimates to an answer: risks, curves, crude figures and what was done."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from deconfound.designs.longitudinal.cohort import OBSERVED, Cohort
from deconfound.designs.longitudinal.courses import Courses, estimate_courses
from deconfound.designs.longitudinal.loading import CohortStudy
from deconfound.designs.longitudinal.record import Record
from deconfound.designs.longitudinal.targeting import Targeted
from deconfound.findings import Finding, finding
from deconfound.fit import BALANCING, Answer, ByRow, Fit
from deconfound.inference.aalen_johansen import AalenJohansen
from deconfound.inference.effects import FEWEST_EVENTS, WITHOUT_EVENTS, Means, unseen_risk
from deconfound.inference.estimates import Estimates
from deconfound.inference.peers import weight_bound
from deconfound.inference.sampling import Sampling
from deconfound.inference.scores import Scores
from deconfound.inference.survival import Survival, risk_curves, time_means
from deconfound.nuisance.stack import Stack
from deconfound.study.rows import CENSORED, COMPETING, EVENT

SHORTFALL = "heavy weights that had no event"  # the allowance's name. Earlier times get it in proportion to their risk


def _adjusted(study: CohortStudy, found: Targeted) -> Estimates:
    sampling = Sampling.of(study.rows)
    estimates = Estimates.of(found.values, sampling.left_out(found.influence, found.leverage), sampling)
    if not (found.shortfall and found.values[-1]):
        return estimates
    return estimates.allowing({SHORTFALL: np.sqrt(found.shortfall) * found.values / found.values[-1]})


def _endings(cohort: Cohort, followers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each unit, the periods through which it was seen to follow a strategy, and how they ended."""
    seen = followers & cohort.seen
    status = np.full(len(cohort.weight), CENSORED)
    if not cohort.final:
        status[(seen & (cohort.outcome == 1)).any(0)] = EVENT
        status[(seen & cohort.competing).any(0)] = COMPETING
    return seen.sum(0), status


def _crude(study: CohortStudy, followers: np.ndarray) -> Estimates:
    """Among a strategy's followers, with no adjustment. A unit is censored when it stops following."""
    cohort = study.cohort
    rows = study.rows
    periods, status = _endings(cohort, followers)
    if cohort.final:
        share = rows.weight * (periods == cohort.periods)
        share /= share.sum()
        y = np.nan_to_num(rows.y)
        return Estimates.of(share @ y, share * (y - share @ y), Sampling.of(rows))
    everyone = np.zeros(len(periods))
    curve = AalenJohansen(replace(rows, t=everyone, y=everyone, time=study.ends[periods], status=status), 1)
    return Estimates.stack([curve.risk(time) for time in study.ends[1:]])


@dataclass(frozen=True)
class _Arms:
    """The strategies' estimates by one analysis, adjusted or crude."""

    study: CohortStudy
    courses: list[Estimates]  # for each strategy, by the end of each period or at the horizon alone
    sizes: np.ndarray  # (strategy, period): the effective number of units whose state is known

    @property
    def gradual(self) -> bool:
        """Are events spread over their periods? Without a step they come at the end."""
        return self.study.outline.spec.own_arguments.get("step") is not None

    def _unseen_risk(self) -> np.ndarray:
        """(move, strategy), for those whose followers have few events."""
        pairs = zip(self.courses, self.sizes[:, -1], strict=True)
        return np.diag([unseen_risk(course.values[-1], size) for course, size in pairs])

    def at_horizon(self) -> Estimates:
        found = Estimates.stack([each.take([-1]) for each in self.courses])
        return found.allowing({WITHOUT_EVENTS: self._unseen_risk()}) if self.study.cohort.binary else found

    def means(self) -> Means:
        binary = self.study.cohort.binary
        sizes = self.sizes[:, -1] if binary else None
        return Means.of(self.at_horizon(), control=self.study.reference, binary=binary, sizes=sizes)

    def time_means(self) -> Means:
        """From the area under each curve."""
        widths = np.diff(self.study.ends)
        horizon = self.study.ends[-1]
        area = np.r_[widths[1:], 0]
        if self.gradual:
            area = (area + widths) / 2
        lost = Estimates.stack([each.contrast(area) for each in self.courses])
        lost = lost.allowing({WITHOUT_EVENTS: self._unseen_risk() * horizon / 2})
        competing = bool(self.study.cohort.competing.any())
        return time_means(lost, control=self.study.reference, horizon=horizon, competing=competing)

    def curves(self) -> np.ndarray:
        """(column, time, strategy), from time 0."""
        found = []
        for curve, sizes in zip(self.courses, self.sizes, strict=True):
            from_zero = curve.without_rows().contrast(np.eye(len(curve) + 1, len(curve), -1))
            found.append(risk_curves(from_zero, np.r_[sizes[0], sizes][:, None], self.study.outline.spec.level))
        return np.concatenate(found, axis=2)


def _known(cohort: Cohort, followers: np.ndarray) -> np.ndarray:
    """By the end of each period, how many have been seen to follow a strategy until then, or until an event."""
    seen = followers & cohort.seen
    return (seen & cohort.free).sum(1) + (seen & ~cohort.free).sum(1).cumsum()


def _survival(adjusted: _Arms, crude: _Arms, followers: list[np.ndarray]) -> Survival:
    cohort = adjusted.study.cohort
    ends = adjusted.study.ends
    # Those who follow in the period that begins at each time, and then those who end the last one with no event.
    at_risk = [np.r_[own.sum(1), (own & cohort.free)[-1].sum()] for own in followers]
    return Survival(
        times=ends,
        gradual=np.full(len(ends), float(adjusted.gradual)),
        adjusted=adjusted.curves(),
        crude=crude.curves(),
        crude_time=crude.time_means(),
        counted=ends,
        at_risk=np.transpose(at_risk),
    )


def _follow_up(study: CohortStudy, followers: list[np.ndarray]) -> pd.DataFrame:
    """For each strategy, what became of those who began on it."""
    cohort = study.cohort
    lines = []
    for strategy, own in zip(study.strategies, followers, strict=True):
        periods, status = _endings(cohort, own)
        had_event = (study.rows.y == 1) & (periods == cohort.periods) if cohort.final else status == EVENT
        ended = status != CENSORED
        deviated = own[0] & (cohort.at_risk & ~own).any(0)
        completed = (periods == cohort.periods) & ~ended
        counts = {
            "units": own[0],
            "deviated": deviated,
            "censored": own[0] & ~(deviated | completed | ended),
            "competing": status == COMPETING,
            "events": had_event & cohort.binary,
            "completed": completed,
        }
        lines.append({"strategy": strategy.name} | {name: int(marks.sum()) for name, marks in counts.items()})
    return pd.DataFrame(lines)


def _few_events(cohort: Cohort, follow_up: pd.DataFrame) -> list[Finding]:
    """Of an outcome that is read at the horizon, the rarer level counts."""
    if not cohort.binary:
        return []
    events = follow_up["events"]
    if cohort.final:
        events = np.minimum(events, follow_up["completed"] - events)
    return [
        finding("few_strategy_events", strategy=name, events=int(count), final=cohort.final)
        for name, count in zip(follow_up["strategy"], events, strict=True)
        if count < FEWEST_EVENTS
    ]


def _natural_course(study: CohortStudy, natural: Targeted) -> pd.DataFrame:
    """Beside what was observed. Without drop-out the two are the same."""
    estimated = _adjusted(study, natural)
    observed = _crude(study, study.cohort.at_risk)
    low, high = estimated.intervals(study.outline.spec.level)
    return pd.DataFrame(
        {
            "time": study.ends[-len(estimated) :],
            "estimate": np.maximum.accumulate(estimated.values),
            "std_error": estimated.std_errors,
            "ci_low": low.clip(0) if study.cohort.binary else low,
            "ci_high": high.clip(max=1) if study.cohort.binary else high,
            "observed": observed.values,
        }
    )


def _waits(cohort: Cohort, given: np.ndarray) -> bool:
    """Does the strategy set the treatment after a period that it left as observed?"""
    left = np.logical_or.accumulate(given == OBSERVED)
    return bool((left[:-1] & (given[1:] != OBSERVED) & cohort.at_risk[1:]).any())


def _steps(study: CohortStudy, courses: Courses) -> list[Finding]:
    cohort = study.cohort
    learners = courses.learners
    steps = [
        finding("history_summarised", final=cohort.final),
        finding(
            "history_models",
            learners=learners["learner"].tolist(),
            final=cohort.final,
            dropout="censoring_weight" in learners,
            competing=bool(cohort.competing.any()),
        ),
        finding("units_cross_fitted", folds=int(courses.folds.max()) + 1, repeats=len(courses.folds)),
        finding("ltmle", bound=float(weight_bound(study.rows)), binary=cohort.binary),
    ]
    if not cohort.final:
        steps.append(finding("strategy_curves", competing=bool(cohort.competing.any())))
    return steps


def _scores(study: CohortStudy, courses: Courses, followers: list[np.ndarray]) -> Scores:
    """A unit's doubly robust scores stand as its predictions, and leave no residual."""
    rows = study.rows
    units = len(study.rows.t)
    share = rows.weight / rows.weight.sum()
    scores = np.stack([each.values[-1] + each.influence[:, -1] / share for each in courses.strategies], 1)
    followed = np.stack([own.sum(0) == study.cohort.at_risk.sum(0) for own in followers], 1)
    return Scores(
        rows=rows,
        control=study.reference,
        binary=study.cohort.binary,
        population=np.ones(units),
        predicted=scores,
        riesz=np.zeros(scores.shape),
        residual=np.zeros(units),
        received=followed,
        folds=courses.folds,
    )


def _record(study: CohortStudy, courses: Courses) -> Record:
    cohort = study.cohort
    names = study.outline.treatment.levels
    adherence = [each.table(name, study.ends) for name, each in zip(names, courses.supports, strict=True)]
    return Record(
        plans={each.name: each.plan[: cohort.periods] for each in study.strategies},
        waiting=[name for name, given in zip(names, study.given, strict=True) if _waits(cohort, given)],
        periods=cohort.periods,
        final=cohort.final,
        adherence=pd.concat(adherence, ignore_index=True),
        balance=courses.balance,
        natural_course=_natural_course(study, courses.natural),
    )


def fit_strategies(study: CohortStudy, stack: Stack, n_jobs: int | None) -> Fit:
    cohort = study.cohort
    courses = estimate_courses(study, stack, n_jobs)
    followers = [cohort.followers(given) for given in study.given]
    effective = np.array([each.effective for each in courses.supports])
    adjusted = _Arms(study, [_adjusted(study, each) for each in courses.strategies], effective)
    known = np.array([_known(cohort, each) for each in followers], float)
    crude = _Arms(study, [_crude(study, each) for each in followers], known)

    means = [adjusted.means()]
    if not cohort.final and cohort.periods > 1:
        means.append(adjusted.time_means())
    follow_up = _follow_up(study, followers)
    answer = Answer(
        means,
        crude.means(),
        _steps(study, courses),
        courses.findings + _few_events(cohort, follow_up),
        learners=courses.learners,
        record={
            "strategies": _record(study, courses),
            "follow_up": follow_up,
            "survival": None if cohort.final else _survival(adjusted, crude, followers),
        },
    )
    identity = np.eye(len(followers))
    differences = np.delete(identity - identity[study.reference], study.reference, 0)
    headline = adjusted.at_horizon().contrast(differences)
    by_row = ByRow.of(study, _scores(study, courses, followers), headline, {BALANCING: courses.first_weights})
    return Fit(answer, by_row, headline=headline)
