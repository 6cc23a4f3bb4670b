"""The arms' risks at every step of follow-up, adjusted and crude."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from deconfound.designs.arms.aipw import AIPW
from deconfound.designs.survival.pseudo import PseudoOutcomes
from deconfound.designs.survival.timeline import Timeline
from deconfound.inference.aalen_johansen import AalenJohansen
from deconfound.inference.effects import WITHOUT_EVENTS
from deconfound.inference.estimates import Estimates
from deconfound.study.rows import COMPETING, EVENT, Rows

# The hazard ratio reads the curves at the ends of this many intervals. Under proportional hazards any number gives the
# right ratio, and k of them keep about 1 - 1 / k² of the information in exact times.
INTERVALS = 8


@dataclass(frozen=True)
class Incidence:
    """Each arm's cumulative incidence of each cause."""

    arms: int
    curves: Estimates  # of the event, by (step, arm). The rows are not kept
    at_knots: Estimates  # by (knot, cause, arm). The last knot is the horizon
    time_lost: Estimates  # by (cause, arm): the area under each curve

    @property
    def causes(self) -> int:
        return len(self.time_lost) // self.arms

    def risk(self, cause: int) -> Estimates:
        """By the horizon."""
        return self.at_knots.take(np.arange(len(self.at_knots)).reshape(-1, self.causes, self.arms)[-1, cause])

    def lost_to(self, cause: int) -> Estimates:
        return self.time_lost.take(cause * self.arms + np.arange(self.arms))


def _knots(timeline: Timeline) -> list[int]:
    """The steps that end the intervals, which hold about equal shares of all rows' events."""
    either = timeline.increments(EVENT) + timeline.increments(COMPETING)
    event_free = np.exp(either - either.cumsum())
    risk = np.cumsum(event_free * -np.expm1(-timeline.increments(EVENT)))
    inner = risk.searchsorted(risk[-1] * np.arange(1, INTERVALS) / INTERVALS)
    return np.union1d(inner, [len(risk) - 1]).tolist()


def crude_incidence(rows: Rows, timeline: Timeline, arms: int) -> Incidence:
    causes = [AalenJohansen(rows, arms, cause) for cause in timeline.causes]
    return Incidence(
        arms,
        curves=Estimates.stack_lean(map(causes[EVENT].risk, timeline.grid)),
        at_knots=Estimates.stack([cause.risk(time) for time in timeline.grid[_knots(timeline)] for cause in causes]),
        time_lost=Estimates.stack([cause.time_lost(timeline.grid[-1]) for cause in causes]),
    )


def _arm_means(horizon: AIPW, pseudo_outcome: np.ndarray, predicted: np.ndarray) -> Estimates:
    """AIPW with the horizon's weights, from (row, arm) predictions of another outcome."""
    residual = pseudo_outcome - horizon.weights.own(predicted)
    return horizon.projection.arms_for(predicted, residual * horizon.weights.rows.observed)


class _Area:
    """The area under each row's pseudo-outcome and predicted risks of one cause, summed step by step.

    A step's rise is placed at the mean time of its events, but an event that was observed counts from its own time.
    """

    def __init__(self, rows: Rows, timeline: Timeline, cause: int) -> None:
        time, _ = rows.follow_up()
        step = timeline.exit_steps(cause)
        had = step >= 0
        totals = np.bincount(step[had], rows.weight[had], len(timeline.grid))
        sums = np.bincount(step[had], (rows.weight * time)[had], len(timeline.grid))
        mean_times = np.divide(sums, totals, out=timeline.grid.copy(), where=totals > 0)
        self.widths = np.diff(mean_times, append=timeline.grid[-1])
        self._before_mean = np.where(had, mean_times[step] - time, 0)
        self._pseudo_outcome = np.zeros(())
        self._predicted = np.zeros(())

    def add(self, step: int, pseudo_outcome: np.ndarray, predicted: np.ndarray) -> None:
        self._pseudo_outcome = self._pseudo_outcome + self.widths[step] * pseudo_outcome
        self._predicted = self._predicted + self.widths[step] * predicted

    def means(self, horizon: AIPW, ipcw: np.ndarray) -> Estimates:
        return _arm_means(horizon, self._pseudo_outcome + ipcw * self._before_mean, self._predicted)


def adjusted_incidence(
    horizon: AIPW, last: PseudoOutcomes, timeline: Timeline, steps: Iterator[PseudoOutcomes]
) -> Incidence:
    """Repeat the `horizon`'s estimate at every step. `last` has the horizon's pseudo-outcomes.

    There the event's predictions were also shrunk and targeted, and bias was corrected and allowed for. An earlier
    step gets a share of all that: the share of the crude risk that has been reached.
    """
    progress = -np.expm1(-timeline.increments(EVENT).cumsum())
    progress /= progress[-1]
    shrinkage = horizon.projection.scores.predicted - last.risk[EVENT].T
    areas = [_Area(horizon.weights.rows, timeline, cause) for cause in timeline.causes]
    knots = _knots(timeline)
    at_knots: list[Estimates] = []

    def event_risks() -> Iterator[Estimates]:
        for step, now in enumerate(steps):
            risks = []
            for cause, area in enumerate(areas):
                pseudo_outcome = now.values(cause)
                predicted = now.risk[cause].T
                if cause == EVENT:
                    predicted = predicted + progress[step] * shrinkage
                area.add(step, pseudo_outcome, predicted)
                if cause == EVENT or step in knots:
                    risks.append(_arm_means(horizon, pseudo_outcome, predicted))
            if step in knots:
                at_knots.extend(risks)
            yield risks[EVENT]

    def allowing(estimates: Estimates, shares: np.ndarray, but: str = "") -> Estimates:
        second_order = np.kron(shares, horizon.second_order * np.ones(len(horizon.arms)))
        estimates = replace(estimates, values=estimates.values - second_order)
        allowances = horizon.arms.allowances.items()
        return estimates.allowing({name: np.kron(shares, moves) for name, moves in allowances if name != but})

    curves = Estimates.stack_lean(event_risks())  # which also fills the areas and the knots
    time_lost = Estimates.stack([area.means(horizon, ipcw) for area, ipcw in zip(areas, last.ipcw, strict=True)])
    is_event = np.equal(timeline.causes, EVENT)
    return Incidence(
        len(horizon.arms),
        curves=allowing(curves, progress, but=WITHOUT_EVENTS),  # there an arm's limits are exact
        at_knots=allowing(Estimates.stack(at_knots), np.kron(progress[knots], is_event)),
        time_lost=allowing(time_lost, progress @ areas[EVENT].widths * is_event),
    )
