"""Outcomes of new rows at any dose, and their slopes at the doses that rows like them receive."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from deconfound.designs.dose.propensity import Propensity
from deconfound.formulas import for_each_row
from deconfound.inference.curves import Curve
from deconfound.learners.features import Features
from deconfound.nuisance.models import Ensemble
from deconfound.nuisance.units import Units
from deconfound.records import saved_as_formula

QUANTILES = np.array([0.01, 0.15, 0.5, 0.85, 0.99])  # of a row's likely doses, between which its slope is measured
ANCHORS = 21  # expected scores at which those doses are tabulated


def likely_doses(expected: np.ndarray, propensity: Propensity) -> np.ndarray:
    """(anchor, 1 + quantile): an expected score, and the `QUANTILES` of the dose in the population's rows that have it.

    Their score is taken to be normal about a line in the expected one.
    """
    share, grid = propensity.share, propensity.basis.grid
    centred = expected - share @ expected
    slope = share @ (centred * propensity.score) / (share @ centred**2 + 1e-300)
    middle = share @ propensity.score
    spread = np.sqrt(share @ (propensity.score - middle - slope * centred) ** 2)
    low, high = np.quantile(expected, [0.001, 0.999])
    anchors = np.linspace(low, high, ANCHORS)
    scores = np.maximum.accumulate(propensity.basis(grid) @ propensity.score_coef)
    centres = (middle + slope * (anchors - share @ expected)).clip(scores[0], scores[-1])
    return np.c_[anchors, np.interp(centres[:, None] + spread * ndtri(QUANTILES), scores, grid)]


def doses_for(table: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """(row, quantile), from the table of `likely_doses`."""
    return np.stack([np.interp(expected, table[:, 0], column) for column in table.T[1:]], 1)


def mean_secant(doses: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Each row's secants between its doses, averaged by the chance of a dose between them."""
    widths = np.diff(doses)
    distinct = widths > 1e-6 * widths.max(1, keepdims=True)
    chances = np.diff(QUANTILES) * distinct
    secants = np.diff(outcomes) / np.where(distinct, widths, np.inf)
    return (chances * secants).sum(1) / (chances.sum(1) + 1e-300)


@saved_as_formula("effects", "predict")
@dataclass(frozen=True)
class DosePredictor:
    outcome: Ensemble
    treatment: Ensemble
    units: Units
    curve: Curve
    likely: np.ndarray  # the table of `likely_doses`
    share: float  # of the variation in the models' slopes that is believed
    offset: float = 0.0
    groups: Features | None = None  # their levels' effects

    def effects(self, x: np.ndarray) -> np.ndarray:
        if not self.share:
            return for_each_row(x, np.array([self.offset]))
        doses = doses_for(self.likely, self.treatment.predict(x)[:, 0])
        slopes = self.units.scale * mean_secant(doses, self.outcome.predict(x, doses))
        return (self.offset + self.share * slopes)[:, None]

    def predict(self, x: np.ndarray, t: np.ndarray) -> np.ndarray:
        basis = self.curve.basis
        outcomes = self.units.restore(self.outcome.predict(x, t[:, None]))[:, 0]
        outcomes = outcomes + basis.evaluate(self.curve.correction, basis.clip(t))
        if self.groups:
            outcomes = outcomes + self.groups.sum_of_levels(x)
        return outcomes.clip(0, 1) if self.curve.binary else outcomes
