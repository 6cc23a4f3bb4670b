"""The regressions that anchor a tuned CausalEGM.

A small network finds smooth interactions that a search over terms misses, and misses the steps and the many weak
confounders that regressions find. Their errors differ, so their average beats both.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from deconfound.formulas import regressed
from deconfound.learners.blend import variance_of_sum
from deconfound.learners.features import screen, targets_of
from deconfound.learners.learner import OneAgainstRest, Regressing, Regression
from deconfound.learners.linear import Linear
from deconfound.learners.sample import Arms, Model, Sample, Task, Unconditional
from deconfound.learners.scaling import Scaler, row_blocks
from deconfound.learners.splines import Splines
from deconfound.records import saved_as_formula

# These constants were chosen by held-out loss on the tuning tables; docs/causalegm.md has the ranges tried.
SEARCH_COST = 0.8
RAW_CELLS = 40_000_000  # of a raw matrix, the regressions read no more
RAW_COLUMNS = 400  # as a stack's learners see


def _freedom(splines: Splines) -> float:
    """A term that was searched for fits more noise than one that was given, by the log of the columns searched."""
    return len(splines.terms) * float(1 + SEARCH_COST * np.log(len(splines.low)))


@saved_as_formula("predict")
@dataclass(frozen=True)
class ShrunkSplines:
    """The spline fit, shrunk towards the linear fit by the positive-part James-Stein rule."""

    linear: Linear
    splines: Splines
    factor: float

    @classmethod
    def fit(cls, task: Task) -> Self:
        linear = task.once(Linear.fit)
        splines = task.once(Splines.fit)
        straight, bent = (next(model.predict(task.x, [task.t])).astype(float) for model in (linear, splines))
        gap = bent - straight
        factor = 1.0
        information = task.weight @ (gap**2 * (expit(bent) * expit(-bent) if task.binary else 1)) + 1e-100
        # With as many columns as rows the linear fit is no longer the safer model, and nothing is shrunk.
        freedom = _freedom(splines) * max(1 - task.x.shape[1] / len(task.x), 0)
        # The noise is a sandwich estimate, at the shrunk fit: the splines' own residuals hide the outliers and
        # the clusters that they have fitted.
        for _ in range(8):
            fitted = straight + factor * gap
            residual = task.y - (expit(fitted) if task.binary else fitted)
            noise = variance_of_sum(task.weight * gap * residual, task.cluster) / information**2
            factor = max(1 - freedom * noise, 0.0)
        return cls(linear, splines, float(factor))

    def predict(self, x: np.ndarray, treatments: Sequence[np.ndarray]) -> Iterable[np.ndarray]:
        straight = regressed(self.linear, x, treatments)
        bent = regressed(self.splines, x, treatments)
        return (straight + self.factor * (bent - straight)).T


@dataclass(frozen=True)
class _OfRawValues:
    """A regression on some standardised columns, as a model of the whole raw matrix."""

    model: Model
    scaler: Scaler
    columns: np.ndarray

    def predict(self, x: np.ndarray, treatments: np.ndarray) -> np.ndarray:
        blocks = row_blocks(x)
        return np.concatenate([self.model.predict(self.scaler(x[b])[:, self.columns], treatments[b]) for b in blocks])


class Anchor(NamedTuple):
    model: Model
    columns: list[int]  # that its terms use, the most used first

    @classmethod
    def of(cls, fits: list[Regression], *, arms: bool = False) -> "Anchor":
        found = [fit.regressor.splines for fit in fits if isinstance(fit.regressor, ShrunkSplines)]
        used = np.array([j for splines in found for term in splines.terms for j, *_ in term], int)
        columns, counts = np.unique(used[used < len(found[0].low)], return_counts=True)
        model = OneAgainstRest(list(fits)) if arms else fits[0]
        return cls(model, columns[np.argsort(-counts, kind="stable")].tolist())


def fit_anchors(sample: Sample, roles: Sequence[str]) -> dict[str, Anchor]:
    """By role. The covariates must be standardised, and the rows in random order."""
    regress = Regressing(ShrunkSplines.fit)
    anchors = {"outcome": Anchor.of(regress([sample]))}
    if "treatment" in roles:
        arms = isinstance(sample.coding, Arms)
        targets = sample.coding.target(sample.t).T.astype(float)
        alone = replace(sample, coding=Unconditional(), binary=arms)
        posed = [replace(alone, y=y, shared={}) for y in targets[len(targets) == 2 :]]
        anchors["treatment"] = Anchor.of(regress(posed), arms=arms)
    return anchors


def fit_raw_anchors(sample: Sample, rows: np.ndarray, roles: Sequence[str], scaler: Scaler) -> dict[str, Anchor]:
    """The same on these `rows`, for covariates on any scale, in any order, and too many to copy."""
    most = max(2000, RAW_CELLS // max(sample.x.shape[1], 100))
    some = sample.rows(np.random.default_rng(sample.seed).permutation(rows)[:most])
    x = scaler(some.x)
    columns = screen(x, targets_of(some), RAW_COLUMNS)
    return {
        role: Anchor(_OfRawValues(each.model, scaler, columns), columns[each.columns].tolist())
        for role, each in fit_anchors(replace(some, x=x[:, columns]), roles).items()
    }
