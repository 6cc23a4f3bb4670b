"""Quick scans of a residual for the patterns that splines and trees miss.

Each scan learns one kind of pattern from some rows. Whether it is real is judged on others, by a statistic that is
standard normal whatever the tails or the spread of the noise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from deconfound.learners.features import screen

MOST_COLUMNS = 32  # that are scanned, or given to the smooth learner: 528 products
FEW_COLUMNS = 16  # for the scans whose cost grows faster: 816 triples and 120 surfaces
TAIL = 4.0  # standard deviations at which values are clipped, so that a few rows cannot make a pattern
FAINTEST = 1e-6  # the variance of a combination of columns below which it is only their rounding
ROWS_PER_CELL = 10  # of a surface's grid, whose mean then has a third of one row's noise
MOST_BINS = 32
NEIGHBOURS = 10
NEIGHBOUR_ROWS = 1500  # that a row is compared with
NEAREST_ROWS = 100  # whose distances stay in the processor's cache
SHAPE_ROWS = 2000  # which show whether a column has more than two values


@dataclass(frozen=True)
class Pattern:
    predict: Callable[[np.ndarray], np.ndarray]  # the residual, up to scale, from the scanned columns
    axes: np.ndarray  # (column, axis): the directions in which it varies, each as long as it matters


def smooth_columns(x: np.ndarray, y: np.ndarray, residual: np.ndarray) -> np.ndarray:
    """The columns of more than two values that bear most on the target, its residual, or that residual's size.

    The most relevant `FEW_COLUMNS` come first. A column that acts only in a product shows in the size.
    """
    some = x[:SHAPE_ROWS]
    columns = np.flatnonzero(((some > some.min(0)) & (some < some.max(0))).any(0))
    guides = np.c_[y, residual, np.abs(residual)]
    guides = ((guides - guides.mean(0)) / (guides.std(0) + 1e-12)).astype(np.float32)
    columns = columns[screen(x[:, columns], guides, MOST_COLUMNS)]
    first = columns[screen(x[:, columns], guides, FEW_COLUMNS)]
    return np.r_[first, np.setdiff1d(columns, first)]


def whitening(x: np.ndarray) -> np.ndarray:
    """W, the inverse root of the covariance: the columns of xW are uncorrelated, and each is as near its own as can be.

    The small difference between two like columns, such as two dates, then counts as much as either.
    """
    size, axes = np.linalg.eigh(np.atleast_2d(np.cov(x, rowvar=False, dtype=float)))
    axes = axes[:, size > FAINTEST]
    return (axes / np.sqrt(size[size > FAINTEST]) @ axes.T).astype(np.float32)


def white(x: np.ndarray, transform: np.ndarray) -> np.ndarray:
    return (x @ transform).clip(-TAIL, TAIL)


def products(u: np.ndarray) -> np.ndarray:
    """Of all pairs of columns, and each with itself."""
    first, second = np.triu_indices(u.shape[1])
    return (u.T[first] * u.T[second]).T


def _root(moments: np.ndarray) -> np.ndarray:
    """A such that AA' is the root of `moments`' square, without the directions that hold under a tenth of the most."""
    axes, size, _ = np.linalg.svd(moments, full_matrices=False)
    return (axes * size)[:, size >= 0.1 * size[0]]


def _line(x: np.ndarray, residual: np.ndarray, transform: np.ndarray) -> Pattern:
    direction = transform @ (residual @ white(x, transform))
    return Pattern(lambda new: new @ direction, direction[:, None])


def _quadratic(x: np.ndarray, residual: np.ndarray, transform: np.ndarray) -> Pattern:
    """H = sum of r u u' (Li, "On Principal Hessian Directions for Data Visualization and Dimension Reduction")."""
    u = white(x, transform)
    hessian = u.T * residual @ u

    def predict(new: np.ndarray) -> np.ndarray:
        v = white(new, transform)
        return np.vecdot(v @ hessian, v)

    return Pattern(predict, transform @ _root(hessian))


def _cubic(x: np.ndarray, residual: np.ndarray, transform: np.ndarray) -> Pattern:
    """The third moments, sum of r u u u, less what a line would give them."""
    transform = transform[:, :FEW_COLUMNS]
    u = white(x, transform)
    residual = residual - u @ (residual @ u) / len(u)
    moments = (u.T * residual) @ products(u)
    moments[np.abs(moments) < 2 * np.linalg.norm(residual)] = 0  # most are noise, of about that standard error

    def predict(new: np.ndarray) -> np.ndarray:
        v = white(new, transform)
        return np.vecdot(v @ moments, products(v))

    return Pattern(predict, transform @ _root(moments))


def _surface(x: np.ndarray, residual: np.ndarray, _: np.ndarray) -> Pattern:
    """The pair of columns on whose grid of quantiles the cells' means differ most."""
    bins = int(np.clip(np.sqrt(len(x) / ROWS_PER_CELL), 2, MOST_BINS))
    ordered = np.sort(x[:, :FEW_COLUMNS].T)
    edges = ordered[:, np.arange(1, bins) * len(x) // bins]

    def binned(new: np.ndarray, j: int) -> np.ndarray:
        return edges[j].searchsorted(new[:, j])

    codes = [binned(x, j) for j in range(len(edges))]
    best: tuple[float, int, int, np.ndarray] = (-np.inf, 0, 0, np.zeros(bins * bins))
    for a, b in combinations(range(len(edges)), 2):
        cell = codes[a] * bins + codes[b]
        counts = np.bincount(cell, minlength=bins * bins)
        means = np.bincount(cell, residual, bins * bins) / np.maximum(counts, 1)
        excess = float(counts @ means**2 - np.count_nonzero(counts))  # over what noise of variance 1 would give
        if excess > best[0]:
            best = (excess, a, b, means * counts / (counts + ROWS_PER_CELL))
    _excess, a, b, means = best
    return Pattern(lambda new: means[binned(new, a) * bins + binned(new, b)], np.eye(x.shape[1])[:, [a, b]])


def _nearest(points: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    """(point, neighbour): the number of the nearest row in each of `count` equal parts of the rows `among`.

    With those rows in random order, that is much like the `count` nearest of all, and ten times as quick to find.
    """
    count = min(count, len(among))
    size = len(among) // count
    among = among[: count * size]
    half_squares = np.vecdot(among, among) / 2
    found = []
    for rows in (slice(first, first + NEAREST_ROWS) for first in range(0, len(points), NEAREST_ROWS)):
        nearness = points[rows] @ among.T
        nearness -= half_squares  # minus half the squared distance, but for the point's own part
        found.append(nearness.reshape(-1, count, size).argmax(2))
    return np.concatenate(found) + size * np.arange(count)


def neighbourly(x: np.ndarray, residual: np.ndarray, _: np.ndarray | None = None) -> Pattern:
    return Pattern(lambda new: residual[_nearest(new, x[:NEIGHBOUR_ROWS], NEIGHBOURS)].mean(1), np.eye(x.shape[1]))


SCANS = {"line": _line, "quadratic": _quadratic, "cubic": _cubic, "surface": _surface, "neighbours": neighbourly}


def scan(x: np.ndarray, residual: np.ndarray) -> dict[str, Pattern]:
    """Each kind's strongest pattern. `x` is standardised, with its rows in random order."""
    residual = standardised(residual)
    transform = whitening(x)
    return {kind: find(x, residual, transform) for kind, find in SCANS.items()}


def standardised(residual: np.ndarray) -> np.ndarray:
    scaled = ((residual - residual.mean()) / (residual.std() + 1e-12)).clip(-TAIL, TAIL)
    return ((scaled - scaled.mean()) / (scaled.std() + 1e-12)).astype(np.float32)


def _score_test(index: np.ndarray, residual: np.ndarray, cluster: np.ndarray | None) -> float:
    scores = index * residual
    totals = scores if cluster is None else np.bincount(cluster, scores)
    return float(scores.sum() / (np.linalg.norm(totals) + 1e-12))


def deviate(index: np.ndarray, residual: np.ndarray, cluster: np.ndarray | None = None) -> float:
    """How far an index that was learned from other rows goes with the residual, in standard errors.

    Over clusters that cannot exceed the root of their number. So the rows within them are judged too, less the
    clusters' means. This errs towards finding a pattern, which only calls in another learner or another test.
    """
    index = standardised(index)
    residual = standardised(residual)
    overall = _score_test(index, residual, cluster)
    if cluster is None:
        return overall
    sizes = np.bincount(cluster)[cluster]
    index, residual = (each - np.bincount(cluster, each)[cluster] / sizes for each in (index, residual))
    return max(overall, _score_test(index, residual, None))
