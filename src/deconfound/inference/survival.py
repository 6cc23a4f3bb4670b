"""Risk curves over time: the Aalen-Johansen estimator, and intervals and bands for any estimator's curves."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from deconfound.inference.effects import Means
from deconfound.inference.intervals import clustered, degrees_of_freedom, quantile, simultaneous_level, square_root
from deconfound.records import saved_as
from deconfound.table.rows import CENSORED, EVENT, Rows

COLUMNS = ("risk", "std_error", "ci_low", "ci_high", "band_low", "band_high")
FEWEST_EVENTS = 5  # the customary limit of a normal approximation
BUCKETS = 2000  # units are summed, with random signs, into this many; that gives correlations to within 0.02


class AalenJohansen:
    """Each arm's cumulative incidence, with no adjustment. With no competing event it is one less Kaplan-Meier's curve.

    The variance is the infinitesimal jackknife's, which for unweighted Kaplan-Meier is Greenwood's.
    """

    def __init__(self, rows: Rows, arms: int) -> None:
        time, status = rows.follow_up()
        self.rows = rows
        self._members = [np.flatnonzero((rows.t == arm) & rows.observed) for arm in range(arms)]
        self._members = [each[np.argsort(time[each], kind="stable")] for each in self._members]
        self._arms = [_Incidence(time[each], status[each], rows.weight[each]) for each in self._members]

    def risk(self, time: float) -> tuple[np.ndarray, np.ndarray]:
        """Each arm's, and (unit, arm) the influence on it."""
        return self._total([np.ones(arm.times.searchsorted(time, "right")) for arm in self._arms])

    def time_lost(self, horizon: float) -> tuple[np.ndarray, np.ndarray]:
        """The same for the area under the curve."""
        return self._total([horizon - arm.times[arm.times <= horizon] for arm in self._arms])

    def _total(self, worths: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        values, influence = np.zeros(len(worths)), np.zeros((len(worths), len(self.rows.t)))
        for k, (arm, members, worth) in enumerate(zip(self._arms, self._members, worths, strict=True)):
            values[k], influence[k, members] = arm.total(worth)
        return values, clustered(influence.T, self.rows)


class _Incidence:
    """One arm's. Its rows are in order of time."""

    def __init__(self, time: np.ndarray, status: np.ndarray, weight: np.ndarray) -> None:
        self.weight, self.event, self.ended = weight, status == EVENT, status != CENSORED
        self.times = np.unique(time[self.ended])
        self.passed = self.times.searchsorted(time, "right")  # how many of those each row was at risk at
        at_risk = weight[::-1].cumsum()[::-1][time.searchsorted(self.times)]
        self.of_event, self.of_any = (
            np.bincount(self.passed, weight * each, len(self.times) + 1)[1:] / at_risk
            for each in (self.event, self.ended)
        )
        self.share = np.cumprod(np.r_[1, 1 - self.of_any])[:-1] / at_risk  # of the arm, that a row then stands for
        self.rises, self.left = self.share * at_risk * self.of_event, at_risk * (1 - self.of_any).clip(1e-12)

    def total(self, worth: np.ndarray) -> tuple[float, np.ndarray]:
        """The sum of the curve's first rises, each times its `worth`, and the rows' influence on that."""
        first = slice(len(worth))
        sums = np.r_[0, (worth * self.rises[first]).cumsum()]
        gained, forgone = worth * self.share[first], (sums[-1] - sums[1:]) / self.left[first]
        expected = np.r_[0, (gained * self.of_event[first] - forgone * self.of_any[first]).cumsum()]
        influence, gone = np.full(len(self.passed), -expected[-1]), slice(self.passed.searchsorted(len(worth), "right"))
        last = self.passed[gone]
        influence[gone] = self.event[gone] * np.r_[0, gained][last] - self.ended[gone] * np.r_[0, forgone][last]
        influence[gone] -= expected[last]
        return float(sums[-1]), self.weight * influence


def count_by(times: np.ndarray, rows: Rows, arms: int, *, events: bool = False) -> np.ndarray:
    """(time, arm): the rows that are still followed at each time, or else the events up to it."""
    time, status = rows.follow_up()
    among = (status == EVENT) if events else rows.observed
    ordered = [np.sort(time[among & (rows.t == arm)]) for arm in range(arms)]
    return np.stack(
        [own.searchsorted(times, "right") if events else len(own) - own.searchsorted(times) for own in ordered], 1
    )


def _rising(values: np.ndarray) -> np.ndarray:
    """The nearest curve that never falls, lies within 0 and 1, and ends where this one does."""
    from scipy.optimize import isotonic_regression

    return np.r_[np.minimum(isotonic_regression(values[:-1]).x, values[-1]), values[-1]].clip(0, 1)


def _limits(risk: np.ndarray, margin: np.ndarray, judged: np.ndarray) -> list[np.ndarray]:
    """On the log-odds scale. At times that cannot be judged, a risk lies between the limits before and after."""
    risk = risk.clip(1e-12, 1 - 1e-12)
    factor = np.exp((margin / (risk * (1 - risk))).clip(max=100))
    low, high = np.where(judged, [risk / (risk + (1 - risk) * factor), risk / (risk + (1 - risk) / factor)], [[0], [1]])
    low = np.where(judged, low, np.maximum.accumulate(low))
    high = np.where(judged, high, np.minimum.accumulate(high[::-1])[::-1])
    return [np.minimum(_rising(low), risk.round(11)), np.maximum(_rising(high), risk.round(11))]


def risk_curves(
    estimates: Iterable[tuple[np.ndarray, np.ndarray]], events: np.ndarray, last: Means, level: float
) -> np.ndarray:
    """(column, time, arm), from the arms' risks and the units' influence at each time, up to the horizon.

    `events` counts those up to each time, and `last` is the estimate at the horizon. A band holds for all of one arm's
    times. Curves and limits are made monotone as in Westling, van der Laan and Carone, "Correcting an estimator of a
    multivariate monotone function with isotonic regression".
    """
    lines, sketches, signs = [], [], np.empty(0)
    for values, units in estimates:
        if len(signs) != len(units):
            signs = np.random.default_rng(0).choice([-1.0, 1.0], len(units))
        lines.append([values, np.linalg.norm(units, axis=0), [degrees_of_freedom(each) for each in units.T]])
        starts = np.arange(0, len(units), 1 + len(units) // BUCKETS)
        sketches.append(np.add.reduceat(units.T * signs, starts, axis=1))
    lines[-1] = [last.values, np.sqrt(np.diag(last.covariance)), last.df]
    curves = []
    for arm, (risk, std_error, df) in enumerate(np.array(lines).T):
        risk = _rising(risk)
        judged = (events[:, arm] >= min(FEWEST_EVENTS, events[-1, arm])) & (risk > 1e-6) & (risk < 1 - 1e-6)
        sketch = np.array(sketches)[judged, arm] if judged.any() else np.zeros((0, 1))
        joint = simultaneous_level(square_root(sketch @ sketch.T), level) if len(sketch) else level
        # The times' standard errors err together, so few degrees of freedom widen a band as much as an interval.
        margin = std_error * [quantile(level, freedom) for freedom in df]
        wider = quantile(joint, np.inf) / quantile(level, np.inf)
        limits = np.array(_limits(risk, margin, judged) + _limits(risk, wider * margin, judged))
        limits[:, 0] *= events[0, arm] > 0  # at time 0
        curves.append([risk, std_error, *limits])
    return np.array(curves).transpose(1, 2, 0)


def crude_curves(times: np.ndarray, estimator: AalenJohansen, last: Means, level: float) -> np.ndarray:
    """`times` rise from 0 to the horizon."""
    events = count_by(times, estimator.rows, len(last.values), events=True)
    return risk_curves(map(estimator.risk, times), events, last, level)


@saved_as("survival")
@dataclass(frozen=True)
class Survival:
    """Curves at round times, which are no row's own."""

    times: np.ndarray  # from 0 to the horizon
    gradual: np.ndarray  # the part of the rise up to each time that is spread over the stretch before it
    adjusted: np.ndarray  # (column, time, arm)
    crude: np.ndarray
    crude_time: Means  # the restricted mean time, or the time lost, with no adjustment
    counted: np.ndarray  # more times
    at_risk: np.ndarray  # (counted time, arm)

    def between(self, curves: np.ndarray, times: np.ndarray) -> np.ndarray:
        after = self.times.searchsorted(times)
        before = np.maximum(after - 1, 0)
        passed = (times - self.times[before]) / (self.times[after] - self.times[before] + 1e-300)
        share = np.where(times == self.times[after], 1, self.gradual[after] * passed)[:, None]
        return (1 - share) * curves[:, before] + share * curves[:, after]

    def known_at_risk(self, times: np.ndarray) -> np.ndarray:
        """NaN between two counts that differ, unless all rows left at counted times."""
        after = self.at_risk[self.counted.searchsorted(times)]
        known = (after == self.at_risk[self.counted.searchsorted(times, "right") - 1]) | (not self.gradual.any())
        return after if known.all() else np.where(known, after, np.nan)


def curve_table(
    times: np.ndarray, curves: np.ndarray, at_risk: np.ndarray, levels: list[str], order: list[int]
) -> pd.DataFrame:
    parts = (
        {"arm": levels[arm], "time": times}
        | dict(zip(COLUMNS, curves[:, :, arm], strict=True))
        | {"at_risk": at_risk[:, arm]}
        for arm in order
    )
    return pd.concat(map(pd.DataFrame, parts), ignore_index=True)
