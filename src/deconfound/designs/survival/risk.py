"""Models of the hazard in each period, and the risk at the horizon that they imply."""

from dataclasses import dataclass

import numpy as np

from deconfound.formulas import in_blocks
from deconfound.learners.sample import Arms, Dose
from deconfound.nuisance.models import Ensemble

SPAN = 4096.0  # between periods. Doses beyond half as many standard deviations are drawn in
BLOCK_CELLS = 500_000  # rows times treatments times periods that are predicted at once


@dataclass(frozen=True)
class Periods:
    """A `Coding` of the treatment and the period together, which `pack` makes one number."""

    treatment: Arms | Dose
    count: int

    def pack(self, t: np.ndarray, period: np.ndarray) -> np.ndarray:
        if isinstance(self.treatment, Dose):
            t = self.treatment.linear(t).clip(1 - SPAN / 2, SPAN / 2 - 1)
        return SPAN * period + t

    def _unpack(self, packed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        period = np.rint(packed / SPAN)
        t = packed - SPAN * period
        if isinstance(dose := self.treatment, Dose):  # rounded, so that an atom at 0 comes back exactly
            t = dose.scale * (t + dose.centre / dose.scale).round(9)
        return t, period

    def features(self, t: np.ndarray) -> np.ndarray:
        """The treatment's own; the period; and their products, since hazards need not be proportional."""
        t, period = self._unpack(t)
        own = self.treatment.features(t)
        time_varying = own
        if isinstance(self.treatment, Dose):
            time_varying = own[:, :1]
            # A square stands for the dose itself: a hazard's logarithm is no place for a far dose.
            own = np.concatenate([time_varying, time_varying**2 / 2, own[:, 2:]], 1)
        if self.count == 1:
            return own
        position = (2 * period / (self.count - 1) - 1).astype(np.float32)[:, None]
        return np.concatenate([own, position, time_varying * position], 1)

    def target(self, t: np.ndarray) -> np.ndarray:
        return self.treatment.target(self._unpack(t)[0])


@dataclass(frozen=True)
class Hazard:
    """The chance of one kind of exit in each period, for a row that is at risk of it throughout."""

    model: Ensemble | None  # None if such exits are too few to model
    coding: Periods
    odds: np.ndarray  # for each period, the factor from the model's odds to the true ones

    def _chances(self, packed: np.ndarray, x: np.ndarray) -> np.ndarray:
        assert self.model
        return self.model.predict(x, packed).clip(1e-7, 1 - 1e-6)

    def __call__(self, x: np.ndarray, treatments: np.ndarray) -> np.ndarray:
        """(row, treatment, period)"""
        if self.model is None:
            return np.zeros_like(treatments, float)[..., None] + self.odds / (1 + self.odds)
        packed = self.coding.pack(treatments[..., None], np.arange(self.coding.count))
        chance = in_blocks(self._chances, BLOCK_CELLS, 1, packed.reshape(x.shape[0], -1), x)
        odds = self.odds * (chance / (1 - chance)).reshape(packed.shape)
        return odds / (1 + odds)


def incidence(event: np.ndarray, competing: np.ndarray, ahead: np.ndarray) -> np.ndarray:
    """The cumulative incidence by the end of the last period, from the two hazards by period on the last axis:
    the sum over periods of P(event-free at its start) * event * (1 - ahead * competing)."""
    event_free = np.cumprod((1 - event) * (1 - competing), -1)
    event_first = event * (1 - ahead * competing)
    return event_first[..., 0] + (event_free[..., :-1] * event_first[..., 1:]).sum(-1)


@dataclass(frozen=True)
class Risk:
    """A `Model` of the risk of the event by the horizon."""

    event: Hazard
    competing: Hazard
    ahead: np.ndarray  # for each period, the chance that a competing event in it would come before the event

    def predict(self, x: np.ndarray, treatments: np.ndarray) -> np.ndarray:
        return incidence(self.event(x, treatments), self.competing(x, treatments), self.ahead)
