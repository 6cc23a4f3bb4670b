"""Fill blank cells by chained equations with predictive mean matching.

Each blank takes the whole encoded value of a donor: one of the filled rows whose predicted value is nearest, given the
other covariates, the treatment and the outcome (van Buuren and Groothuis-Oudshoorn, "mice: Multivariate Imputation by
Chained Equations in R").
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Self

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.spatial import KDTree

from deconfound import tasks
from deconfound.inference.estimates import Estimates
from deconfound.inference.sampling import Sampling, totals_by
from deconfound.learners.features import screen
from deconfound.study.encoding import Covariate, Feature
from deconfound.study.study import Study

DONORS, SWEEPS = 5, 5  # the defaults of mice
PREDICTORS = 30  # complete columns; van Buuren finds that 15 to 25 are enough
DIRECTIONS = 2  # of a covariate's columns, along which donors are matched
FITTED_ROWS = 20_000  # which fix the regressions and the pool of donors well enough
WIDEST_GAP = 3.0  # of the filled values' standard deviations: blanking a normal's upper half leaves a gap of 2.6
DRAWS, DRAWN_ROWS = 20, 2000  # for Rubin's variance, which they give to about a third


def _standardised(values: np.ndarray) -> np.ndarray:
    values = np.nan_to_num(values - np.nanmean(values, 0))
    return (values / (values.std(0) + 1e-12)).astype(np.float32)


def _with_bends(x: np.ndarray, features: list[Feature]) -> np.ndarray:
    """With each number's size too, so that a U-shaped relation survives the imputation."""
    return np.c_[x, _standardised(np.abs(x[:, np.flatnonzero([not each.binary for each in features])]))]


def _group_means(groups: np.ndarray | None, values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For each grouping and column, the mean of the `known` values in a row's group, its own left out.

    With these among the predictors, the regressions compare rows within groups (Mundlak).
    """
    means = [values[:, :0]]
    for level in () if groups is None else groups.T:
        totals = totals_by(values * known, level)[level] - values * known
        counts = totals_by(known.astype(float), level)[level] - known
        means.append(_standardised(totals / counts.clip(1)))
    return np.hstack(means)


def _roles(study: Study) -> tuple[np.ndarray, np.ndarray]:
    """The treatment's columns; and the outcome's, with the follow-up in a survival study."""
    rows = study.rows
    treatment = study.outline.treatment.regressors(rows.t)
    outcome = rows.y[:, None] if rows.time is None else np.c_[rows.y, np.log1p(rows.time)]
    return _standardised(treatment), _standardised(outcome)


@dataclass(frozen=True)
class _Table:
    """The working columns: a constant, the treatment's, the outcome's, complete covariates, groups' means of
    all those and of the next, and the incomplete covariates."""

    values: np.ndarray
    blank: np.ndarray  # (row, covariate)
    places: list[np.ndarray]  # each covariate's columns
    outcome: np.ndarray  # the outcome's columns, with its products with the treatment

    @classmethod
    def of(cls, study: Study, covariates: list[Covariate], rng: np.random.Generator) -> Self:
        matrix = study.matrix
        features = matrix.encoding.features
        everyone = np.arange(matrix.shape[0])
        names = [each.name for each in covariates]
        marks = np.array([matrix.encoding.columns(name, "missing")[0] for name in names])
        usable = np.array([f.measured and f.kind != "missing" for f in features])
        own = [np.flatnonzero(usable & [f.column == name for f in features]) for name in names]
        incomplete = np.concatenate(own)
        others = np.flatnonzero([f.measured and f.column not in names for f in features])

        treatment, outcome = _roles(study)
        some = np.sort(rng.permutation(everyone)[:DRAWN_ROWS])
        sample = matrix.take(some)
        targets = np.c_[treatment[some], outcome[some], sample[:, incomplete[:PREDICTORS]]]
        others = others[screen(sample[:, others], targets, PREDICTORS)]

        x = matrix.take(everyone, np.r_[marks, others, incomplete])
        x_marks, *blocks = np.split(x, np.cumsum([len(marks), len(others), *map(len, own)])[:-1], axis=1)
        blank = x_marks * [features[j].scale for j in marks] > 0
        blocks = [
            _with_bends(block, [features[j] for j in each]) for block, each in zip(blocks, [others, *own], strict=True)
        ]
        outcome = np.c_[outcome, outcome[:, :1] * treatment]  # since the effect may vary with a blank column
        known = np.c_[np.ones(len(x), np.float32), treatment, outcome, blocks[0]]
        filled = [np.ones((len(x), known.shape[1] - 1), bool)]
        filled += [np.repeat(~blank[:, [k]], block.shape[1], 1) for k, block in enumerate(blocks[1:])]
        known = np.c_[known, _group_means(study.rows.groups, np.hstack([known[:, 1:], *blocks[1:]]), np.hstack(filled))]
        ends = np.cumsum([known.shape[1], *(block.shape[1] for block in blocks[1:])])
        places = [np.arange(start, end) for start, end in pairwise(ends)]
        return cls(np.hstack([known, *blocks[1:]]), blank, places, 1 + treatment.shape[1] + np.arange(outcome.shape[1]))

    def only(self, rows: np.ndarray) -> Self:
        return type(self)(self.values[rows], self.blank[rows], self.places, self.outcome)

    def _donors(self, k: int, rng: np.random.Generator) -> np.ndarray:
        """A donor for each blank of the kth covariate. A Bayesian bootstrap draws the regression's coefficients."""
        pool = rng.permutation(np.flatnonzero(~self.blank[:, k]))[:FITTED_ROWS]
        predictors = np.delete(np.arange(self.values.shape[1]), self.places[k])
        x = self.values[np.ix_(pool, predictors)].astype(float)
        weighted = x.T * rng.exponential(size=len(pool))
        coef = np.linalg.solve(weighted @ x + np.eye(len(predictors)), weighted @ self.values[pool][:, self.places[k]])
        predicted = x @ coef
        axes = np.linalg.svd(predicted - predicted.mean(0), full_matrices=False)[2][:DIRECTIONS].T
        wanted = self.values[np.ix_(self.blank[:, k], predictors)] @ coef
        # A little noise shares out ties, which discrete predictors make many of.
        known, wanted = (each @ axes + rng.normal(0, 1e-6, (len(each), axes.shape[1])) for each in (predicted, wanted))
        nearest = KDTree(known).query(wanted, range(1, min(DONORS, len(pool)) + 1))[1]
        return pool[nearest[np.arange(len(nearest)), rng.integers(nearest.shape[1], size=len(nearest))]]

    def sweeps(self, rng: np.random.Generator) -> Iterator[list[np.ndarray]]:
        """Fill every covariate in turn, again and again, in place. Each sweep yields the covariates' donors."""
        while True:
            donors = []
            for k, places in enumerate(self.places):
                tasks.checkpoint()
                donors.append(self._donors(k, rng))
                self.values[np.ix_(self.blank[:, k], places)] = self.values[np.ix_(donors[-1], places)]
            yield donors


def _variance_factor(table: _Table, rng: np.random.Generator) -> float:
    """Rubin's rule for one imputation, T / W = 1 + 2 B / W, from the treatment's coefficient in a linear regression.

    W is that coefficient's variance within an imputation, and B its variance between imputations.
    """
    slopes, variances = [], []
    for _ in islice(table.sweeps(rng), DRAWS):
        x = np.delete(table.values, table.outcome, 1).astype(float)
        y = table.values[:, table.outcome[0]]
        inverse = np.linalg.pinv(x.T @ x, hermitian=True)
        coef = inverse @ (y @ x)
        slopes.append(coef[1])
        variances.append(inverse[1, 1] * np.mean((y - x @ coef) ** 2))
    return float(1 + 2 * np.var(slopes, ddof=1) / np.mean(variances))


@dataclass(frozen=True)
class Imputation:
    study: Study
    covariates: list[Covariate]
    table: _Table
    rng: np.random.Generator

    @classmethod
    def of(cls, study: Study, covariates: list[Covariate]) -> Self:
        rng = np.random.default_rng(study.outline.spec.seed)
        return cls(study, covariates, _Table.of(study, covariates, rng), rng)

    @property
    def blank(self) -> np.ndarray:
        """(row, covariate)"""
        return self.table.blank

    def follows_outcome(self) -> bool:
        """Does being blank go with the outcome by more than the blank values could explain? Ask before `cells`.

        Then the outcome itself decides it, as when only survivors are asked, and complete rows are no fair sample.
        """
        table = self.table.only(np.sort(self.rng.permutation(len(self.blank))[:FITTED_ROWS]))
        incomplete = table.blank.sum(1) > 0
        x = np.c_[table.values.astype(float), incomplete]
        x[:, table.outcome] = 0
        y = table.values[:, table.outcome[0]]
        lever = x @ np.linalg.pinv(x.T @ x, 1e-10, hermitian=True)
        coef = y @ lever
        [gap] = Estimates.of(coef[-1], lever[:, -1] * (y - x @ coef), Sampling())
        own = np.concatenate(table.places)
        spread = np.std(x[~incomplete][:, own] @ coef[own])
        return bool(abs(gap.value) - 2 * gap.std_error > WIDEST_GAP * spread)

    def cells(self) -> csr_array:
        """The encoded values that replace the blanks. A donor's mark comes too, so no row is marked any more."""
        matrix = self.study.matrix
        *_, donors = islice(self.table.sweeps(self.rng), SWEEPS if len(self.covariates) > 1 else 1)
        blocks = [np.array(matrix.encoding.columns(each.name)) for each in self.covariates]
        givers = np.unique(np.concatenate(donors))
        given = np.split(matrix.take(givers, np.concatenate(blocks)), np.cumsum([len(b) for b in blocks])[:-1], axis=1)
        rows, columns, values = [], [], []
        for blank, own, block, x in zip(self.blank.T, donors, blocks, given, strict=True):
            rows.append(np.repeat(np.flatnonzero(blank), len(block)))
            columns.append(np.tile(block, len(own)))
            values.append(x[givers.searchsorted(own)].ravel())
        places = np.concatenate(rows), np.concatenate(columns)
        return coo_array((np.concatenate(values), places), matrix.shape).tocsr()

    def variance_factor(self) -> float:
        """By which the imputed cells multiply the residuals' variance. Call it once the chain has run."""
        filled = self.rng.permutation(len(self.blank))[:DRAWN_ROWS]
        donors = [np.flatnonzero(~blank)[:DONORS] for blank in self.blank.T]  # so that no column is left with none
        return _variance_factor(self.table.only(np.union1d(filled, np.concatenate(donors))), self.rng)
