"""The Riesz weights of the arms' means: inverse propensities, bounded and normalised. No outcome enters them.

With g the density of the estimand's population, e_a the propensity and p the chance that the outcome is observed,

    a row in the arm a weighs  min(g / e_a, cap_a) / p,  scaled so that each arm's weights sum to the population.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from deconfound.inference.groups import FixedEffects
from deconfound.inference.peers import floors, members_of, tilt
from deconfound.inference.sampling import totals_by
from deconfound.learners import blend
from deconfound.study.rows import Rows


@dataclass(frozen=True)
class Weights:
    rows: Rows
    propensity: np.ndarray  # (row, arm), calibrated but not bounded
    response: np.ndarray  # 1 / p, and 0 where the outcome is missing
    estimand: str
    control: int

    @cached_property
    def received(self) -> np.ndarray:
        """(row, arm): the arms' indicators."""
        return self.rows.t[:, None] == np.arange(self.propensity.shape[1])

    def own(self, values: np.ndarray) -> np.ndarray:
        """From (row, arm), the entry of the arm that each row had."""
        return values.take(self._own_cells)

    @cached_property
    def _own_cells(self) -> np.ndarray:
        return np.flatnonzero(self.received)

    @cached_property
    def population(self) -> np.ndarray:
        """Each row's part in the estimand's population. For overlap weights, this form is the orthogonal one."""
        if self.estimand == "overlap":
            return (tilt(self.propensity, "overlap", self.control) / self.own(self.propensity)) ** 2
        return members_of(self.rows.t, self.estimand, self.control)

    @cached_property
    def floor(self) -> np.ndarray:
        """1 / cap, for each arm. An experiment's known chances are used as they are."""
        if self.rows.chance is not None:
            return np.zeros(self.propensity.shape[1])
        return floors(self.rows, self.propensity, self.estimand, self.control)

    def _unbounded(self) -> np.ndarray:
        return tilt(self.propensity, self.estimand, self.control)[:, None] / self.propensity

    def _kept(self) -> np.ndarray:
        """(row, arm): the part of the weight that the cap leaves."""
        return 1 / np.maximum(self._unbounded() * self.floor, 1)

    @property
    def bounded(self) -> np.ndarray:
        """Whose weight was cut down."""
        return self.own(self._kept() < 1) & self.rows.observed

    def _potential(self) -> np.ndarray:
        """(row, arm): the weight that each row would have in each arm, before normalising.

        Within a group the arms must stay balanced, so there a row loses in both what it loses in either.
        """
        kept = self._kept()
        if self.rows.groups is not None:
            kept = np.minimum(kept, kept[:, [self.control]])
            kept[:, self.control] = np.delete(kept, self.control, 1).max(1)
        return self._unbounded() * kept

    @cached_property
    def _normalisers(self) -> np.ndarray:
        weight = self.rows.weight
        return (weight @ self.population) / ((weight * self.own(self._potential()) * self.response) @ self.received)

    @cached_property
    def balancing(self) -> np.ndarray:
        """Weights that make each arm's observed rows stand for the estimand's population."""
        return self.own(self._potential() * self._normalisers) * self.response

    def instruments(self) -> np.ndarray:
        """(row, arm), for a `Projection`. Groups hold the control's level, so with them only contrasts need weights.

        The 1 is then the level's instrument, and cancels in each arm's difference from the control. The projection
        turns these into the weights that the residuals have in the end.
        """
        if self.rows.groups is None:
            return self.received * self.balancing[:, None]
        kept = self._kept()
        signs = self.received.astype(float) - self.received[:, [self.control]]
        weight = self.own(self._unbounded()) * self.response
        contrasts = signs * np.minimum(kept, kept[:, [self.control]]) * weight[:, None]
        return 1 + contrasts / (1 - self._share_lost(contrasts))[:, None]

    def _share_lost(self, contrasts: np.ndarray) -> np.ndarray:
        """How much of its weight each row can expect to lose to its group's effect.

        If a group's arms are left to chance, that is the row's leverage, and small groups would count for too little.
        If they are balanced, by blocks or by a propensity with the groups in it, nothing is lost. The groups' squared
        sums of weights, over their sums of squares, are about 1 in the first case and 0 in the second.
        """
        groups = FixedEffects.of(self.rows)
        weighted = self.rows.weight[:, None] * contrasts
        imbalance = min((totals_by(weighted, groups.groups[:, groups.used[0]]) ** 2).sum() / (weighted**2).sum(), 1)
        return imbalance * groups.leverage().clip(max=0.5)  # a row that is alone loses everything anyway

    def orthogonal_square(self, riesz: np.ndarray) -> np.ndarray | None:
        """(row, contrast): 2 m(a) - a², which averages to the mean square of the contrast's Riesz representer a, and
        is orthogonal to its errors. Weights that undo missing outcomes, or balance groups, have no such form."""
        if self.rows.groups is not None or not self.rows.observed.all():
            return None
        scale = np.average(self.population, weights=self.rows.weight)
        squares = (np.delete(riesz - riesz[:, [self.control]], self.control, 1) / scale) ** 2
        reach = self._potential() * self._normalisers * (self.population / scale**2)[:, None]
        return 2 * np.delete(reach + reach[:, [self.control]], self.control, 1) - squares


def mean_square_for(rows: Rows, chances: np.ndarray, estimand: str, control: int) -> float:
    """The representers' mean square over all contrasts, for uncalibrated chances, and no groups or lost outcomes."""
    calibrated = blend.calibrated(chances, blend.calibration(chances, rows.t.astype(int), rows.weight))
    rows = replace(rows, y=np.zeros(len(rows.t)), groups=None)
    weights = Weights(rows, calibrated.clip(1e-9), np.ones(len(rows.t)), estimand, control)
    riesz = weights.instruments()
    squares = weights.orthogonal_square(riesz)
    assert squares is not None
    orthogonal = np.average(squares.sum(1), weights=rows.weight)
    return float(orthogonal if orthogonal > 0 else np.average((riesz**2).sum(1), weights=rows.weight))
