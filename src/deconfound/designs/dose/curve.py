"""The dose-response curve: the models' plug-in curve, corrected by a regression of their held-out residuals.

    y - m(T, X) = B(T)'b + sum over k of c_k g_k(X) h_k(T) + groups' effects + u.

B is a spline. Each h is 1, a power of the dose's normal score s, or the indicator of a positive dose. Each g is a
polynomial of the expected score, or another index of the dose's distribution, and averages 0 over the population. So
the curve is mean m(t, X) + B(t)'b. That removes the plug-in's bias whenever those indices capture the confounding.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from deconfound.designs.dose.propensity import Propensity, softened
from deconfound.designs.dose.regression import LEAST_UNLEVERED, Regression
from deconfound.designs.dose.traces import Traces, deviations
from deconfound.inference.dose_basis import DoseBasis
from deconfound.inference.estimates import Covariance, Estimates
from deconfound.inference.sampling import Sampling, square_root, totals_by
from deconfound.nuisance.fitting import Nuisance
from deconfound.nuisance.shared_bias import SHARED_BIAS, SharedBias, shared_bias

# Penalties, in rows. Those on how the covariates modify the curve run from next to none, to no modification.
FREE, STEADIED, MODIFICATION = 1e-3, 1.0, 10.0 ** np.arange(0, 7)
# How far the curve moves towards a fresh spline fit. That fit is the better one where the truth is simple, and the
# models' where it interacts with covariates; in five simulated designs, going halfway cost up to 7% in error.
SMOOTHED = 0.3


@dataclass(frozen=True)
class CurveFit:
    coefficients: Estimates
    slope: Estimates  # the curve's, averaged over the doses received
    shared_bias: SharedBias  # per unit of the dose's normal score
    second_order: np.ndarray  # what its correction took from the coefficients
    residual: np.ndarray  # the held-out one, within groups
    group_effects: np.ndarray  # each row's


class Terms(NamedTuple):
    """The products g(X) h(T)."""

    factors: np.ndarray  # (row, term): g
    shapes: np.ndarray  # (term, coefficient): h, in the spline's basis
    ridge: np.ndarray  # each one's penalty; NaN for those that share one of `MODIFICATION`

    @classmethod
    def of(cls, propensity: Propensity, among_positive: Propensity) -> "Terms":
        basis, share = propensity.basis, propensity.share
        one, score = basis.constant, propensity.score_coef
        square = basis.fit @ ((basis(basis.points) @ score) ** 2 - 1) / 2
        first, second, third = propensity.polynomials.T
        precision = among_positive.precision
        terms = [
            (first, one, FREE),  # which carries most of the confounding
            (second, one, STEADIED),
            (third, one, STEADIED),
            (first, score, np.nan),
            (second, score, np.nan),
            (first, square, np.nan),
            (precision, one, STEADIED),
            (precision**2, one, STEADIED),
            (precision * propensity.expected, one, STEADIED),
            (precision, score, np.nan),
            (precision**2, score, np.nan),
        ]
        if propensity.rows.groups is not None:
            by_group = propensity.group_precision
            terms += [(by_group, score, STEADIED), (by_group * propensity.expected, one, STEADIED)]
        if basis.atom is not None:
            positive = basis.fit @ (basis.points != basis.atom)
            amount = softened(among_positive.expected, share)
            terms += [(first, positive, np.nan), (amount, one, STEADIED), (amount, positive, STEADIED)]
        factors, shapes, ridge = map(np.array, zip(*terms, strict=True))
        return cls(factors.T - factors @ share, shapes, ridge)

    def block(self, basis: DoseBasis, t: np.ndarray, some: slice) -> np.ndarray:
        """With the spline first."""
        spline = basis(basis.clip(t[some]))
        return np.c_[spline, self.factors[some] * (spline @ self.shapes.T)]

    def ridges(self) -> list[np.ndarray]:
        return [np.where(np.isnan(self.ridge), each, self.ridge) for each in MODIFICATION]


def _fold_gaps(traces: Traces, t: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """How far each row's folds' curves lie from the average curve, at the row's dose.

    A residual is measured from the former. Added to the latter, which has seen the row, it would count the noise of an
    influential row twice.
    """
    basis = traces.basis
    centred = traces.shapes[0] - traces.shapes[0].mean(0, dtype=float)
    gaps = np.zeros(len(t))
    for fold in folds:
        curves = totals_by(centred, fold[traces.traced]) / np.bincount(fold[traces.traced]).clip(1)[:, None]
        for k, coef in enumerate(curves):
            gaps[fold == k] += basis.evaluate(coef, basis.clip(t[fold == k]))
    return gaps / len(folds)


def _plug_in_influence(traces: Traces, levels: np.ndarray, share: np.ndarray, some: slice) -> np.ndarray:
    """share (m(., X) - mean m(., X)), as coefficients. `levels` are the rows' baselines, less their mean."""
    traced_share = share[traces.traced] / share[traces.traced].sum()
    own = slice(*traces.traced.searchsorted([some.start, some.stop]))
    shapes = traces.shapes[0, own] - traced_share.astype(np.float32) @ traces.shapes[0]
    shapes *= traced_share[own, None].astype(np.float32)
    influence = np.zeros((some.stop - some.start, traces.basis.size), np.float32)
    influence[traces.traced[own] - some.start] = shapes
    return influence + np.outer(share[some] * levels[some], traces.basis.constant)


def _influence(
    regression: Regression,
    operator: np.ndarray,
    *,
    traces: Traces,
    propensity: Propensity,
    products: Terms,
    residual: np.ndarray,
    coef: np.ndarray,
    group_effects: np.ndarray,
    inflation: float,
) -> Iterator[tuple[slice, np.ndarray]]:
    """Each row's on the curve's coefficients: through its own fitted curve, and by A⁻¹ z w u / (1 - h)."""
    share, weight = propensity.share, regression.weight
    sampling = Sampling.of(regression.rows)
    levels = traces.baseline + group_effects
    levels -= share @ levels
    noise_scale = regression.groups.unshrunk(np.full(len(share), np.sqrt(inflation)), sampling)
    # A cluster's leverage is its share of the weight, and of the dose's spread.
    spread = weight * regression.within(propensity.score - propensity.expected) ** 2
    left_out = sampling.left_out(np.ones(len(share)), weight / weight.sum() + spread / spread.sum())
    for some, terms in regression.blocks():
        lever = terms @ operator * weight[some, None]
        unlevered = np.maximum(1 - (lever * terms).sum(1), LEAST_UNLEVERED)
        noise = (residual[some] - terms @ coef) * noise_scale[some] / unlevered
        influence = lever[:, : traces.basis.size] * noise[:, None]
        influence += _plug_in_influence(traces, levels, share, some)
        influence += share[some, None] * (products.factors[some] * coef[traces.basis.size :]) @ products.shapes
        yield some, influence * left_out[some, None]


def corrected_curve(traces: Traces, propensity: Propensity, among_positive: Propensity, nuisance: Nuisance) -> CurveFit:
    rows, basis = propensity.rows, traces.basis
    spline = slice(basis.size)
    # The odd dose beyond the outer points has a residual that no model can vouch for.
    weight = rows.weight * nuisance.response * (rows.t == basis.clip(rows.t))
    products = Terms.of(propensity, among_positive)
    regression = Regression(partial(products.block, basis, rows.t), basis, rows, weight)

    # The residuals are smoothed as much as they allow. Noise that the models followed is hidden from them, so the
    # variance is that of a fresh fit to the whole effect of the dose, which is smoothed only as much as that allows.
    whole_effect = rows.y - traces.baseline
    about_the_mean_curve = rows.y - traces.fitted[0] + _fold_gaps(traces, rows.t, nuisance.folds)
    targets = regression.within(np.c_[rows.y - traces.fitted[0], whole_effect, about_the_mean_curve])
    moments = regression.moments(targets)
    of_residual, fresh = regression.posteriors(targets[:, :2], moments[:, :2], products.ridges())

    by_variant = regression.moments(regression.within((rows.y - traces.fitted).T))
    curves = traces.curves + (of_residual.operator @ by_variant)[spline].T
    refitted = fresh.operator @ (regression.gram[:, spline] @ traces.curves[0] + moments[:, 2])
    gap = refitted[spline] - curves[0]

    coef = of_residual.operator @ moments[:, 0]
    group_effects = regression.group_effects(rows.y - traces.fitted[0], coef)
    influence = _influence(
        regression,
        fresh.operator,
        traces=traces,
        propensity=propensity,
        products=products,
        residual=targets[:, 0],
        coef=coef,
        group_effects=group_effects,
        inflation=nuisance.inflation,
    )
    # Where the data asked for more knots, the models' curve is too smooth, and so is the fit of their residuals.
    smoothed = 1.0 if basis.refined else SMOOTHED
    curve = Estimates.of_blocks(curves[0] + smoothed * gap, influence, Sampling.of(rows))
    # What is kept of the gap is noise that is independent of the fresh fit's (Hausman, "Specification Tests in
    # Econometrics").
    curve = curve.allowing(deviations(nuisance.outcome, curves) | {"models' curve": (1 - smoothed) * gap})
    surplus = (propensity.score - propensity.expected)[:, None]
    left = np.where(rows.observed, targets[:, 0] - regression.fitted(coef), np.nan)
    bias = shared_bias(nuisance, left, propensity.score[:, None], surplus)
    centred_score = propensity.score_coef - (propensity.share @ propensity.score) * basis.constant
    second_order = bias.correction * centred_score
    curve = replace(curve, values=curve.values - second_order).allowing({SHARED_BIAS: bias.allowance * centred_score})
    slope = curve.contrast(basis.mean_slope(rows.t, rows.weight))  # which smoothing hardly biases
    curve = curve.allowing({"smoothing": square_root(fresh.smoothing_bias)})
    return CurveFit(curve, slope, bias, second_order, targets[:, 0], group_effects)


def without_error(values: np.ndarray) -> Estimates:
    """A plug-in estimate, for which no interval is valid."""
    unknown = np.full(len(values), np.nan)
    return Estimates(values, Covariance(np.outer(unknown, unknown), unknown))
