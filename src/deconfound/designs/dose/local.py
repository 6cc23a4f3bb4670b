"""What a small change of each row's own dose would do: the average slope, and the weights of a shift.

These ask only about doses like those that rows had, so they need less overlap than the curve. The residuals'
regression is on terms in which the Riesz representer of the slope, -d log f(t | x) / dt, can be written:

    y - m(T, X) = B(T)'b + sum over k of c_k g_k(X) (s(T) - e(X))^p_k + groups' effects + u.

Here m is the outcome model less its mean curve. That is fitted afresh, so that the variance counts all the noise in it.
B is a spline, s a smooth scale on which the dose is about normal, and e its expectation. Each g is 1, a polynomial of
the expected normal score, or a precision.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from deconfound.designs.dose.propensity import Propensity, unpredicted
from deconfound.designs.dose.regression import LEAST_UNLEVERED, SMOOTHING, Regression, blocks_of
from deconfound.designs.dose.traces import Traces, deviations
from deconfound.inference.groups import FixedEffects
from deconfound.inference.sampling import Sampling
from deconfound.inference.scores import Scores
from deconfound.learners.sample import Dose
from deconfound.nuisance.fitting import Nuisance

RIDGE = 2.0  # in rows: it only steadies terms that next to no row has
FREE = 1e-3  # the same for the expected score, which carries the confounding
POWERS = np.array([0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 2, 2, 2, 3])  # p, for the columns of `_factors`
SCALE_ROWS, WIDTHS = 2000, 12  # which settle the dose's scale: its weights hardly depend on the exact one
NEAREST = 0.01  # of the doses, and twice any heap at the origin, lie where the scale is still a line


class Weighted(NamedTuple):
    riesz: np.ndarray  # the weight of each row's residual in an estimate
    residual: np.ndarray  # u
    leverage: np.ndarray


class Scale(NamedTuple):
    """s(t) = asinh((t - origin) / width): a line near the origin, and a logarithm far from it."""

    origin: float
    width: float

    @classmethod
    def of(cls, t: np.ndarray) -> "Scale":
        """The one that is nearest to the doses' normal scores. Those themselves leap at every heap of equal doses, and
        weights that followed their slope would be huge there."""
        t = np.sort(t)[:: 1 + len(t) // SCALE_ROWS]
        score = Dose.of(t).target(t)[:, 0]
        candidates = []
        for origin in np.quantile(t, [0, 0.5, 1], method="nearest"):
            distance = np.abs(t - origin)
            least = np.quantile(distance, min(NEAREST + 2 * np.mean(distance == 0), 0.9), method="higher")
            least = least or distance.max()
            candidates += [cls(origin, width) for width in np.geomspace(least, 3 * distance.max(), WIDTHS)]
        return max(candidates, key=lambda scale: np.corrcoef(scale(t), score)[0, 1])

    def __call__(self, t: np.ndarray) -> np.ndarray:
        return np.arcsinh((t - self.origin) / self.width)

    def slope(self, t: np.ndarray) -> np.ndarray:
        return 1 / np.hypot(t - self.origin, self.width)


class Terms:
    """The columns of the regression: the spline, and then each g(X) (s(T) - e(X))^p."""

    def __init__(self, propensity: Propensity) -> None:
        basis, share = propensity.basis, propensity.share
        t = basis.clip(propensity.rows.t)
        self.propensity = propensity
        self._scale = Scale.of(t[t != basis.atom])
        surplus = unpredicted(self._scale(t), propensity.expected, propensity.rows, share)
        self._expected = self._scale(t) - surplus
        self._unit = np.sqrt(share @ surplus**2) + 1e-300

    def _factors(self, some: slice) -> np.ndarray:
        """g"""
        propensity = self.propensity
        first, second, third = propensity.polynomials[some].T
        one = np.ones(len(first))
        precision = np.broadcast_to(propensity.precision, len(propensity.share))[some]
        by_power = [
            [propensity.expected[some], first, second, third, precision],
            [one, first, second, precision, propensity.group_precision[some]],
            [one, first, precision],
            [one],
        ]
        return np.stack([column for columns in by_power for column in columns], 1)

    def _powers(self, doses: np.ndarray, some: slice) -> np.ndarray:
        surplus = (self._scale(self.propensity.basis.clip(doses)) - self._expected[some]) / self._unit
        return np.vander(surplus, POWERS.max() + 1, increasing=True)

    def at(self, doses: np.ndarray, some: slice) -> np.ndarray:
        """Of some rows, had they these doses."""
        return np.c_[self.propensity.basis(doses), self._factors(some) * self._powers(doses, some)[:, POWERS]]

    def slopes(self, some: slice) -> np.ndarray:
        """Their derivatives at the rows' own doses."""
        basis = self.propensity.basis
        t = basis.clip(self.propensity.rows.t[some])
        powers = POWERS * self._powers(t, some)[:, (POWERS - 1).clip(0)]
        return np.c_[basis.slopes(t), self._factors(some) * powers * (self._scale.slope(t) / self._unit)[:, None]]

    def regression(self, response: np.ndarray | float) -> Regression:
        rows, basis = self.propensity.rows, self.propensity.basis
        weight = self.propensity.share * response * (rows.t == basis.clip(rows.t))
        return Regression(lambda some: self.at(rows.t[some], some), basis, rows, weight)


def _ridge(regression: Regression) -> np.ndarray:
    mean_squares = np.diag(regression.gram)[regression.basis.size :] / regression.weight.sum()
    return np.r_[FREE, np.full(len(POWERS) - 1, RIDGE)] * mean_squares + 1e-6


def riesz_mean_square(propensity: Propensity) -> float:
    """E[a²] = n f' A⁻¹ f for the slope's weights a, with f the terms' mean derivative, if the spline were a line."""
    terms = Terms(propensity)
    regression = terms.regression(1.0)
    penalty = block_diag(SMOOTHING[-1] * propensity.basis.roughness, np.diag(_ridge(regression)))
    functional = propensity.share @ terms.slopes(slice(None))
    return float(regression.weight.sum() * functional @ np.linalg.lstsq(regression.gram + penalty, functional)[0])


class LocalRegression:
    """Over the population of `propensity`, for `traces` that are `about_the_mean`."""

    def __init__(self, propensity: Propensity, response: np.ndarray, traces: Traces) -> None:
        self.propensity = propensity
        self.terms = Terms(propensity)
        self.regression = self.terms.regression(response)
        self._residual = self.regression.within(propensity.rows.y - traces.smoothly_fitted(propensity.rows.t))
        targets = self._residual[:, None]
        moments = self.regression.moments(targets)
        [posterior] = self.regression.posteriors(targets, moments, [_ridge(self.regression)])
        self._operator = posterior.operator
        self.coef = self._operator @ moments[:, 0]

    def weighted(self, functional: np.ndarray) -> Weighted:
        """For the estimate `functional @ coef`, whose weights are w z' A⁻¹ functional."""
        parts = []
        for some, terms in self.regression.blocks():
            weight = self.regression.weight[some]
            lever = terms @ self._operator * weight[:, None]
            residual = (self._residual[some] - terms @ self.coef) * (weight > 0)
            parts.append((lever @ functional, residual, np.einsum("rj,rj->r", lever, terms)))
        return Weighted(*map(np.concatenate, zip(*parts, strict=True)))

    def unshrunk(self, weighted: Weighted) -> np.ndarray:
        """The residuals at the size that they would have had without this regression: u / sqrt(1 - h)."""
        residual = self.regression.groups.unshrunk(weighted.residual, Sampling.of(self.propensity.rows))
        return residual / np.sqrt((1 - weighted.leverage).clip(LEAST_UNLEVERED))


def _as_arms(slopes: np.ndarray, fitted: np.ndarray, dose_residual: np.ndarray) -> np.ndarray:
    """(move, row, arm): moves of the two arms that change the slope and the fitted value by these amounts."""
    control = fitted - slopes * dose_residual
    return np.stack([control, control + slopes], 2, dtype=np.float32)


def slope_scores(traces: Traces, propensity: Propensity, nuisance: Nuisance) -> Scores:
    """For the mean of dm(T, X)/dT over the population, whose score is dm/dT + a(T, X) (y - m(T, X)).

    Here m is the outcome model with the regression's fit added. Of very many rows, the traced ones stand for all.
    """
    rows = propensity.rows
    count = len(rows.t)
    traces = traces.about_the_mean(rows.t)
    local = LocalRegression(propensity, nuisance.response, traces)
    members = propensity.share > 0
    population = traces.population(propensity.share) / rows.weight * (rows.weight @ members)

    slopes = np.zeros((len(traces.shapes), count))
    slopes[:, traces.traced] = traces.along(traces.basis.slopes(rows.t[traces.traced]))
    predicted = slopes[0].copy()
    functional = np.zeros(len(local.coef))
    for some in blocks_of(count):
        terms = local.terms.slopes(some)
        predicted[some] += terms @ local.coef
        functional += propensity.share[some] @ terms
    weighted = local.weighted(functional)
    riesz = weighted.riesz / rows.weight * (rows.weight @ members)

    # Winsorising makes the dose's residual rise a little more slowly than the dose.
    dose_residual = propensity.dose_residual / (weighted.riesz @ propensity.dose_residual)
    # The fit has taken all that the weights find. What its penalty leaves of that must not be taken a second time.
    residual = (weighted.residual - (weighted.riesz @ weighted.residual) * dose_residual) * rows.observed
    unshrunk = local.unshrunk(weighted)
    allowed_for = FixedEffects.of(rows).unshrunk(weighted.residual, Sampling.of(rows))
    shrinkage = np.sum((weighted.riesz * unshrunk) ** 2) / (np.sum((weighted.riesz * allowed_for) ** 2) + 1e-300)
    of_slopes = deviations(nuisance.outcome, slopes)
    of_fitted = deviations(nuisance.outcome, traces.fitted)
    return Scores(
        rows=rows,
        control=0,
        binary=False,
        population=population,
        predicted=np.c_[np.zeros(count), predicted],
        riesz=np.c_[nuisance.response, nuisance.response + riesz],
        residual=residual,
        received=np.c_[1 - dose_residual, dose_residual],
        folds=nuisance.folds,
        inflation=nuisance.inflation * float(shrinkage),
        deviations={name: _as_arms(of_slopes[name], of_fitted[name], dose_residual) for name in of_slopes},
    )
