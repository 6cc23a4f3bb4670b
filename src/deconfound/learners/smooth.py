"""The smooth learner, for what splines and trees miss: surfaces, many weak products, and functions of differences.

f(x, t) = splines' terms + a ridge fit on x + a ridge fit on products of columns + a Gaussian process at x A
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.special import expit

from deconfound.learners import patterns
from deconfound.learners.landmarks import landmark_kernel, landmarks_among, matern
from deconfound.learners.sample import Task
from deconfound.learners.splines import Splines
from deconfound.records import saved_as

if TYPE_CHECKING:
    from deconfound.learners.kernel import Pilot
    from deconfound.learners.ridge import Ridge

SEARCH_ROWS = 6000  # which find a metric. The coefficients use up to `FIT_ROWS`
FIT_ROWS = 30_000  # whose kernel takes 100 MB
ROWS_PER_PRODUCT = 20  # so that products add at most a twentieth to the noise
LANDMARKS_PER_FREEDOM = 4
MOST_LANDMARKS = 800  # a budget: the time goes as their square
SATURATED = 0.7  # of the pilot's landmarks: with more degrees of freedom than that, it was short of them
SEARCHED_FREEDOM = 5  # that a term counts for, since it was picked from many
LEAST_FREEDOM = 0.2  # for each product; with less, they are mostly noise and are left out
LEAST_EVIDENCE = 10  # for the process to be kept: about what picking the best metric finds in noise
# An outcome's penalties are divided by this. What shrinkage leaves of a confounder is bias, while noise is not. On
# tuning draws it cut the bias by about a seventh, and the squared error hardly moved.
UNDERSMOOTHING = 5.0
BLOCK_ROWS = 500  # whose kernel stays in the processor's cache


@saved_as("smooth")
@dataclass(frozen=True)
class Smooth:
    splines: Splines  # the terms, and the coefficients of the covariates themselves
    columns: np.ndarray  # that the rest sees
    whitening: np.ndarray  # (column, u)
    hessian: np.ndarray  # H: the products come to u'Hu
    axes: np.ndarray  # A
    landmarks: np.ndarray
    coef: np.ndarray  # of the kernel at each landmark

    @classmethod
    def fit(cls, task: Task) -> Self | Splines:
        found = task.once(Splines.fit)
        task = task.first(FIT_ROWS)
        residual = _residual(task, next(found.predict(task.x, [task.t])))
        columns = patterns.smooth_columns(task.x, task.y, residual)
        if not len(columns) or len(task.y) < 2 * ROWS_PER_PRODUCT:
            return found
        x = task.x[:, columns]
        count = int(np.sqrt(2 * len(x) / ROWS_PER_PRODUCT))  # of the leading columns, whose products are fitted
        whitening = np.zeros((len(columns), min(count, len(columns))), np.float32)
        whitening[:count] = patterns.whitening(x[:, :count])
        products = patterns.products(patterns.white(x, whitening))
        scans = patterns.scan(x[:SEARCH_ROWS], residual[:SEARCH_ROWS])

        # Terms and products help where they are right. Where they only imitate a smooth surface, they leave it
        # rougher than it was. So a metric is sought for what both leave, for what products leave, and for the whole.
        suggested = {kind: each.axes for kind, each in scans.items() if kind != "neighbours"}
        plain = {"plain": np.eye(len(columns))}
        few_terms = found.draft(with_covariates=False)
        trials = [
            _Trial.of(task, found.draft(with_covariates=True), x, products, suggested),
            _Trial.of(task, few_terms, x, products, plain),
            _Trial.of(task, few_terms, x, None, plain),
        ]
        best = min(trials, key=lambda trial: trial.criterion)
        if not best.has_products:
            whitening = whitening[:, :0]
            products = products[:, :0]
        z = x @ best.pilot.axes
        landmarks = _landmarks(z[:SEARCH_ROWS], best.pilot)
        basis, centre, features = _process_features(z, landmarks)

        undersmoothing = UNDERSMOOTHING if task.t.shape[1] else 1.0
        coef = _ridge(task, best.splines, [task.x, products, features], undersmoothing).coef
        rest, of_features = np.split(coef, [len(coef) - len(landmarks)])
        own, of_products = np.split(rest, [len(rest) - products.shape[1]])
        hessian = np.zeros((whitening.shape[1],) * 2, np.float32)
        hessian[np.triu_indices(len(hessian))] = of_products
        of_landmarks = basis @ of_features
        own[0] -= centre @ of_landmarks
        splines = replace(best.splines, coef=own)
        return cls(splines, columns, whitening, hessian, best.pilot.axes, landmarks, of_landmarks)

    def predict(self, x: np.ndarray, treatments: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        own = x[:, self.columns]
        u = patterns.white(own, self.whitening)
        surface = np.vecdot(u @ self.hessian, u).astype(float)
        z = own @ self.axes
        for rows in (slice(first, first + BLOCK_ROWS) for first in range(0, len(z), BLOCK_ROWS)):
            surface[rows] += matern(z[rows], self.landmarks)[0] @ self.coef
        return (each + surface for each in self.splines.predict(x, treatments))


def _residual(task: Task, index: np.ndarray) -> np.ndarray:
    return task.y - (expit(index) if task.binary else index)


def _ridge(task: Task, splines: Splines, groups: list[np.ndarray], undersmoothing: float = 1.0) -> "Ridge":
    from deconfound.learners import ridge  # scoring a saved model needs no SciPy solver

    # Effect modifiers are penalised, since some will only have stood in for what the splines missed.
    free, modifiers = np.split(splines.values(task.x, task.t), [len(splines.terms) - splines.modifiers], axis=1)
    return ridge.regress(free, [modifiers, *groups], task.y, task.weight, task.binary, undersmoothing=undersmoothing)


@dataclass(frozen=True)
class _Trial:
    """A metric for what some terms and the products leave."""

    splines: Splines
    has_products: bool
    pilot: "Pilot"
    criterion: float  # Akaike's

    @classmethod
    def of(cls, task: Task, splines: Splines, x: np.ndarray, products: np.ndarray | None, starts: dict) -> Self:
        from deconfound.learners.kernel import best_metric

        task = replace(task.first(SEARCH_ROWS), binary=False)  # least squares finds the same directions, and sooner
        groups = [] if products is None else [task.x, products[:SEARCH_ROWS]]
        base = _ridge(task, splines, groups)
        pilot = best_metric(x[:SEARCH_ROWS], task.y - base.index, task.weight, splines.values(task.x, task.t), starts)
        freedom = (
            pilot.freedom
            + np.count_nonzero(pilot.axes) / 2
            + base.freedom.sum()
            + (SEARCHED_FREEDOM - 1) * len(splines.terms)
        )
        has_products = products is not None and base.freedom[-1] > LEAST_FREEDOM * products.shape[1]
        return cls(
            splines, has_products, pilot, len(task.y) * np.log(pilot.residual @ pilot.residual + 1e-12) + 2 * freedom
        )


def _landmarks(z: np.ndarray, pilot: "Pilot") -> np.ndarray:
    """As many as the pilot's degrees of freedom call for."""
    from deconfound.learners.kernel import PILOT_LANDMARKS

    if pilot.evidence < LEAST_EVIDENCE:
        return z[:0]
    saturated = pilot.freedom > SATURATED * PILOT_LANDMARKS
    count = MOST_LANDMARKS if saturated else max(int(LANDMARKS_PER_FREEDOM * pilot.freedom), PILOT_LANDMARKS // 2)
    return landmarks_among(z, min(count, len(z) // 3))


def _process_features(z: np.ndarray, landmarks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """B, c, and the columns (K - c) B on which ridge regression is the Gaussian process: B B' inverts the landmarks'
    kernel (Williams and Seeger, "Using the Nyström Method to Speed Up Kernel Machines")."""
    basis = np.linalg.inv(np.linalg.cholesky(landmark_kernel(landmarks))).T.astype(np.float32)
    kernel = matern(z, landmarks)[0]
    centre = kernel.mean(0)
    kernel -= centre
    features = kernel @ basis
    scale = np.float32(np.sqrt(len(landmarks) / (features[:1000].var(0).sum() + 1e-12)))  # the mean variance becomes 1
    features *= scale
    return basis * scale, centre, features
