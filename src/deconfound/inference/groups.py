"""Fixed effects: least squares on the indicators of one or more groupings, without ever forming them densely."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from deconfound import tasks
from deconfound.inference.estimates import Estimates
from deconfound.inference.sampling import Sampling, totals_by
from deconfound.study.rows import Rows
from deconfound.study.structure import nested

LEAST_UNLEVERED = 0.1  # a row that is alone in its group has no residual to scale up
CERTAIN = 12.0  # log-odds at which a chance counts as 0 or 1
RESPONSE_LEVEL = 0.05  # of the test that response differs by group and arm. A false alarm costs a tenth in width
FEWEST_LEVELS = 5  # whose pairs give a covariance and its standard error
SLOPE_PRECISION = 4.0  # the calibration slope's prior is 1 with a standard deviation of a half


@dataclass(frozen=True)
class _Term:
    """Each level's indicator times `values`: ones for the levels' effects, or a covariate for their slopes."""

    level: np.ndarray
    values: np.ndarray

    @classmethod
    def slope(cls, level: np.ndarray, x: np.ndarray, weight: np.ndarray) -> "_Term":
        centred = x - (np.bincount(level, weight * x) / (np.bincount(level, weight) + 1e-300))[level]
        varies = np.bincount(level, weight * centred**2) > 1e-6  # of a standardised column, or it is rounding
        return cls(level, centred * varies[level])

    def leverage(self, weight: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
        """A level that lies within one cluster costs that cluster none."""
        squares = weight * self.values**2
        leverage = squares / (np.bincount(self.level, squares) + 1e-300)[self.level]
        if cluster is None:
            return leverage
        home = np.zeros(self.level.max() + 1, cluster.dtype)
        home[self.level] = cluster
        return leverage * (np.bincount(self.level, home[self.level] != cluster) > 0)[self.level]


class FixedEffects:
    """The weighted projection on `groups`, which has a column of level numbers for each grouping, and on any `slopes`.

    With no groups it projects on nothing: `fitted` is 0, `within` changes nothing, and no row has any leverage.
    """

    def __init__(self, groups: np.ndarray | None, weight: np.ndarray, slopes: np.ndarray | None = None) -> None:
        count = len(weight)
        groups = np.zeros((count, 0), int) if groups is None else groups
        self.groups = groups
        self.weight = weight
        self.used: list[int] = []  # a grouping that a finer one refines adds nothing
        for k in np.argsort(-groups.max(0), kind="stable").tolist():
            if not any(nested(groups[:, finer], groups[:, k]) for finer in self.used):
                self.used.append(k)
        self._terms = [_Term(groups[:, k], np.ones(count)) for k in self.used]
        for k, j in () if slopes is None else np.argwhere(slopes.any(0)):
            assert slopes is not None
            self._terms.append(_Term.slope(groups[:, k], slopes[:, k, j].astype(float), weight))

        self._starts = np.cumsum([0, *(term.level.max() + 1 for term in self._terms)])
        places = np.reshape([term.level for term in self._terms], (-1, count)).T + self._starts[:-1]
        values = np.reshape([term.values for term in self._terms], (-1, count)).T
        pointers = np.arange(count + 1) * len(self._terms)
        self._indicators = sparse.csr_matrix((values.ravel(), places.ravel(), pointers), (count, self._starts[-1]))
        self._totals = self._indicators.power(2).T @ weight + 1e-300

    @classmethod
    def of(cls, rows: Rows, weight: np.ndarray | None = None) -> "FixedEffects":
        """With a study's groups and their slopes; by default, for the rows that have an outcome.

        In an experiment a row needs no peer in its own group, so the levels with one outcome or none share an effect.
        """
        groups = rows.groups
        if groups is not None and rows.chance is not None:
            alone = np.stack([np.bincount(level, rows.observed)[level] < 2 for level in groups.T], 1)
            groups = np.where(alone, groups.max(0) + 1, groups)
        return cls(groups, rows.weight * rows.observed if weight is None else weight, rows.slopes)

    @classmethod
    def with_constant(cls, groups: np.ndarray | None, weight: np.ndarray) -> "FixedEffects":
        """With no groups, all rows are one."""
        return cls(np.zeros((len(weight), 1), int) if groups is None else groups, weight)

    @cached_property
    def _normal(self) -> sparse.csr_matrix:
        # Crossed groupings share a constant, which the slight ridge splits between them.
        product = self._indicators.T @ sparse.diags(self.weight) @ self._indicators
        return (product + sparse.diags(1e-9 * self._totals + 1e-12)).tocsr()

    def effects(self, blocks: Iterable[tuple[slice, np.ndarray]]) -> np.ndarray:
        """(level, column): the coefficients for a matrix that is given in blocks of rows."""
        sums = np.asarray(sum(self._indicators[rows].T @ (self.weight[rows, None] * block) for rows, block in blocks))
        return self._solved(sums)

    def _solved(self, sums: np.ndarray) -> np.ndarray:
        """The normal equations' solution. A level with no weight has no effect."""
        sums = sums * (self._totals > 1e-200)[:, None]
        if len(self._terms) <= 1:
            return sums / self._totals[:, None]
        tasks.checkpoint()
        from scipy.sparse.linalg import cg  # slow to import, and a saved model has no need of it

        jacobi = sparse.diags(1 / self._normal.diagonal())
        return np.stack([cg(self._normal, column, rtol=1e-9, maxiter=2000, M=jacobi)[0] for column in sums.T], 1)

    def spread(self, effects: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        """Each row's sum of its levels' effects."""
        return (self._indicators if rows == slice(None) else self._indicators[rows]) @ effects

    def tables(self, values: np.ndarray) -> dict[int, np.ndarray]:
        """For each grouping that is used, its levels' effects on the columns of `values`."""
        effects = self.effects([(slice(None), values)])
        return {k: effects[self._starts[j] : self._starts[j + 1]] for j, k in enumerate(self.used)}

    def fitted(self, values: np.ndarray) -> np.ndarray:
        if not self.used:
            return np.zeros(values.shape)
        return self.spread(self.effects([(slice(None), values.reshape(len(values), -1))])).reshape(values.shape)

    def within(self, values: np.ndarray) -> np.ndarray:
        return values - self.fitted(values) if self.used else values

    def transposed(self, lever: np.ndarray) -> np.ndarray:
        """The weights that give `lever @ fitted(values)` from the values themselves."""
        sums = self._indicators.T @ lever
        return self.weight * self.spread(self._solved(sums[:, None]))[:, 0]

    def leverage(self) -> np.ndarray:
        """Each row's, as for balanced groups."""
        return 1 - self._unlevered()

    def unshrunk(self, residual: np.ndarray, sampling: Sampling) -> np.ndarray:
        """Residuals at the size that they would have had if no group's effect had been fitted: r / sqrt(1 - h)."""
        if not self.used:
            return residual
        unlevered = np.min([self._unlevered(cluster) for cluster in sampling.clusterings], 0)
        return (residual.T / np.sqrt(unlevered.clip(LEAST_UNLEVERED))).T

    def _unlevered(self, cluster: np.ndarray | None = None) -> np.ndarray:
        """One minus each row's leverage, as for balanced groups."""
        left = np.ones(len(self.weight))
        for term in self._terms[: len(self.used)]:
            left *= 1 - term.leverage(self.weight, cluster)
        for term in self._terms[len(self.used) :]:  # each is orthogonal to its levels' effects
            left -= term.leverage(self.weight, cluster)
        return left.clip(0)


def _alike_in_arms(level: np.ndarray, arm: np.ndarray, residual: np.ndarray) -> float:
    """The p-value that the levels' effects on the residuals are the same in all arms.

    If so, two rows of one level have the same covariance in any one arm as across two.
    """
    arms = arm.max() + 1

    def pairs(values: np.ndarray) -> np.ndarray:
        """(level, kind): the sums of products over pairs of rows in each arm, and then over those in two arms."""
        by_arm = np.zeros((len(values), arms))
        by_arm[np.arange(len(values)), arm] = values
        sums = totals_by(by_arm, level)
        return np.c_[sums**2 - totals_by(by_arm**2, level), sums.sum(1) ** 2 - (sums**2).sum(1)]

    counts = pairs(np.ones(len(level)))
    enough = np.count_nonzero(counts, axis=0) >= FEWEST_LEVELS
    if enough.sum() < 2 or not residual.any():
        return 1.0
    counts = counts[:, enough]
    products = pairs(residual)[:, enough]
    covariances = products.sum(0) / counts.sum(0)
    return Estimates.of(covariances, (products - covariances * counts) / counts.sum(0), Sampling()).p_all_equal()


def response_by_arm(rows: Rows, seen: np.ndarray) -> np.ndarray:
    """For each grouping of rows with arms: does its levels' share of outcomes that are `seen` differ by arm?"""
    assert rows.groups is not None
    arm = rows.t.astype(int)
    residual = seen - (np.bincount(arm, seen) / np.bincount(arm))[arm]
    return np.array([_alike_in_arms(level, arm, residual) < RESPONSE_LEVEL for level in rows.groups.T])


def recalibrated(groups: np.ndarray, weight: np.ndarray, index: np.ndarray, event: np.ndarray) -> np.ndarray:
    """The chance of `event` by logistic regression on `index` and the groups, fitted to these very rows.

    So it is the chance given how many rows of each group had the event (Arkhangelsky and Imbens, "Fixed Effects and
    the Generalized Mundlak Estimator"): 0 or 1 in a group where all had the same.
    """
    log_odds = np.full(len(event), logit(np.average(event, weights=weight)))
    slope = 0.0
    for level in groups.T:  # groups where all had the same start at their end, which is a dozen of Newton's steps away
        for side, others in ((1, 1 - event), (-1, event)):
            log_odds[(np.bincount(level, weight * others) == 0)[level]] = side * CERTAIN
    for _ in range(25):
        chance = expit(log_odds)
        variance = chance * (1 - chance)
        fixed = FixedEffects(groups, weight * variance)
        working = (event - chance) / variance
        left, varying = fixed.within(np.c_[working, index]).T
        lever = fixed.weight * varying
        change = (lever @ left + SLOPE_PRECISION * (1 - slope)) / (lever @ varying + SLOPE_PRECISION)
        step = working - left + change * varying
        # Newton's step overshoots where a group's chances are all extreme, so the longest are reined in together.
        size = min(1, 4 / np.quantile(np.abs(step), 0.99))
        log_odds = (log_odds + (size * step).clip(-4, 4)).clip(-CERTAIN, CERTAIN)
        slope += size * change
        if np.abs(expit(log_odds) - chance).max() < 1e-4:
            break
    return expit(log_odds)
