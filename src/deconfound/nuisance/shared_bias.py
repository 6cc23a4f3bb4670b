"""The bias that all learners share, which their agreement and the covariates' balance cannot show.

A doubly robust estimate errs by the mean product of its two models' errors. Those errors are smooth, and the noise is
not, so part of that product shows in

    b = sum of r_i g_i / sum of r_i²,

where r is the treatment's held-out residual, and g_i is what the outcome's residuals in neighbouring rows say of row
i's. Learners shrink their fits and g is not shrunk, so it finds what they gave up for the sake of prediction.

b is the second-order term of Robins, Li, Tchetgen and van der Vaart, "Higher Order Influence Functions and Minimax
Estimation of Nonlinear Functionals". For its use as a test, see Liu, Mukherjee and Robins, "On Nearly Assumption-Free
Tests of Nominal Confidence Interval Coverage for Causal Parameters Estimated by Machine Learning".
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from deconfound import tasks
from deconfound.findings import Finding, finding
from deconfound.inference.estimates import Estimates
from deconfound.inference.sampling import Sampling, square_root, totals_by
from deconfound.learners import ridge
from deconfound.learners.landmarks import matern
from deconfound.learners.patterns import standardised
from deconfound.nuisance.fitting import Nuisance
from deconfound.nuisance.remainder import Found, Remainder
from deconfound.nuisance.unlearned import leans_on_code, unlearned_bias
from deconfound.study.rows import Rows

SHARED_BIAS = "shared bias"  # the allowance's name
PATTERN_DEVIATE = 3.0  # standard errors by which a pattern in the outcome's residuals must be borne out
LEVEL = 0.01  # of the test in each space. The spaces overlap, and where the models are sound there is one at most
ROWS_PER_LANDMARK = 4  # so that b adds about a quarter to the estimate's variance, at most
MOST_LANDMARKS = 1000  # a budget: the time goes as their square
PATTERN_LANDMARKS = 60  # enough along a pattern's few axes
MOST_LEVERAGE = 0.7  # a row with more lies beyond the others, which say little of it
ROUNDING = 1e-10  # of the basis's sum of squares, in single precision
# The allowance for what a pattern's b has not found, in units of b. On the tuning draws that was up to 1.4 b, and
# intervals reach twice the allowance.
UNFOUND = 0.8


@dataclass(frozen=True)
class SharedBias:
    """Both arrays are in the outcome's units, per unit of each treatment residual."""

    correction: np.ndarray  # b, which is to be taken from the estimate
    allowance: np.ndarray  # (move, treatment): those of b's own error, and one for the bias that it has not found
    findings: list[Finding] = field(default_factory=list)
    steps: list[Finding] = field(default_factory=list)


@dataclass(frozen=True)
class _Nearby:
    index: np.ndarray  # some rows
    residual: np.ndarray  # g in each


def _nearby(rows: Rows, index: np.ndarray, places: np.ndarray, residual: np.ndarray, landmarks: int) -> np.ndarray:
    """g: the residuals' least-squares fit on a kernel's basis, each row's without its own cluster.

    The rows `index` are in random order, and lie at these `places`.
    """
    tasks.checkpoint()
    places = places / (np.sqrt(places.var(0).sum()) + 1e-12)
    basis = matern(places, places[: min(landmarks, len(places) // ROWS_PER_LANDMARK)])[0]
    basis -= basis.mean(0)
    squares = ridge.gram([basis])
    squares[np.diag_indices_from(squares)] += ROUNDING * np.trace(squares) + 1e-12
    root = cholesky(squares, lower=True).astype(basis.dtype)
    basis = solve_triangular(root, basis.T, lower=True, overwrite_b=True).T  # now orthonormal
    parts = basis * (residual[index] - residual[index].mean()).astype(basis.dtype)[:, None]
    cluster = None if rows.cluster is None else np.unique(rows.cluster[index], return_inverse=True)[1]
    own = parts if cluster is None else totals_by(parts, cluster)[cluster]
    leverage = np.vecdot(basis, basis).clip(max=MOST_LEVERAGE)
    return (basis @ parts.sum(0) - np.vecdot(basis, own)) / (1 - leverage)


def _among_components(remainder: Remainder, residual: np.ndarray) -> _Nearby:
    index = remainder.index
    return _Nearby(index, _nearby(remainder.problem.rows, index, remainder.components, residual, MOST_LANDMARKS))


def _places(half: Found, kinds: list[str], residual: np.ndarray) -> list[np.ndarray]:
    """Where the rows lie along each pattern's axes; and last, what all the patterns foretell of them."""
    indices = np.stack([standardised(half.indices[kind]) for kind in kinds], 1)
    foretold = indices @ np.linalg.lstsq(indices, standardised(residual[half.rows]))[0][:, None]
    places = [*(half.x @ half.axes[kind] for kind in kinds), foretold]
    return [each.astype(float) for each in places]  # on so few axes the basis is nearly singular


def _along_patterns(remainder: Remainder, x: np.ndarray, residual: np.ndarray) -> Iterator[_Nearby]:
    """For each pattern that the residuals show in `x`. Each half of the rows is placed by the other half's patterns."""
    rows = remainder.problem.rows
    outcome = np.nan_to_num(rows.y)
    first = remainder.scan(x, outcome, residual)
    kinds = [kind for kind, deviate in first.deviates.items() if deviate > PATTERN_DEVIATE] if first else []
    if not (first and kinds and (second := remainder.scan(x, outcome, residual, swapped=True))):
        return
    for of_first, of_second in zip(_places(first, kinds, residual), _places(second, kinds, residual), strict=True):
        in_first = _nearby(rows, first.rows, of_first, residual, PATTERN_LANDMARKS)
        in_second = _nearby(rows, second.rows, of_second, residual, PATTERN_LANDMARKS)
        yield _Nearby(np.r_[first.rows, second.rows], np.r_[in_first, in_second])


def _suspected(remainder: Remainder, residual: np.ndarray) -> list[_Nearby]:
    """The spaces to test. That of all the components is costly, so it is tried only if they show some pattern."""
    spaces = list(_along_patterns(remainder, remainder.components, residual))
    if spaces:
        spaces.append(_among_components(remainder, residual))
    return [*spaces, *_along_patterns(remainder, remainder.columns, residual)]


def _second_order(rows: Rows, nearby: _Nearby, treatment_residual: np.ndarray) -> Estimates:
    """b: the regression of g on the rows' own treatment residuals."""
    rows = rows.only(nearby.index)
    design = treatment_residual[nearby.index] - np.average(treatment_residual[nearby.index], 0, rows.weight)
    lever = rows.weight[:, None] * design @ np.linalg.pinv(design.T * rows.weight @ design)
    influence = lever * (nearby.residual - np.average(nearby.residual, weights=rows.weight))[:, None]
    return Estimates.of(influence.sum(0), influence, Sampling.of(rows))


def _with_allowance(found: Estimates, unfound: np.ndarray, step: str) -> SharedBias:
    allowance = np.vstack([square_root(found.covariance), unfound])
    p = found.p_all_zero()
    return SharedBias(found.values, allowance, [finding("shared_bias", p=p)] if p < LEVEL else [], [finding(step)])


def shared_bias(
    nuisance: Nuisance, residual: np.ndarray, treatment: np.ndarray, treatment_residual: np.ndarray
) -> SharedBias:
    """Do neighbouring rows' residuals of treatment and outcome still go together?

    As a rule the estimate is corrected only if a test says so. But a model of the outcome on a code has hundreds of
    degrees of freedom, and leaves a bias that no test has the power to rule out. There it is always corrected.

    Args:
        nuisance: The models. An experiment is not checked, since its propensity is right.
        residual: Each row's outcome less its held-out prediction; NaN where there is no outcome.
        treatment: (row, column): each compared arm's indicator, or a dose's score.
        treatment_residual: The same, less its held-out prediction.
    """
    problem = nuisance.prepared.problem
    rows = problem.rows
    nothing = SharedBias(np.zeros(treatment.shape[1]), np.zeros((1, treatment.shape[1])))
    if rows.chance is not None or not problem.matrix.shape[1]:
        return nothing
    remainder = Remainder.of(problem, ~np.isnan(residual) & (rows.weight > 0), None)

    def check() -> SharedBias:
        on_code = leans_on_code(nuisance.outcome) and remainder.components.shape[1] > 0
        spaces = _along_patterns(remainder, remainder.columns, residual) if on_code else _suspected(remainder, residual)
        tested = [_second_order(rows, each, treatment_residual) for each in spaces]
        rejected = [each for each in tested if each.p_all_zero() < LEVEL]
        biases = [_with_allowance(each, UNFOUND * each.values, "second_order") for each in rejected]
        if on_code:
            found = _second_order(rows, _among_components(remainder, residual), treatment_residual)
            unfound = unlearned_bias(nuisance, remainder, treatment, treatment_residual)
            biases.append(_with_allowance(found, unfound, "second_order_on_code"))
        # The spaces overlap, so their terms are not added up. The one with the widest allowance stands for all.
        return max(biases, key=lambda each: (each.allowance**2).sum(0).max(), default=nothing)

    [bias] = tasks.run("Checking for shared bias", [check], 1)
    return bias
