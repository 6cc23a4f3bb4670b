"""Doubly robust arm means: augmented inverse weighting with normalised, bounded weights."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import expit, logit

from deconfound.inference.effects import ArmMeans, Linearised
from deconfound.inference.intervals import Estimate, jackknifed
from deconfound.table.study import Rows


def floors(shares: np.ndarray, rows: float) -> np.ndarray:
    """The least probability at which each arm is weighted. It falls to 0 as rows grow, so any bias does."""
    return shares * min(10 / (np.sqrt(rows) * np.log(rows + 2)), 0.2)


def tilt(propensity: np.ndarray, estimand: str, control: int) -> np.ndarray:
    """The density of the estimand's population, relative to the study's."""
    if estimand == "overlap":
        return 1 / (1 / propensity).sum(1)
    if estimand == "ate":
        return np.ones(len(propensity))
    return propensity[:, control] if estimand == "atc" else 1 - propensity[:, control]


def members_of(t: np.ndarray, estimand: str, control: int) -> np.ndarray:
    """Who belongs to the population of the ATE, the ATT or the ATC."""
    return np.ones(len(t)) if estimand == "ate" else ((t == control) == (estimand == "atc")).astype(float)


@dataclass(frozen=True)
class ArmScores:
    """Held-out predictions for a discrete treatment, and all that follows from them."""

    rows: Rows
    outcomes: np.ndarray  # (row, arm)
    propensity: np.ndarray  # (row, arm), calibrated but not bounded
    floor: np.ndarray  # for each arm
    response: np.ndarray  # 1 / the chance that the outcome is observed; 0 where it is not
    estimand: str
    control: int
    binary: bool
    inflation: float  # of the residual variance, for having fitted many covariates
    extra: np.ndarray  # covariance of the arm means that the scores cannot show

    @property
    def arm(self) -> np.ndarray:
        return self.rows.t.astype(int)

    def _own(self, values: np.ndarray) -> np.ndarray:
        return np.take_along_axis(values, self.arm[:, None], 1)[:, 0]

    @cached_property
    def target(self) -> np.ndarray:
        """Each row's weight in the estimand's population. For 'overlap', this form is the orthogonal one."""
        if self.estimand == "overlap":
            return (tilt(self.propensity, "overlap", self.control) / self._own(self.propensity)) ** 2
        return members_of(self.rows.t, self.estimand, self.control)

    def ratios(self, bounded: bool = True) -> np.ndarray:
        """The weight that each row would have in each arm, before normalising."""
        ratio = tilt(self.propensity, self.estimand, self.control)[:, None] / self.propensity
        return np.minimum(ratio, 1 / self.floor) if bounded else ratio

    @cached_property
    def _normalisers(self) -> np.ndarray:
        weight = self.rows.weight
        return (weight @ self.target) / np.bincount(self.arm, weight * self._own(self.ratios()) * self.response)

    @cached_property
    def balancing(self) -> np.ndarray:
        """Weights that make each arm's observed rows stand for the estimand's population."""
        return self._own(self.ratios()) * self.response * self._normalisers[self.arm]

    @property
    def residual(self) -> np.ndarray:
        return np.nan_to_num(self.rows.y - self._own(self.outcomes))

    def scores(self) -> np.ndarray:
        """(row, arm). An arm's mean is the weighted sum of its column over that of `target`."""
        scores = self.target[:, None] * self.outcomes
        scores[np.arange(len(scores)), self.arm] += self.balancing * self.residual
        return scores

    def values(self, outcomes: np.ndarray | None = None) -> np.ndarray:
        """The arm means, from these predictions or from another model's."""
        outcomes, weight = self.outcomes if outcomes is None else outcomes, self.rows.weight
        corrections = np.bincount(self.arm, weight * self.balancing * np.nan_to_num(self.rows.y - self._own(outcomes)))
        return ((weight * self.target) @ outcomes + corrections) / (weight @ self.target)

    def means(self) -> ArmMeans:
        rows, values, residual = self.rows, self.values(), self.residual
        total = rows.weight @ self.target
        share, columns = rows.weight * self.target / total, []
        for arm, predicted in enumerate(self.outcomes.T):
            own = rows.weight * self.balancing * (self.arm == arm) / total
            columns.append(
                jackknifed(share * (predicted - share @ predicted), share, rows.cluster)
                + jackknifed(own * (residual - own @ residual), own, rows.cluster) * np.sqrt(self.inflation)
            )
        return ArmMeans.from_influence(values, np.stack(columns, 1), self.extra, self.control, self.binary)

    def targeted(self) -> Self:
        """Shift each arm's log-odds until its correction is zero, so that its risk lies in [0, 1]."""
        if not self.binary:
            return self
        log_odds = logit(self.outcomes.astype(float).clip(1e-6, 1 - 1e-6))
        weight, y, arms = self.rows.weight * self.balancing, np.nan_to_num(self.rows.y), len(self.floor)
        events, shift, own = np.bincount(self.arm, weight * y), np.zeros(arms), self._own(log_odds)
        for _ in range(25):
            risk = expit(own + shift[self.arm])
            slope = np.bincount(self.arm, weight * risk * (1 - risk)) + 1e-12
            step = ((events - np.bincount(self.arm, weight * risk)) / slope).clip(-1, 1)
            shift += step
            if np.abs(step).max() < 1e-9:
                break
        return replace(self, outcomes=expit(log_odds + shift))

    def bounded(self) -> np.ndarray:
        """Whose weight was cut down to its bound."""
        return self._own(self.ratios(bounded=False) > 1 / self.floor) & self.rows.observed

    def only(self, wanted: np.ndarray) -> Self:
        return replace(
            self,
            rows=self.rows.only(wanted),
            outcomes=self.outcomes[wanted],
            propensity=self.propensity[wanted],
            response=self.response[wanted],
        )

    def within(self, wanted: np.ndarray) -> dict[int, Estimate]:
        return self.only(wanted).targeted().means().differences()

    def linearised(self, arm: int) -> Linearised:
        """The contrast of `arm` with the control, in the form that sensitivity analysis takes."""
        mean_target = np.average(self.target, weights=self.rows.weight)
        sign = (self.arm == arm).astype(float) - (self.arm == self.control)
        alpha, scores = sign * self.balancing / mean_target, self.scores()
        pair = [arm, self.control]
        reach = self.target * (self.ratios()[:, pair] @ self._normalisers[pair]) / mean_target**2
        score = (scores[:, arm] - scores[:, self.control]) / mean_target
        value = np.average(score, weights=self.rows.weight)
        # Weights that also undo missing outcomes have no such orthogonal form here.
        alpha_squared = 2 * reach - alpha**2 if self.rows.observed.all() else alpha**2
        return Linearised(score - value * self.target / mean_target, alpha, alpha_squared, self.residual**2)
