"""Outcomes and conditional average treatment effects (CATE) of new rows, under each arm."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from deconfound.formulas import at_arm, expit, for_each_row, logit
from deconfound.inference.estimates import Estimates
from deconfound.inference.groups import FixedEffects
from deconfound.inference.sampling import Sampling
from deconfound.learners import blend
from deconfound.learners.features import Features
from deconfound.nuisance.models import Ensemble
from deconfound.nuisance.units import Units
from deconfound.records import saved_as_formula
from deconfound.study.rows import Rows

MOST_CELLS = 2_000_000  # rows times arms, which fix the few numbers here to three digits
HUBER = 3  # -log 0.05: the deviation bound then holds with a chance of 95%


def _link(outcomes: np.ndarray, binary: bool) -> np.ndarray:
    return logit(outcomes.clip(1e-6, 1 - 1e-6)) if binary else outcomes


def _huber(residual: np.ndarray, lever: np.ndarray) -> np.ndarray:
    """Draw in the residuals that would decide a regression by themselves.

    The bound b on a row's score s solves sum(min(s, b)²) = HUBER b² (Wang, Zheng, Zhou and Zhou, "A New Principle for
    Tuning-Free Huber Regression"). So it touches only rows that hold a third of the scores' variance each.
    """
    scores = np.abs(residual * lever)
    below = np.cumsum(np.sort(scores) ** 2)[::-1][:HUBER]  # what is left after clipping none, one or two rows
    bound = np.sqrt(np.min(below / (HUBER - np.arange(len(below)))))
    return residual * np.minimum(1, bound / (scores + 1e-300))


@dataclass(frozen=True)
class Shrinkage:
    """Pull each row's CATE towards a common one, leaving its expected outcome alone.

    An effect becomes `offset + share * effect`, on the log-odds scale for a binary outcome. Both
    numbers are learned where the arms overlap. Elsewhere the models can only extrapolate, and
    variation that held-out rows do not confirm would do great harm there.
    """

    offset: np.ndarray
    share: np.ndarray
    control: int
    binary: bool
    bounds: np.ndarray | None = None  # (2, arm): to which an effect is first clipped

    @classmethod
    def to_agreed_range(
        cls, repeats: list[np.ndarray], folds: np.ndarray, rows: Rows, *, control: int, binary: bool
    ) -> Self:
        """Only clip effects, to the range that most folds predict, with its width or the outcome's noise to spare.

        Folds are alike, so one that goes far beyond the others has a term that explodes where an arm has no rows. No
        residual can show that.
        """
        ends = []
        for outcomes, fold in zip(repeats, folds, strict=True):
            linked = _link(outcomes, binary)
            effects = linked - linked[:, [control]]
            ends += [(effects[fold == k].min(0), effects[fold == k].max(0)) for k in np.unique(fold)]
        low, high = np.median(ends, 0)
        own = repeats[0][np.arange(len(rows.t)), rows.t.astype(int)]
        noise = 1.0 if binary else np.sqrt(np.nanmean((rows.y - own) ** 2))
        spare = np.maximum(high - low, noise)
        return cls(np.zeros(len(low)), np.ones(len(low)), control, binary, np.stack([low - spare, high + spare]))

    def fit(self, outcomes: np.ndarray, propensity: np.ndarray, rows: Rows) -> Self:
        """By the R-learner's regression (Nie and Wager, "Quasi-Oracle Estimation of Heterogeneous Treatment Effects"):

            y - m = a (D - e) + b (D - e) (CATE - its mean) + (groups' effects) + noise.

        Then 1 + b is the calibration slope. For a risk this is one step of the logistic fit.
        """
        seen = np.flatnonzero(rows.observed)
        unit = seen if rows.cluster is None else rows.cluster[seen]
        chance = MOST_CELLS / (seen.size * propensity.shape[1])
        seen = seen[np.random.default_rng(0).random(unit.max() + 1)[unit] < chance]
        outcomes = self(outcomes, propensity)[seen]
        some = rows.only(seen)
        weight = rows.weight[seen]
        treated = np.arange(outcomes.shape[1]) != self.control
        received = np.eye(len(treated))[some.t.astype(int)]

        own = (outcomes * received).sum(1)
        root = np.sqrt(weight * (np.maximum(own * (1 - own), 1e-3) if self.binary else 1))  # of the working weights
        assignment = (received - propensity[seen])[:, treated] * root[:, None]
        residual = _huber((some.y - own) * weight / root, np.linalg.norm(assignment, axis=1))
        linked = _link(outcomes, self.binary)
        effects = (linked - linked[:, [self.control]])[:, treated]
        centre = (assignment**2 * effects).sum(0) / (assignment**2).sum(0)

        unweighting = (root / weight)[:, None]
        columns = np.c_[assignment, assignment * (effects - centre), residual]
        columns = FixedEffects.of(some, weight).within(columns * unweighting) / unweighting
        design, residual = columns[:, :-1], columns[:, -1]
        inverse = np.linalg.pinv(design.T @ design, 1e-14)
        coef = inverse @ (residual @ design)
        slopes = Estimates.of(coef, design @ inverse * (residual - design @ coef)[:, None], Sampling.of(some))
        shares = np.array([blend.shrinkage(1 + b.value, b.std_error) for b in slopes][len(centre) :])

        assignment, varying = np.split(design, 2, axis=1)
        common = np.linalg.lstsq(assignment, residual - varying @ (shares - 1))[0]
        offset = (common.clip(-1, 1) if self.binary else common) + centre * (1 - shares)
        return replace(self, offset=np.insert(offset, self.control, 0), share=np.insert(shares, self.control, 1))

    def effects(self, linked: np.ndarray) -> np.ndarray:
        effects = linked - linked[:, [self.control]]
        return self.offset + self.share * (effects if self.bounds is None else effects.clip(*self.bounds))

    def __call__(self, outcomes: np.ndarray, propensity: np.ndarray) -> np.ndarray:
        linked = _link(outcomes, self.binary)
        effects = self.effects(linked)
        linked = effects + ((linked - effects) * propensity).sum(1, keepdims=True)
        return expit(linked) if self.binary else linked


@saved_as_formula("effects", "predict")
@dataclass(frozen=True)
class ArmPredictor:
    outcome: Ensemble
    treatment: Ensemble
    units: Units
    calibration: np.ndarray
    shrinkage: Shrinkage
    groups: Features | None = None  # their levels' effects
    level: float = 0.0  # what the correction added to every arm

    def _stacked(self, x: np.ndarray) -> np.ndarray:
        return self.outcome.predict(x, for_each_row(x, np.arange(len(self.shrinkage.share))))

    def outcomes(self, x: np.ndarray) -> np.ndarray:
        """Without the groups' effects."""
        chances = blend.calibrated(self.treatment.predict(x), self.calibration)
        outcomes = self.units.restore(self.shrinkage(self._stacked(x), chances)) + self.level
        return outcomes.clip(0, 1) if self.shrinkage.binary else outcomes

    def effects(self, x: np.ndarray) -> np.ndarray:
        shrinkage = self.shrinkage
        if shrinkage.binary:
            outcomes = self.outcomes(x)
            effects = outcomes - outcomes[:, [shrinkage.control]]
        else:  # the propensity cancels, and a constant effect needs no model at all
            varies = np.delete(shrinkage.share, shrinkage.control).any()
            stacked = self._stacked(x) if varies else for_each_row(x, np.zeros(len(shrinkage.share)))
            effects = self.units.scale * shrinkage.effects(stacked)
        return np.delete(effects, shrinkage.control, axis=1)

    def predict(self, x: np.ndarray, t: np.ndarray) -> np.ndarray:
        outcomes = at_arm(self.outcomes(x), t) + (self.groups.sum_of_levels(x) if self.groups else 0)
        return outcomes.clip(0, 1) if self.shrinkage.binary else outcomes
