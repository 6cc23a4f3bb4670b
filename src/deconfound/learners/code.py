"""CausalEGM's generative half: a few causes that generate many columns, learned without treatment or outcome.

The generator G gives column j the natural parameter b_j + z w_j, with z standard normal: the mean of an amount, the
log-odds of a flag or a level, or the logarithm of a count's mean. The encoder E is its inverse: z's posterior mode.
See Moustaki and Knott, "Generalized Latent Trait Models".
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import chdtri, expit, logit

from deconfound import tasks
from deconfound.learners.eigenmap import Eigenmap
from deconfound.learners.scaling import row_blocks
from deconfound.records import saved_as

AMOUNT, FLAG, COUNT = range(3)  # the columns' likelihoods: normal, Bernoulli, and Poisson with a dispersion
FEWEST_COLUMNS = 50  # with fewer, the learners do as well on the columns themselves
LARGEST_CODE = 32  # a budget: encoding a row takes time as its square
COLUMNS_PER_CAUSE = 12  # with so many, a table is plainly one of measures, and its code is always worth trying
# How far above the largest eigenvalue of pure noise a cause must stand. Rare flags' noise reaches 1.2 times that.
NOISE_MARGIN = 1.25
LARGEST_MEAN_COUNT = 10  # above it a count is as good as normal
TAIL = 5.0  # standard deviations at which an amount is clipped
LEAST_NOISE = 0.1  # of an amount's variance, or two copies of one column would make a cause
RARE_VARIANCE = 0.1  # of a flag that one row in nine has
SWEEPS = 5  # of Newton's method, over the columns and then the rows
MOST_STEPS = 10  # of Newton's method, to encode a row
LONGEST_STEP = 1.5  # in prior standard deviations; a longer one overshoots an exponential
SETTLED = 0.1  # after a step this short, the next would be about its square
BLOCK_CELLS = 250_000  # stays in the processor's cache
LEARNING_ROWS = 20_000  # which fix the loadings to under a hundredth
LEARNING_CELLS = 10_000_000


def learning_rows(columns: int) -> int:
    return max(2000, min(LEARNING_ROWS, LEARNING_CELLS // max(columns, 1)))


def components(x: np.ndarray) -> np.ndarray:
    """(row, component): the principal components that stand above noise, on the scale of the first. There may be none.

    Noise of variance s² has no eigenvalue above s² (1 + sqrt(columns / rows))², by the law of Marchenko and Pastur.
    """
    rows, columns = x.shape
    if columns < FEWEST_COLUMNS or rows < 2 * LARGEST_CODE:
        return np.zeros((rows, 0), np.float32)
    from sklearn.utils.extmath import randomized_svd

    x = (x - x.mean(0)).astype(np.float32, copy=False)
    x /= x.std(0) + 1e-12
    x = x.clip(-2 * TAIL, 2 * TAIL, out=x)
    most = min(LARGEST_CODE, columns // 2)
    scores, singular, _ = randomized_svd(x, most, n_iter=3, random_state=0)
    sizes = singular**2 / rows
    noise = (np.vdot(x, x) / rows - sizes.cumsum()) / (columns - np.arange(1, most + 1))
    real = sizes > NOISE_MARGIN * noise.clip(LEAST_NOISE) * (1 + np.sqrt(columns / rows)) ** 2
    count = 1 + np.flatnonzero(real).max(initial=-1)
    return (scores * singular * np.sqrt(rows) / (singular[0] + 1e-12))[:, :count]


def _likelihoods(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's likelihood; and the origin and unit that make it 0 and 1, whole numbers, or standard scores."""
    lowest = x.min(0)
    above = x - lowest
    step = np.where(above > 0, above, np.inf).min(0)
    steps = above[:1000] / step
    whole = (np.abs(steps - steps.round()) < 0.01).all(0)
    mean = above.mean(0) / step
    spread = x.std(0)
    # A count is bounded by 0 and not above, so it reaches further up from its mean than down.
    counted = whole & (mean < LARGEST_MEAN_COUNT) & (above.max(0) / step > 3 * mean)
    family = np.where(above.max(0) == step, FLAG, np.where(counted, COUNT, AMOUNT))
    amount = family == AMOUNT
    return family, np.where(amount, x.mean(0), lowest), np.where(amount, spread, step)


def _newton(curvature: np.ndarray, design: np.ndarray, slope: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """For each row of `slope`, the step (X' diag(curvature) X + prior)⁻¹ slope, shortened to `LONGEST_STEP`."""
    size = design.shape[1]
    first, second = np.triu_indices(size)
    hessian = np.empty((len(slope), size, size), np.float32)
    hessian[:, first, second] = hessian[:, second, first] = curvature @ (design[:, first] * design[:, second])
    step = np.linalg.solve(hessian + prior, slope[..., None])[..., 0]
    return step / np.maximum(np.linalg.norm(step, axis=1, keepdims=True) / LONGEST_STEP / size**0.25, 1)


@saved_as("code")
@dataclass(frozen=True)
class Code:
    """A trained generator and its encoder. Its columns are sorted by their likelihoods."""

    columns: np.ndarray  # of the matrix
    family: np.ndarray
    origin: np.ndarray
    unit: np.ndarray
    intercept: np.ndarray
    loadings: np.ndarray  # (column, cause)
    dispersion: np.ndarray
    scale: np.ndarray  # of each cause, so that distances between codes go as those between the rows that they generate
    eigenmap: Eigenmap | None = None  # whose coordinates follow the causes

    @classmethod
    def learn(cls, x: np.ndarray, columns: np.ndarray) -> Self | None:
        """From some rows of the matrix; None if these `columns` share no causes."""
        if len(columns) < FEWEST_COLUMNS:
            return None
        columns = columns[x.max(0)[columns] > x.min(0)[columns]]
        x = x.take(columns, 1).astype(np.result_type(x.dtype, np.float32), copy=False)
        z = components(x)
        if not z.shape[1]:
            return None
        family, origin, unit = _likelihoods(x)
        order = np.argsort(family, kind="stable")
        ones = np.ones(len(order), np.float32)
        loadings = np.zeros((len(order), z.shape[1]), np.float32)
        code = cls(np.arange(len(order))[order], family[order], origin[order], unit[order], ones, loadings, ones, ones)
        values = code._values(x)
        mean = values.mean(0)
        intercept = np.select(
            [code.family == FLAG, code.family == COUNT], [logit(mean.clip(0, 1)), np.log(np.abs(mean) + 1e-9)]
        )
        code = replace(code, intercept=intercept.astype(np.float32))
        for _ in range(SWEEPS):
            tasks.checkpoint()
            z = _whitened(z)
            code = code._refitted(values, z)
            z = code._modes(code._statistics(values), z, steps=1)
        return replace(code._refitted(values, _whitened(z))._aligned(), columns=columns[order])

    def with_kinds(self, x: np.ndarray) -> Self:
        """With an eigenmap, if the codes of these rows, which are in random order, lie in clumps."""
        return replace(self, eigenmap=Eigenmap.learn(self(x)))

    @property
    def size(self) -> int:
        return len(self.scale) + (self.eigenmap.coordinates.shape[1] if self.eigenmap else 0)

    @cached_property
    def _ends(self) -> np.ndarray:
        """Where the flags begin, and where the counts do."""
        return self.family.searchsorted([FLAG, COUNT])

    def _values(self, x: np.ndarray) -> np.ndarray:
        values = (x.take(self.columns, 1) - self.origin).astype(np.float32, copy=False)
        values /= self.unit
        amounts, flags, counts = np.split(values, self._ends, axis=1)
        amounts.clip(-TAIL, TAIL, out=amounts)
        flags.clip(0, 1, out=flags)
        counts.clip(0, out=counts)
        return values

    def _discrete(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """G: the means and the Bernoulli or Poisson variances of the columns that are not amounts."""
        start = self._ends[0]
        split = self._ends[1] - self._ends[0]
        mean = z @ self.loadings[start:].T
        mean += self.intercept[start:]
        np.exp(mean.clip(-30, 15, out=mean), out=mean)
        variance = mean.copy()
        rest = 1 / (1 + mean[:, :split])
        mean[:, :split] *= rest
        variance[:, :split] = mean[:, :split] * rest
        return mean, variance

    def _refitted(self, values: np.ndarray, z: np.ndarray) -> Self:
        """Each column's regression on the causes, one step further. Its loadings have a standard normal prior."""
        design = np.c_[np.ones(len(z), np.float32), z]
        prior = np.diag(np.r_[1e-3, np.ones(z.shape[1])]).astype(np.float32)
        coef = np.c_[self.intercept, self.loadings]
        dispersion = self.dispersion.copy()
        start, first_count = self._ends
        amounts, discrete = np.split(values, [start], axis=1)
        coef[:start] = np.linalg.solve(design.T @ design + prior, design.T @ amounts).T
        dispersion[:start] = (amounts - design @ coef[:start].T).var(0).clip(LEAST_NOISE)
        mean, variance = self._discrete(z)
        residual = discrete - mean
        coef[start:] += _newton(variance.T, design, residual.T @ design - coef[start:] @ prior, prior)
        counts = slice(first_count - start, None)
        dispersion[first_count:] = ((residual[:, counts] ** 2).sum(0) / variance[:, counts].sum(0)).clip(1)
        return replace(self, intercept=coef[:, 0], loadings=np.ascontiguousarray(coef[:, 1:]), dispersion=dispersion)

    @cached_property
    def _weighted(self) -> np.ndarray:
        return self.loadings / self.dispersion[:, None]

    def _statistics(self, values: np.ndarray) -> np.ndarray:
        """All that a row says of its causes: the sum over columns of value times loading, over dispersion."""
        return values @ self._weighted

    def _modes(self, statistics: np.ndarray, z: np.ndarray, steps: int) -> np.ndarray:
        """From `z` towards the root of  statistics - sum of mean(z) loading / dispersion - z."""
        start = self._ends[0]
        amounts, discrete = np.split(self._weighted, [start])
        precision = np.eye(z.shape[1], dtype=np.float32) + amounts.T @ self.loadings[:start]
        statistics = statistics - self.intercept[:start] @ amounts
        if not len(discrete):
            return statistics @ np.linalg.inv(precision)
        design = self.loadings[start:] / np.sqrt(self.dispersion[start:, None])
        z = z.copy()
        size = max(64, BLOCK_CELLS // len(discrete))
        moving = np.arange(len(z))
        for _ in range(steps):
            lengths = np.zeros(len(z))
            for rows in np.split(moving, range(size, len(moving), size)):
                mean, variance = self._discrete(z[rows])
                step = _newton(variance, design, statistics[rows] - mean @ discrete - z[rows] @ precision, precision)
                z[rows] += step
                lengths[rows] = np.abs(step).max(1)
            moving = np.flatnonzero(lengths > SETTLED)
            if not len(moving):
                break
        return z

    def _information(self) -> tuple[np.ndarray, np.ndarray]:
        """At the average row: each column's variance function, and the causes' Fisher information."""
        variance = np.r_[np.ones(self._ends[0]), self._discrete(0 * self.loadings[:1])[1][0]]
        return variance, self._weighted.T * variance @ self.loadings

    def _aligned(self) -> Self:
        """With the causes turned so that the best measured comes first."""
        size, axes = np.linalg.eigh(self._information()[1])
        loadings = self.loadings @ axes[:, ::-1]
        loadings *= np.where((loadings**3).sum(0) < 0, -1, 1)
        scale = np.sqrt(size[::-1].clip(0) / size[-1])
        return replace(self, loadings=loadings.astype(np.float32), scale=scale.astype(np.float32))

    @cached_property
    def _last(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The latest statistics and their codes. All of a stack's models ask about the same rows in turn."""
        return [(np.zeros(0), np.zeros(0))]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """E: the rows' codes."""
        statistics = np.concatenate([self._statistics(self._values(x[rows])) for rows in row_blocks(x, BLOCK_CELLS)])
        known, code = self._last[0]
        if not np.array_equal(known, statistics):
            code = self._modes(statistics, np.zeros_like(statistics), MOST_STEPS) * self.scale
            if self.eigenmap:
                code = np.hstack([code, self.eigenmap(code)])
            self._last[0] = (statistics, code)
        return code

    def slopes(self, width: int) -> np.ndarray:
        """(column of the matrix, cause): the encoder's derivatives at the average row. Within a kind, the eigenmap has
        none."""
        slopes = np.zeros((width, len(self.scale)))
        precision = self._information()[1] + np.eye(len(self.scale))
        slopes[self.columns] = self._weighted / self.unit[:, None] @ np.linalg.inv(precision) * self.scale
        return np.pad(slopes, ((0, 0), (0, self.size - len(self.scale))))

    def unexplained(self, rows: int) -> np.ndarray:
        """The columns whose loadings, learned from so many rows, are no larger than chance would make them.

        Rare flags and counts are left out, since few rows could show their loadings even if they had them.
        """
        variance = self._information()[0]
        chi_square = rows * variance * np.vecdot(self._weighted, self.loadings)
        return np.sort(self.columns[(chi_square < chdtri(len(self.scale), 1e-3)) & (variance > RARE_VARIANCE)])

    def generate(self, code: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(row, one of `columns`): a draw from G at each code, in the matrix's units."""
        amounts, flags, counts = np.split(self.intercept + code / self.scale @ self.loadings.T, self._ends, axis=1)
        noise = np.sqrt(self.dispersion[: amounts.shape[1]])
        drawn = [rng.normal(amounts, noise), rng.binomial(1, expit(flags)), rng.poisson(np.exp(counts.clip(max=15)))]
        return self.origin + self.unit * np.hstack(drawn)


def _whitened(z: np.ndarray) -> np.ndarray:
    """With the prior's mean and covariance. Modes shrink, which would otherwise make the loadings grow without end."""
    z = z - z.mean(0)
    size, axes = np.linalg.eigh(z.T @ z / len(z))
    return z @ (axes / np.sqrt(size.clip(1e-8)) @ axes.T)
