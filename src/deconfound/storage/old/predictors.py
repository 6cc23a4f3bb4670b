"""The estimators' predictors as release 0.2.0 had them. They are frozen, so that its files predict as they did, and
are saved again as formulas."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from deconfound.formulas import at_arm, expit, for_each_row, in_blocks, logit, place_among, softmax
from deconfound.inference.dose_basis import DoseBasis
from deconfound.learners.features import Features
from deconfound.learners.sample import Arms, Dose
from deconfound.nuisance.models import Ensemble
from deconfound.nuisance.units import Units
from deconfound.records import saved_as_formula

SPAN = 4096.0  # between periods
HAZARD_CELLS = 500_000  # that are predicted at once


@dataclass(frozen=True)
class BlankBias:
    """The bias that blank confounders left in the models' effects: linear in a row's blanks, plus one square."""

    columns: np.ndarray
    signs: np.ndarray
    loadings: np.ndarray  # (contrast, column, term)
    typical: np.ndarray
    slopes: np.ndarray  # (contrast, term); for a dose, (term,)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(row, contrast)."""
        blank = (x[:, self.columns] * self.signs > 0).astype(float)
        biases = []
        for loadings, typical, slopes in zip(self.loadings, self.typical, np.atleast_2d(self.slopes), strict=True):
            terms = blank @ loadings
            if len(self.columns) > 1:
                terms = np.concatenate([terms, terms[:, :1] ** 2 / typical], 1)
            biases.append(terms @ slopes)
        return np.stack(biases, 1)


@saved_as_formula("effects", "predict")
@dataclass(frozen=True)
class ArmPredictor:
    outcome: Ensemble
    treatment: Ensemble
    units: Units
    calibration: np.ndarray
    offset: np.ndarray  # an effect becomes offset + share * effect, in log-odds for a risk
    share: np.ndarray
    bounds: np.ndarray | None  # to which it is first clipped
    control: int
    binary: bool
    groups: Features | None
    level: float
    bias: BlankBias | None

    def _bounded(self, outcomes: np.ndarray) -> np.ndarray:
        return outcomes.clip(0, 1) if self.binary else outcomes

    def _linked(self, x: np.ndarray) -> np.ndarray:
        stacked = self.outcome.predict(x, for_each_row(x, np.arange(len(self.share))))
        return logit(stacked.clip(1e-6, 1 - 1e-6)) if self.binary else stacked

    def _shrunk(self, linked: np.ndarray) -> np.ndarray:
        effects = linked - linked[:, [self.control]]
        return self.offset + self.share * (effects if self.bounds is None else effects.clip(*self.bounds))

    def outcomes(self, x: np.ndarray) -> np.ndarray:
        """(row, arm). Shrinkage and bias leave each row's expected outcome, over its chances of each arm, as it was."""
        chances = softmax(self.calibration[0] * np.log(self.treatment.predict(x).clip(1e-9)) + self.calibration[1:])
        linked = self._linked(x)
        effects = self._shrunk(linked)
        linked = effects + ((linked - effects) * chances).sum(1, keepdims=True)
        outcomes = self.units.restore(expit(linked) if self.binary else linked)
        if self.bias:
            bias = np.insert(self.bias(x), self.control, 0, axis=1)
            outcomes = outcomes - bias + (bias * chances).sum(1, keepdims=True)
        return self._bounded(outcomes + self.level)

    def effects(self, x: np.ndarray) -> np.ndarray:
        if self.binary or self.bias:
            outcomes = self.outcomes(x)
            effects = outcomes - outcomes[:, [self.control]]
        else:
            varies = np.delete(self.share, self.control).any()
            linked = self._linked(x) if varies else for_each_row(x, np.zeros(len(self.share)))
            effects = self.units.scale * self._shrunk(linked)
        return np.delete(effects, self.control, axis=1)

    def predict(self, x: np.ndarray, t: np.ndarray) -> np.ndarray:
        outcomes = at_arm(self.outcomes(x), t)
        return self._bounded(outcomes + self.groups.sum_of_levels(x) if self.groups else outcomes)


@saved_as_formula("effects", "predict")
@dataclass(frozen=True)
class DosePredictor:
    outcome: Ensemble
    treatment: Ensemble
    units: Units
    basis: DoseBasis
    correction: np.ndarray
    binary: bool
    nodes: np.ndarray  # a row's average slope is `secants` applied to its outcomes at these doses
    secants: np.ndarray
    share: float
    offset: float
    groups: Features | None
    bias: BlankBias | None  # per unit of the dose's normal score
    score_curve: np.ndarray | None  # that score's coefficients in the basis

    def _outcomes(self, x: np.ndarray, doses: np.ndarray) -> np.ndarray:
        outcomes = self.units.restore(self.outcome.predict(x, doses))
        if self.bias is None or self.score_curve is None:
            return outcomes
        scores = self.basis.evaluate(self.score_curve, doses.reshape(-1)).reshape(doses.shape)
        return outcomes - self.bias(x) * (scores - self.treatment.predict(x))

    def effects(self, x: np.ndarray) -> np.ndarray:
        if not self.share:
            return for_each_row(x, np.array([self.offset]))
        outcomes = self._outcomes(x, for_each_row(x, self.nodes)) - self.units.centre
        return (self.offset + self.share * outcomes @ self.secants)[:, None]

    def predict(self, x: np.ndarray, t: np.ndarray) -> np.ndarray:
        outcomes = self._outcomes(x, t[:, None])[:, 0] + self.basis.evaluate(self.correction, self.basis.clip(t))
        if self.groups:
            outcomes = outcomes + self.groups.sum_of_levels(x)
        return outcomes.clip(0, 1) if self.binary else outcomes


@dataclass(frozen=True)
class Periods:
    """The coding of `SPAN` times the period, plus the arm or the standardised dose."""

    treatment: Arms | Dose
    count: int

    def features(self, packed: np.ndarray) -> np.ndarray:
        period = np.rint(packed / SPAN)
        t = packed - SPAN * period
        if isinstance(dose := self.treatment, Dose):
            own = dose.features(dose.scale * (t + dose.centre / dose.scale).round(9))
            varying = own[:, :1]
            own = np.concatenate([varying, varying**2 / 2, own[:, 2:]], 1)
        else:
            own = varying = self.treatment.features(t)
        if self.count == 1:
            return own
        position = (2 * period / (self.count - 1) - 1).astype(np.float32)[:, None]
        return np.concatenate([own, position, varying * position], 1)


@dataclass(frozen=True)
class Hazard:
    model: Any  # an ensemble, or None
    coding: Periods
    odds: np.ndarray

    def _chances(self, packed: np.ndarray, x: np.ndarray) -> np.ndarray:
        return self.model.predict(x, packed).clip(1e-7, 1 - 1e-6)

    def __call__(self, x: np.ndarray, t: np.ndarray) -> np.ndarray:
        """(row, treatment, period)"""
        if isinstance(dose := self.coding.treatment, Dose):
            t = dose.linear(t).clip(1 - SPAN / 2, SPAN / 2 - 1)
        packed = SPAN * np.arange(self.coding.count) + t[..., None]
        odds = np.zeros_like(packed) + self.odds
        if self.model:
            chance = in_blocks(self._chances, HAZARD_CELLS, 1, packed.reshape(x.shape[0], -1), x)
            odds = odds * (chance / (1 - chance)).reshape(packed.shape)
        return odds / (1 + odds)


@dataclass(frozen=True)
class Risk:
    event: Hazard
    competing: Hazard
    ahead: np.ndarray

    def predict(self, x: np.ndarray, treatments: np.ndarray) -> np.ndarray:
        event = self.event(x, treatments)
        competing = self.competing(x, treatments)
        event_free = np.cumprod((1 - event) * (1 - competing), -1)
        event_first = event * (1 - self.ahead * competing)
        return event_first[..., 0] + (event_free[..., :-1] * event_first[..., 1:]).sum(-1)


@dataclass(frozen=True)
class Confounders:
    fitted: Any  # a fold's CausalEGM
    scale: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        model = self.fitted.model
        return model.encode(self.fitted.features(x))[:, : model.config.latent[0]] / self.scale


@saved_as_formula("effects", "predict")
@dataclass(frozen=True)
class MatchPredictor:
    maps: list[Any]
    coded: tuple[int, ...]
    exact: list[int]
    strata: np.ndarray
    sites: Any
    net: np.ndarray
    slopes: np.ndarray
    shifts: np.ndarray
    k: int
    caliper: float
    control: int
    binary: bool
    model: ArmPredictor | None

    def _outcomes(self, x: np.ndarray) -> np.ndarray:
        measured = np.delete(x, self.coded, axis=1) if self.coded else x
        columns = np.concatenate([measured, for_each_row(x, np.zeros(1))], 1)[:, : len(self.slopes)]  # 0s if none
        codes = [each(x if isinstance(each, Confounders) else columns).astype(float) for each in self.maps] or [columns]
        stratum = place_among(self.strata, x[:, self.exact]) if self.exact else for_each_row(x, 0)
        outcomes = columns @ self.slopes + self.shifts + (self.model.outcomes(x) if self.model else 0)
        limits = self.k, self.caliper
        for fold, code in enumerate(codes):
            own = stratum * len(codes) + fold
            nearest = [self.sites.mean_of_nearest(self.net, arm, own, code, limits) for arm in (0, 1)]
            outcomes = outcomes + np.stack(nearest, 1) / len(codes)
        return outcomes.clip(0, 1) if self.binary else outcomes

    def effects(self, x: np.ndarray) -> np.ndarray:
        outcomes = self._outcomes(x)
        return outcomes[:, [1 - self.control]] - outcomes[:, [self.control]]

    def predict(self, x: np.ndarray, t: np.ndarray) -> np.ndarray:
        return at_arm(self._outcomes(x), t)
