"""Linear and logistic regression whose ridge penalties are learned from the evidence."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import lapack
from scipy.special import expit, logit

from deconfound import tasks
from deconfound.learners.scaling import BLOCK_CELLS


def _blocks(parts: Sequence[np.ndarray]) -> Iterator[tuple[slice, np.ndarray]]:
    """The parts side by side, a few rows at a time."""
    size = max(1, BLOCK_CELLS // sum(part.shape[1] for part in parts))
    for first in range(0, len(parts[0]), size):
        tasks.checkpoint()
        rows = slice(first, first + size)
        yield rows, np.concatenate([part[rows] for part in parts], axis=1, dtype=float)


def _moments(parts: Sequence[np.ndarray], weight: np.ndarray, working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    gram = moment = np.zeros(())
    for rows, block in _blocks(parts):
        root = np.sqrt(weight[rows])
        block *= root[:, None]
        gram, moment = gram + block.T @ block, moment + (root * working[rows]) @ block
    return gram, moment


def _linear(parts: Sequence[np.ndarray], coef: np.ndarray) -> np.ndarray:
    return np.concatenate([block @ coef for _, block in _blocks(parts)])


def _step_size(
    eta: np.ndarray,
    change: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    coef: np.ndarray,
    step: np.ndarray,
    ridge: np.ndarray,
) -> float:
    """Halve Newton's step until it helps. With a rare class, the full one overshoots and never returns."""

    def loss(size: float) -> float:
        moved = eta + size * change
        return weight @ (np.logaddexp(0, moved) - y * moved) + 0.5 * ridge @ (coef + size * step) ** 2

    before = loss(0) + 1e-9
    return next((size for size in 0.5 ** np.arange(12) if loss(size) <= before), 0.0)


def fit(
    free: np.ndarray, groups: Sequence[np.ndarray], y: np.ndarray, weight: np.ndarray, binary: bool, eased: bool = False
) -> np.ndarray:
    """Coefficients of an intercept, the nearly unpenalised `free` columns, and then each group.

    Each group has its own penalty, set by MacKay's fixed-point updates. That needs no inner folds.
    `eased` then all but lifts the first group's penalty if that group clearly matters. Prediction
    barely suffers, and many weak confounders no longer leave a bias by being shrunk together.
    """
    x = [np.ones((len(y), 1), np.float32), free, *groups]
    member = np.repeat(np.arange(len(groups) + 1), [1 + free.shape[1], *(g.shape[1] for g in groups)])
    weight = weight * weight.sum() / (weight @ weight)  # sums to the effective number of rows
    rows, sizes = weight.sum(), np.bincount(member, minlength=len(groups) + 1)
    noise, penalty, coef = 1.0, np.maximum(4.0 * sizes, 1), np.zeros(len(member))
    penalty[0] = 0.05 if binary else 1e-4
    if binary:
        coef[0] = logit((weight @ y + 0.5) / (rows + 1))
        eta = np.full(len(y), coef[0])
    else:
        gram, moment = _moments(x, weight, y)
    for _ in range(25 if binary else 10):
        if binary:
            chance = expit(eta)
            variance = np.maximum(chance * (1 - chance), 1e-5)
            gram, moment = _moments(x, weight * variance, eta + (y - chance) / variance)
        ridge = noise * penalty[member] + 1e-11 * np.diag(gram)
        root = lapack.dtrtri(np.linalg.cholesky(gram + np.diag(ridge)), lower=True)[0]  # of the inverse
        previous, coef = coef, (root @ moment) @ root
        if binary:
            size = _step_size(eta, change := _linear(x, coef) - eta, y, weight, previous, coef - previous, ridge)
            coef, eta = previous + size * (coef - previous), eta + size * change
            if size < 1:  # far from the optimum, the coefficients say nothing about the penalties
                continue
        used = np.bincount(member, 1 - ridge * np.einsum("ij,ij->j", root, root), len(sizes)).clip(0)
        penalty[1:] = ((used + 1e-3) / (np.bincount(member, coef**2, len(sizes)) + 1e-12))[1:].clip(1e-2, 1e9)
        if not binary:
            residual = weight @ y**2 - 2 * coef @ moment + coef @ gram @ coef
            noise = max(residual / max(rows - used.sum(), 1), 1e-8)
        if (coef - previous) @ gram @ (coef - previous) < 0.05 * noise:
            break
    if eased and 3 * sizes[1] < rows:
        first = member == 1
        ridge[first] *= ridge[first] / (ridge[first] + np.diag(gram)[first])
        step = np.linalg.solve(gram + np.diag(ridge), moment) - coef
        coef = coef + step * (_step_size(eta, _linear(x, step), y, weight, coef, step, ridge) if binary else 1)
    return coef
