"""Outcomes of new rows, from their nearest neighbours in each arm."""

from dataclasses import dataclass

import numpy as np

from deconfound.designs.arms.predictor import ArmPredictor
from deconfound.designs.matching.sites import Sites
from deconfound.designs.matching.space import Space
from deconfound.formulas import at_arm
from deconfound.records import saved_as_formula


@saved_as_formula("effects", "predict")
@dataclass(frozen=True)
class MatchPredictor:
    """For new rows: the bias-corrected mean outcome of the nearest rows in each arm."""

    space: Space
    sites: Sites
    net: np.ndarray  # each site's mean outcome, less its trend
    slopes: np.ndarray  # (column, arm)
    shifts: np.ndarray  # for each arm
    k: int
    caliper: float
    control: int
    binary: bool
    model: ArmPredictor | None = None  # whose predictions were taken out of `net`

    def _at(self, arm: int, x: np.ndarray, stratum: np.ndarray, code: np.ndarray) -> np.ndarray:
        nearest = self.sites.mean_of_nearest(self.net, arm, stratum, code, (self.k, self.caliper))
        return nearest + x @ self.slopes[:, arm]

    def outcomes(self, x: np.ndarray) -> np.ndarray:
        columns = self.space.columns(x)
        views = [np.stack([self._at(arm, columns, *view) for arm in (0, 1)], 1) for view in self.space.views(x)]
        outcomes = np.stack(views).mean(0) + self.shifts + (self.model.outcomes(x) if self.model else 0)
        return outcomes.clip(0, 1) if self.binary else outcomes

    def effects(self, x: np.ndarray) -> np.ndarray:
        outcomes = self.outcomes(x)
        return outcomes[:, [1 - self.control]] - outcomes[:, [self.control]]

    def predict(self, x: np.ndarray, t: np.ndarray) -> np.ndarray:
        return at_arm(self.outcomes(x), t)
