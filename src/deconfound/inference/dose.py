"""The dose-response curve: the models' plug-in curve, corrected by a regression of their residuals.

Held-out residuals are regressed on splines of the dose, on the expected dose given the covariates,
and on products of the two. Averaging that fit over the population removes the plug-in's bias
whenever the expected dose captures the confounding. It is linear in the residuals, so it amounts to
weighting them, with weights that the penalties keep bounded; no density is ever inverted.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from scipy.special import softmax

from deconfound.inference.dose_basis import DoseBasis
from deconfound.inference.effects import Linearised
from deconfound.inference.intervals import (
    Estimate,
    by_cluster,
    degrees_of_freedom,
    quantile,
    simultaneous_level,
    square_root,
)
from deconfound.inference.support import Support
from deconfound.table.study import Rows

BLOCK = 100_000
SMOOTHED = 0.3  # how far the curve moves towards a fresh spline fit
FITTED_NOISE = 0.85  # how much of the noise that such a fit would follow the models are taken to have followed
SMOOTHING = 10.0 ** np.arange(-1.5, 8)
MODIFICATION = 10.0 ** np.arange(0, 7)


@dataclass(frozen=True)
class Curve:
    basis: DoseBasis
    coef: np.ndarray
    correction: np.ndarray  # the part of `coef` that the residuals gave
    root: np.ndarray  # of the covariance of `coef`
    df: float
    slope: Estimate
    support: Support
    binary: bool

    def table(self, doses: np.ndarray, level: float) -> pd.DataFrame:
        values = self.basis(doses)
        estimate, error = values @ self.coef, np.linalg.norm(values @ self.root, axis=1)
        joint = level
        if np.isfinite(self.root).all():
            everywhere = self.support.grid()
            joint = simultaneous_level(self.basis(everywhere[self.support(everywhere)]) @ self.root, level)
        margin, band = (quantile(each, self.df) * error for each in (level, joint))
        low, high = (0, 1) if self.binary else (-np.inf, np.inf)
        return pd.DataFrame(
            {
                "dose": doses,
                "estimate": estimate.clip(low, high),
                "std_error": error,
                "ci_low": (estimate - margin).clip(low, high),
                "ci_high": (estimate + margin).clip(low, high),
                "band_low": (estimate - band).clip(low, high),
                "band_high": (estimate + band).clip(low, high),
                "slope": np.where(doses == self.basis.atom, np.nan, self.basis.slopes(doses) @ self.coef),
                "supported": self.support(doses),
            }
        )


@dataclass(frozen=True)
class DoseScores:
    """Held-out predictions for a continuous treatment, and all that follows from them."""

    rows: Rows
    basis: DoseBasis
    fitted: np.ndarray  # the expected outcome at the dose received
    baseline: np.ndarray  # and at the median dose
    shape: np.ndarray  # each row's curve less its baseline, as coefficients, for the rows in `traced`
    traced: np.ndarray  # all rows, unless they are very many
    score: np.ndarray  # the dose as a normal score
    expected: np.ndarray  # and its expectation given the covariates
    response: np.ndarray
    binary: bool
    inflation: float  # of the residual variance, for having fitted many covariates
    extra: np.ndarray  # covariance of the coefficients that the scores cannot show

    @property
    def residual(self) -> np.ndarray:
        return np.nan_to_num(self.rows.y - self.fitted)

    @cached_property
    def _weight(self) -> np.ndarray:
        # The odd dose beyond the outer points has a residual that no model can vouch for.
        t, points = self.rows.t, self.basis.points
        weight = self.rows.weight * self.response * (t >= points.min()) * (t <= points.max())
        return weight * weight.sum() / (weight @ weight)

    @cached_property
    def _confounding(self) -> np.ndarray:
        """Orthonormal functions of the expected dose, each averaging 0 over the population."""
        weight = self.rows.weight / self.rows.weight.sum()
        index = self.expected - weight @ self.expected
        index = np.tanh(index / (3 * np.sqrt(weight @ index**2) + 1e-12))
        powers = np.stack([index, index**2, index**3], 1)
        powers -= weight @ powers
        for k, column in enumerate(powers.T):
            column -= powers[:, :k] @ ((weight * column) @ powers[:, :k])
            size = np.sqrt(weight @ column**2)
            column *= 1 / size if size > 1e-6 else 0
        return powers

    def _blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        for first in range(0, len(self.fitted), BLOCK):
            rows = slice(first, first + BLOCK)
            confounding, score = self._confounding[rows], self.score[rows, None]
            doses = self.rows.t[rows].clip(self.basis.points.min(), self.basis.points.max())
            products = [confounding[:, :2] * score, confounding[:, :1] * (score**2 - 1) / 2]
            yield rows, np.hstack([self.basis(doses), confounding, *products])

    @cached_property
    def _operators(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Maps from the regression's moments to its coefficients, averaged over the penalties.

        The first smooths as much as the residuals allow. The second smooths only as much as the
        whole dose effect allows. The regression's Gram matrix comes third.
        """
        targets = np.c_[self.residual, np.nan_to_num(self.rows.y - self.baseline)]
        gram = moments = np.zeros(())
        for rows, design in self._blocks():
            weighted = design.T * self._weight[rows]
            gram, moments = gram + weighted @ design, moments + weighted @ targets[rows]
        count, squares = self._weight.sum(), self._weight @ targets**2
        rank = len(self.basis.roughness) - 2 - (self.basis.atom is not None)
        inverses, evidence = [], []
        for smoothing, modification in product(SMOOTHING, MODIFICATION):
            penalty = block_diag(smoothing * self.basis.roughness, np.diag([1e-3, 1, 1] + [modification] * 3))
            matrix = gram + penalty + 1e-8 * np.eye(len(penalty))
            inverse = np.linalg.inv(matrix)
            error = np.maximum(squares - (moments * (inverse @ moments)).sum(0), 1e-12 * squares + 1e-300)
            price = np.linalg.slogdet(matrix)[1] - rank * np.log(smoothing) - 3 * np.log(modification)
            inverses.append(inverse)
            evidence.append(-0.5 * ((count - 5) * np.log(error) + price))
        for_residual, for_total = np.tensordot(softmax(evidence, axis=0).T, inverses, 1)
        return for_residual, for_total, gram

    @property
    def _noise_operator(self) -> np.ndarray:
        """How noise reaches the curve. The models have fitted some, which flat residuals would hide."""
        return FITTED_NOISE * self._operators[1] + (1 - FITTED_NOISE) * self._operators[0]

    @cached_property
    def _mean_slope(self) -> np.ndarray:
        """The functional that averages a curve's slope over the doses received, the extremes aside."""
        t = self.rows.t
        spread = np.flatnonzero(t != self.basis.atom)
        spread = spread[:: 1 + len(spread) // BLOCK]
        low, high = np.quantile(t[spread], [0.01, 0.99])
        weight = self.rows.weight[spread] * (t[spread] >= low) * (t[spread] <= high)
        return weight @ self.basis.slopes(t[spread]) / weight.sum()

    def plug_in(self) -> np.ndarray:
        weight = self.rows.weight
        return self._constant * np.average(self.baseline, weights=weight) + np.average(
            self.shape, 0, weight[self.traced]
        )

    @property
    def _constant(self) -> np.ndarray:
        return self.basis.fit.sum(1)

    def corrected(self, plug_in: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """The curve's coefficients, had other models given this plug-in curve and these fitted values."""
        return plug_in + self._fit(np.nan_to_num(self.rows.y - fitted))[: len(plug_in)]

    def _moments(self, residual: np.ndarray) -> np.ndarray:
        weighted = self._weight * residual
        return np.sum([weighted[rows] @ design for rows, design in self._blocks()], 0)

    def _fit(self, residual: np.ndarray) -> np.ndarray:
        return self._operators[0] @ self._moments(residual)

    def _influences(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Each row's influence on the curve's coefficients."""
        size, fit, operator = len(self._constant), self._fit(self.residual), self._noise_operator
        share, residual = self.rows.weight / self.rows.weight.sum(), self.residual
        traced_share = share[self.traced] / share[self.traced].sum()
        level, mean_shape = share * (self.baseline - share @ self.baseline), traced_share @ self.shape
        for rows, design in self._blocks():
            lever = design @ operator * self._weight[rows, None]
            left_out = (residual[rows] - design @ fit) / np.maximum(1 - (lever * design).sum(1), 0.3)
            influence = (
                lever[:, :size] * (left_out * np.sqrt(self.inflation))[:, None] + level[rows, None] * self._constant
            )
            some = slice(*self.traced.searchsorted([rows.start, rows.stop]))
            influence[self.traced[some] - rows.start] += traced_share[some, None] * (self.shape[some] - mean_shape)
            yield rows, influence

    def curve(self) -> Curve:
        size, cluster = len(self._constant), self.rows.cluster
        plug_in, (_, smoother, gram) = self.plug_in(), self._operators
        coef = self.corrected(plug_in, self.fitted)
        # The same data smoothed afresh, without the models' own wiggles. Where the two part, either may be right.
        gap = (smoother @ (gram[:, :size] @ plug_in + self._moments(self.residual)))[:size] - coef
        coef, covariance = coef + SMOOTHED * gap, self.extra + SMOOTHED * np.outer(gap, gap)
        if cluster is None:
            on_slope = []
            for _, influence in self._influences():
                covariance = covariance + influence.T @ influence
                on_slope.append(influence @ self._mean_slope)
            slope_df, df = degrees_of_freedom(np.concatenate(on_slope)), max(self._weight.sum() / 10, 5)
        else:
            sums = np.zeros((cluster.max() + 1, size))
            for rows, influence in self._influences():
                np.add.at(sums, cluster[rows], influence)
            # A cluster's leverage is its share of the weight, and of the dose's spread.
            spread = self._weight * (self.score - self.expected) ** 2
            leverage = by_cluster(self._weight / self._weight.sum() + spread / spread.sum(), cluster)
            sums /= np.maximum(1 - leverage, 0.3)[:, None]
            covariance = covariance + sums.T @ sums
            slope_df = degrees_of_freedom(sums @ self._mean_slope)
            df = max(min(len(sums) - 2, self._weight.sum() / 10), 3)
        functional = self._mean_slope
        slope = Estimate(float(functional @ coef), float(np.sqrt(functional @ covariance @ functional)), slope_df)
        return Curve(
            self.basis, coef, coef - plug_in, square_root(covariance), float(df), slope, self.support(), self.binary
        )

    def uncorrected(self) -> Curve:
        """The plug-in curve alone, for which no interval is valid."""
        coef = self.plug_in()
        slope = Estimate(float(self._mean_slope @ coef), np.nan, np.nan)
        return Curve(
            self.basis, coef, 0 * coef, np.full((len(coef), 1), np.nan), np.nan, slope, self.support(), self.binary
        )

    def support(self) -> Support:
        return Support.of(self.rows, self.score, self.expected, self.basis.atom)

    def only(self, wanted: np.ndarray) -> Self:
        by_row = {name: getattr(self, name)[wanted] for name in ("fitted", "baseline", "score", "expected", "response")}
        traced = wanted[self.traced]
        return replace(
            self,
            rows=self.rows.only(wanted),
            shape=self.shape[traced],
            traced=wanted.cumsum()[self.traced[traced]] - 1,
            **by_row,
        )

    def within(self, wanted: np.ndarray) -> dict[int, Estimate]:
        return {0: self.only(wanted).curve().slope} if wanted[self.traced].any() else {}

    def linearised(self, arm: int = 0) -> Linearised:
        count, functional = len(self.fitted), self._mean_slope
        direction = self._noise_operator[:, : len(functional)] @ functional
        scale = count / self.rows.weight
        alpha = np.concatenate([design @ direction for _, design in self._blocks()]) * self._weight * scale
        influence = np.concatenate([each @ functional for _, each in self._influences()]) * scale
        return Linearised(influence, alpha, alpha**2, self.residual**2)

    def surprise(self) -> np.ndarray:
        """The part of each dose, its tails drawn in, that the covariates do not foretell."""
        t = self.rows.t.clip(*np.quantile(self.rows.t, [0.01, 0.99]))
        share = self.rows.weight / self.rows.weight.sum()
        return t - share @ t - self._confounding @ ((share * t) @ self._confounding)

    def unit_slopes(self) -> np.ndarray:
        """The average slope of each traced row's own curve."""
        return self.shape @ self._mean_slope
