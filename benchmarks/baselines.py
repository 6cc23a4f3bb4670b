"""The CausalEGM paper's baselines for a dose. Each returns its estimate of the curve, as a function."""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.stats import norm
from sklearn.linear_model import LassoCV
from sklearn.model_selection import KFold


def ols(x, t, y):
    """A straight line in the dose and the covariates."""
    coef = np.linalg.lstsq(np.c_[np.ones(len(t)), t, x - x.mean(0)], y)[0]
    return lambda d: coef[0] + coef[1] * d


def reg(x, t, y):
    """A quadratic in the dose, each of whose coefficients is linear in the covariates."""
    centred = np.c_[np.ones(len(t)), x - x.mean(0)]
    coef = np.linalg.lstsq(np.hstack([centred * t[:, None] ** power for power in range(3)]), y)[0]
    return np.polynomial.Polynomial(coef[:: centred.shape[1]])


def kernel_dml(x, t, y):
    """Colangelo and Lee's cross-fitted kernel estimator, with lasso for the outcome and the density."""
    grid = np.linspace(*np.quantile(t, [0.002, 0.98 if t.max() > 20 * t.std() else 0.998]), 30)
    width = min(t.std(), np.subtract(*np.quantile(t, [0.75, 0.25])) / 1.349) * 3 * len(t) ** -0.2
    squares = np.c_[x, x**2]

    def features(rows, dose):
        dose = np.broadcast_to(dose, len(rows)).clip(grid[0], grid[-1])[:, None]
        return np.c_[squares[rows], dose * x[rows], dose, dose**2, dose**3]

    def lasso(inputs, target):
        return LassoCV(cv=2, alphas=8, eps=1e-2, tol=1e-3, precompute=True).fit(inputs, target)

    scores = np.empty((len(t), len(grid)))
    for train, test in KFold(2, shuffle=True, random_state=0).split(t):
        inside = train[(t[train] >= grid[0]) & (t[train] <= grid[-1])]
        outcome = lasso(features(inside, t[inside]), y[inside])
        for k, dose in enumerate(grid):
            kernel = norm.pdf(t, dose, width)
            density = lasso(squares[train], kernel[train]).predict(squares[test]).clip(0.2 * kernel.mean())
            fitted = outcome.predict(features(test, dose))
            scores[test, k] = fitted + kernel[test] / density * (y[test] - fitted)
    spline = CubicSpline(grid, scores.mean(0))
    return lambda d: spline(d.clip(grid[0], grid[-1]))


BASELINES = {"ols": ols, "reg": reg, "kernel-dml": kernel_dml}
