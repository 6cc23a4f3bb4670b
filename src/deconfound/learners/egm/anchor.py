"""The regressions that anchor a tuned CausalEGM, and the weight that its networks get beside them.

A small network finds smooth interactions that a search over terms misses, and misses the steps and the many weak
confounders that regressions find. Their errors differ, so their average beats both.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit

from deconfound.learners.features import screen, targets_of
from deconfound.learners.learner import OneAgainstRest, Regressing, Regression
from deconfound.learners.linear import Linear
from deconfound.learners.sample import Arms, Model, Sample, Task, Unconditional
from deconfound.learners.scaling import Scaler, row_blocks
from deconfound.learners.splines import Splines
from deconfound.records import saved_as

# These constants were chosen by held-out loss on the tuning tables; docs/causalegm.md has the ranges tried.
SEARCH_COST = 0.8
PRIOR_WEIGHT, PRIOR_SPREAD = 0.35, 0.17  # of the network, before the held-out rows are seen
RAW_CELLS, RAW_COLUMNS = 40_000_000, 400  # of a raw matrix, the regressions read no more


def _freedom(splines: Splines) -> float:
    """A term that was searched for fits more noise than one that was given, by the log of the columns searched."""
    return len(splines.terms) * float(1 + SEARCH_COST * np.log(len(splines.low)))


def _variance_of_sum(scores: np.ndarray, cluster: np.ndarray | None) -> float:
    totals = scores if cluster is None else np.bincount(cluster, scores)
    return float(totals @ totals)


@saved_as("shrunk splines")
@dataclass(frozen=True)
class ShrunkSplines:
    """The spline fit, shrunk towards the linear fit by the positive-part James-Stein rule."""

    linear: Linear
    splines: Splines
    factor: float

    @classmethod
    def fit(cls, task: Task) -> Self:
        linear, splines = task.once(Linear.fit), task.once(Splines.fit)
        straight, bent = (next(model.predict(task.x, [task.t])).astype(float) for model in (linear, splines))
        gap, factor = bent - straight, 1.0
        information = task.weight @ (gap**2 * (expit(bent) * expit(-bent) if task.binary else 1)) + 1e-100
        # With as many columns as rows the linear fit is no longer the safer model, and nothing is shrunk.
        freedom = _freedom(splines) * max(1 - task.x.shape[1] / len(task.x), 0)
        # The noise is a sandwich estimate, at the shrunk fit: the splines' own residuals hide the outliers and
        # the clusters that they have fitted.
        for _ in range(8):
            fitted = straight + factor * gap
            residual = task.y - (expit(fitted) if task.binary else fitted)
            noise = _variance_of_sum(task.weight * gap * residual, task.cluster) / information**2
            factor = max(1 - freedom * noise, 0.0)
        return cls(linear, splines, float(factor))

    def predict(self, x: np.ndarray, treatments: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        for straight, bent in zip(self.linear.predict(x, treatments), self.splines.predict(x, treatments), strict=True):
            yield straight + self.factor * (bent - straight)


@dataclass(frozen=True)
class _OfRawValues:
    """A regression on some standardised columns, as a model of the whole raw matrix."""

    model: Model
    scaler: Scaler
    columns: np.ndarray

    def predict(self, x: np.ndarray, treatments: np.ndarray) -> np.ndarray:
        blocks = row_blocks(x)
        return np.concatenate([self.model.predict(self.scaler(x[b])[:, self.columns], treatments[b]) for b in blocks])


@dataclass(frozen=True)
class Anchor:
    """One target's regression, and what the network's training needs to know of it."""

    model: Model
    columns: list[int]  # that its terms use, the most used first
    optimism: float  # its degrees of freedom beyond the linear fit's, for each row and each column that it predicts

    @classmethod
    def of(cls, fits: list[Regression], rows: int, *, arms: bool = False) -> Self:
        shrunk = [fit.regressor for fit in fits if isinstance(fit.regressor, ShrunkSplines)]
        used = np.array([j for each in shrunk for term in each.splines.terms for j, *_ in term], int)
        columns, counts = np.unique(used[used < len(shrunk[0].splines.low)], return_counts=True)
        freedom = np.mean([each.factor * _freedom(each.splines) for each in shrunk])
        model = OneAgainstRest(list(fits)) if arms else fits[0]
        return cls(model, columns[np.argsort(-counts, kind="stable")].tolist(), float(freedom / rows))

    def network_weight(self, network: np.ndarray, actual: np.ndarray, held: Sample) -> float:
        """The posterior mean of the weight with the least squared error, from rows that the network never saw.

        The regression did see them, so Mallows's correction is added to the network's side. The arrays are
        (row, column).
        """
        own = self.model.predict(held.x, held.t[:, None])
        gap, residual, weight = network - own, actual - own, held.weight[:, None] / held.weight.mean()
        scores, information = (weight * gap * residual).sum(1), np.sum(weight * gap**2) + 1e-100
        squares = np.sum(weight * residual**2)
        best = (scores.sum() + self.optimism * squares) / information
        variance = max(_variance_of_sum(scores, held.cluster) / information, squares / len(gap)) / information
        return float(np.clip(best + (PRIOR_WEIGHT - best) * variance / (variance + PRIOR_SPREAD**2), 0, 1))


def fit_anchors(sample: Sample, roles: Sequence[str]) -> dict[str, Anchor]:
    """By role. The covariates must be standardised, and the rows in random order."""
    regress, anchors = Regressing(ShrunkSplines.fit), {}
    anchors["outcome"] = Anchor.of(regress([sample]), int(np.sum(~np.isnan(sample.y))))
    if "treatment" in roles:
        arms, targets = isinstance(sample.coding, Arms), sample.coding.target(sample.t).T.astype(float)
        alone = replace(sample, coding=Unconditional(), binary=arms)
        posed = [replace(alone, y=y, shared={}) for y in targets[len(targets) == 2 :]]
        anchors["treatment"] = Anchor.of(regress(posed), len(sample.t), arms=arms)
    return anchors


def fit_raw_anchors(sample: Sample, roles: Sequence[str], scaler: Scaler) -> dict[str, Anchor]:
    """The same for covariates on any scale, in any order, and too many to copy."""
    rng, (rows, width) = np.random.default_rng(sample.seed), sample.x.shape
    some = sample.rows(rng.permutation(rows)[: max(2000, RAW_CELLS // max(width, 100))])
    x = scaler(some.x)
    columns = screen(x, targets_of(some), RAW_COLUMNS)
    return {
        role: Anchor(_OfRawValues(each.model, scaler, columns), columns[each.columns].tolist(), each.optimism)
        for role, each in fit_anchors(replace(some, x=x[:, columns]), roles).items()
    }
