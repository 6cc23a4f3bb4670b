"""Penalised least squares of held-out residuals, with groups as fixed effects.

Every estimate about a dose is the outcome model's own, plus the same functional of this regression's fit. That is
linear in the residuals, so it amounts to weighting them by a fitted Riesz representer (Chernozhukov, Newey and Singh,
"Automatic Debiased Machine Learning of Causal and Structural Effects"). No density is ever inverted.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax

from deconfound.inference.dose_basis import DoseBasis
from deconfound.inference.estimates import Estimates
from deconfound.inference.groups import FixedEffects
from deconfound.inference.sampling import Sampling, square_root
from deconfound.study.rows import Rows

BLOCK = 100_000  # rows whose terms are held at once
# Penalties are in rows: a term of variance 1 with the penalty k is shrunk as k more rows with no effect would.
SMOOTHING = 10.0 ** np.arange(-1.5, 8)  # for the spline's roughness: from next to none, to a straight line
# A bend that earned more knots is sharper than the rest of the curve, which sets the penalty. This part of it is used.
UNDERSMOOTHED = 0.2
UNPENALISED = 5  # about the coefficients that no penalty holds, each of which costs the marginal likelihood a row
LEAST_UNLEVERED = 0.3  # a floor on one minus leverage, or a lone row's left-out residual would have no bound


def blocks_of(count: int) -> Iterator[slice]:
    return (slice(first, min(first + BLOCK, count)) for first in range(0, count, BLOCK))


class Posterior(NamedTuple):
    """For one target, averaged over the penalties by their marginal likelihood."""

    operator: np.ndarray  # maps the moments Z'Wy to the coefficients
    smoothing_bias: np.ndarray  # the covariance of the spline's bias, if its penalty is the truth's prior


class Regression:
    """`terms` gives some rows of Z: first the spline of the dose, then the rest. A row's `weight` may be 0."""

    def __init__(self, terms: Callable[[slice], np.ndarray], basis: DoseBasis, rows: Rows, weight: np.ndarray) -> None:
        self.basis = basis
        self.rows = rows
        self.weight = weight * weight.sum() / (weight @ weight)  # sums to the effective number of rows
        self.groups = FixedEffects.of(rows, self.weight)
        self._terms = lru_cache(1)(lambda first, last: terms(slice(first, last)))
        self._effects = self.groups.effects(self._raw_blocks())
        # The part of the terms' means that the groups' effects take. It is put back, for the spline to fit a constant.
        self._means = sum(
            self.weight[some] @ self.groups.spread(self._effects, some) for some in blocks_of(len(weight))
        )
        self._means /= self.weight.sum()
        self.gram = np.sum([terms.T * self.weight[some] @ terms for some, terms in self.blocks()], 0)

    def _raw_blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        return ((some, self._terms(some.start, some.stop)) for some in blocks_of(len(self.weight)))

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """The terms less the groups' effects, but with their means kept."""
        for some, terms in self._raw_blocks():
            yield some, terms - self.groups.spread(self._effects, some) + self._means if self.groups.used else terms

    def within(self, values: np.ndarray) -> np.ndarray:
        """The same of a target, or of a column for each. It is 0 where the outcome is missing."""
        values = np.nan_to_num(values)
        effects = self.groups.fitted(values)
        return ((values - effects + np.average(effects, 0, self.weight)).T * self.rows.observed).T

    def group_effects(self, target: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """Each row's, about their mean."""
        effects = self.groups.fitted(np.nan_to_num(target)) - self.groups.spread(self._effects @ coef)
        return effects - np.average(effects, weights=self.weight)

    def fitted(self, coef: np.ndarray) -> np.ndarray:
        return np.concatenate([terms @ coef for _, terms in self.blocks()])

    def moments(self, targets: np.ndarray) -> np.ndarray:
        """Z'Wy for each column y, which is `within` the groups."""
        return np.sum([terms.T * self.weight[some] @ targets[some] for some, terms in self.blocks()], 0)

    def posteriors(self, targets: np.ndarray, moments: np.ndarray, ridges: Sequence[np.ndarray]) -> list[Posterior]:
        """For each target, over every `SMOOTHING` and each of the `ridges` for the terms that follow the spline.

        With the penalty P and A = Z'WZ + P, the log marginal likelihood is, up to a constant,

            -(n log(y'Wy - y'WZ A⁻¹ Z'Wy) + log|A| - log|P|) / 2.

        Dependent rows count for less, or the penalties would let the curve follow their clusters' noise.
        """
        worth = 1 / self._design_effect(targets[:, 0], moments[:, 0])
        count = worth * self.weight @ (1 - self.groups.leverage())
        squares = worth * self.weight @ targets**2
        spline = slice(self.basis.size)
        inverses, biases, evidence = [], [], []
        for smoothing in SMOOTHING:
            for ridge in ridges:
                roughness = smoothing * self.basis.roughness
                precision = worth * self.gram + block_diag(roughness, np.diag(ridge)) + 1e-8 * np.eye(len(self.gram))
                inverse = np.linalg.inv(precision)
                explained = worth**2 * (moments * (inverse @ moments)).sum(0)
                error = np.maximum(squares - explained, 1e-12 * squares + 1e-300)
                log_prior = self.basis.bends * np.log(smoothing) + np.log(ridge).sum()
                fit = max(count - UNPENALISED, UNPENALISED) * np.log(error)
                evidence.append(-(fit + np.linalg.slogdet(precision)[1] - log_prior) / 2)
                if self.basis.refined:
                    inverse = np.linalg.inv(precision - (1 - UNDERSMOOTHED) * np.pad(roughness, (0, len(ridge))))
                    roughness = UNDERSMOOTHED * roughness
                inverses.append(worth * inverse)
                bias = inverse[spline, spline] @ roughness @ inverse[spline, spline]
                biases.append(np.multiply.outer(error / count, bias))
        return [
            Posterior(np.tensordot(belief, inverses, 1), np.tensordot(belief, np.array(biases)[:, k], 1))
            for k, belief in enumerate(softmax(evidence, axis=0).T)
        ]

    def _design_effect(self, target: np.ndarray, moments: np.ndarray) -> float:
        """The mean factor by which clustering multiplies the variances of the unpenalised, whitened coefficients (Rao
        and Scott, "The Analysis of Categorical Data from Complex Sample Surveys")."""
        if self.rows.cluster is None:
            return 1.0
        root = square_root(np.linalg.pinv(self.gram, 1e-9, hermitian=True))
        coef = root @ root @ moments

        def variance(sampling: Sampling) -> float:
            influence = (
                (some, terms @ root * (self.weight[some] * (target[some] - terms @ coef))[:, None])
                for some, terms in self.blocks()
            )
            return float(np.trace(Estimates.of_blocks(coef, influence, sampling).covariance))

        clustered = max(variance(Sampling(cluster)) for cluster in Sampling.of(self.rows).clusterings)
        return max(clustered / (variance(Sampling()) + 1e-300), 1.0)
