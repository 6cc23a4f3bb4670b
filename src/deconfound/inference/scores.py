"""What every estimator yields row by row, and all that inference on subgroups, projections and policies needs."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from deconfound.inference.groups import FixedEffects
from deconfound.inference.peers import tilt
from deconfound.records import saved_as
from deconfound.study.rows import Rows


@saved_as("scores")
@dataclass(frozen=True)
class Scores:
    """Arm means as a plug-in term plus a weighted residual. With the rows' weights,

        mean of the arm a  =  sum of (population * predicted[a] + riesz[a] * residual)  /  sum of population.

    `riesz` is the mean's Riesz representer (Chernozhukov, Newey and Singh, "Automatic Debiased Machine Learning of
    Causal and Structural Effects"). A slope counts as two arms: the treatment as it is, and one unit more.
    `Projection` solves this equation, for all rows or for some.
    """

    rows: Rows
    control: int
    binary: bool  # whether the means are risks
    population: np.ndarray  # each row's part in the estimand's population
    predicted: np.ndarray  # (row, arm)
    riesz: np.ndarray  # (row, arm)
    residual: np.ndarray  # 0 where the outcome is missing
    received: np.ndarray  # (row, arm): the arms' indicators; for a slope, 1 - d and d, for the treatment's residual d
    folds: np.ndarray | None = None  # (repeat, row), if the predictions are held out

    # What rows cannot show of the error. Allowances are by name, and each is (move, row, arm):
    inflation: float = 1.0  # of the residuals' variance, for having fitted many covariates
    deviations: dict[str, np.ndarray] = field(default_factory=dict)  # of `predicted`, which residuals partly correct
    biases: dict[str, np.ndarray] = field(default_factory=dict)  # and those that they do not. One row stands for all

    # On each side. So many rows say as much of a slope as one in each arm says of a difference.
    rows_per_comparison: ClassVar[int] = 5

    @property
    def treated(self) -> list[int]:
        """The arm of each contrast."""
        return [arm for arm in range(self.predicted.shape[1]) if arm != self.control]

    def contrasted(self, values: np.ndarray) -> np.ndarray:
        """(row, contrast) from (row, arm)."""
        return values[:, self.treated] - values[:, [self.control]]

    @property
    def treatment_residual(self) -> np.ndarray:
        """(row, contrast): the part of the treatment that the covariates do not predict."""
        return self.received[:, self.treated]

    @property
    def sides(self) -> np.ndarray:
        """(side, row): marks the rows on each side of the comparison. A slope has one side."""
        return np.ones((1, len(self.residual)), bool)

    def varies_in(self, some: np.ndarray) -> bool:
        """Have the marked rows treatments enough to compare? A slope among others needs three."""
        return len(np.unique(self.rows.t[some])) > 2

    def noise(self) -> np.ndarray:
        """Averages, over the rows with an outcome, to the residual variance."""
        return self.residual**2 / (1 - FixedEffects.of(self.rows).leverage().mean())

    def riesz_square(self) -> np.ndarray:
        """(row, contrast): averages to the mean square of the contrast's representer."""
        return (self.contrasted(self.riesz) / np.average(self.population, weights=self.rows.weight)) ** 2

    def on_overlap(self) -> tuple[np.ndarray, np.ndarray]:
        """Doubly robust scores of each contrast, each times its overlap weight; and those weights.

        A slope at each row's own treatment needs no overlap, so all its population's rows count alike.
        """
        members = (self.population > 0).astype(float)
        correction = self.contrasted(self.riesz) * self.residual[:, None]
        return members[:, None] * (self.contrasted(self.predicted) + correction), members


@saved_as("arm scores")
@dataclass(frozen=True, kw_only=True)
class ArmScores(Scores):
    """Those whose representer comes of each row's chance of each arm."""

    propensity: np.ndarray  # (row, arm), calibrated but not bounded
    response: np.ndarray  # 1 / the chance that the outcome is observed; 0 where it is not
    bounded: np.ndarray | None = None  # whose weight was cut down, if the estimator bounds weights
    # Where the estimator has a better form of `noise` or of `riesz_square`:
    local_noise: np.ndarray | None = None
    orthogonal_square: np.ndarray | None = None

    rows_per_comparison: ClassVar[int] = 1

    @property
    def treatment_residual(self) -> np.ndarray:
        return (self.received - self.propensity)[:, self.treated]

    @property
    def sides(self) -> np.ndarray:
        return self.received.T > 0

    def varies_in(self, some: np.ndarray) -> bool:
        return bool((self.sides & some).any(1).all())

    def noise(self) -> np.ndarray:
        return super().noise() if self.local_noise is None else self.local_noise

    def riesz_square(self) -> np.ndarray:
        plain = super().riesz_square()
        if self.orthogonal_square is None:
            return plain
        positive = self.rows.weight @ self.orthogonal_square > 0  # with extreme weights it need not be
        return np.where(positive, self.orthogonal_square, plain)

    def on_overlap(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights are those of Li, Morgan and Zaslavsky, "Balancing Covariates via Propensity Score Weighting", and
        for two arms the R-learner's. Where they are small, a score would only repeat its prediction."""
        weight = self.rows.weight
        overlap = tilt(self.propensity, "overlap", self.control) / (self.propensity * self.received).sum(1)
        population = overlap**2
        riesz = (overlap * self.response)[:, None] * self.received
        riesz *= (weight @ population) / (weight @ riesz)
        correction = self.contrasted(riesz) * self.residual[:, None]
        return population[:, None] * self.contrasted(self.predicted) + correction, population
