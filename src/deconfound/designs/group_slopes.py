"""Find the covariates in which each level of a grouping needs a slope of its own."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from deconfound.inference.estimates import Estimates
from deconfound.inference.groups import FixedEffects
from deconfound.inference.sampling import Sampling, totals_by
from deconfound.learners.features import screen
from deconfound.nuisance.preparation import pilot_rows
from deconfound.study.rows import Rows
from deconfound.study.study import Study

MOST_TESTED = 30  # columns
MOST_SLOPES = 5  # each is a further term in every projection on the groups
PLAINLY = 4.0  # a z-value that chance gives fewer than one study in a hundred, among that many columns
LEAST_LEFT = 0.5  # of the treatment's variation within groups, which costs 1.4 times the standard error

Pair = tuple[int, int]  # a grouping, and a covariate's column


class _Regression(NamedTuple):
    effects: Estimates
    residuals: np.ndarray  # of the outcome, and then of the treatment's columns
    variation: float  # the treatment's sum of squares that is left


def _slopes_differ(level: np.ndarray, x: np.ndarray, residuals: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """For each column of `residuals`, the z-value of the score test that the levels' slopes in `x` are all alike.

    Its statistic is the sum over levels of ((sum of x r)² - its variance) / (sum of x²), with x and r centred in each.
    """
    groups = FixedEffects(level[:, None], weight)
    x = groups.within(x.astype(float))
    terms = (weight * x)[:, None] * residuals
    spread = np.bincount(level, weight * x**2)[:, None] + 1e-6
    variances = totals_by(groups.unshrunk(terms, Sampling()) ** 2, level) / spread
    excess = totals_by(terms, level) ** 2 / spread - variances
    return excess.sum(0) / np.sqrt(2 * (variances**2).sum(0) + 1e-12)


@dataclass(frozen=True)
class _Pilot:
    """Some rows, for a linear regression of the outcome on the treatment within groups."""

    rows: Rows
    columns: np.ndarray  # of the study's matrix
    x: np.ndarray
    treatment: np.ndarray  # (row, contrast)

    @classmethod
    def of(cls, study: Study) -> Self:
        index = pilot_rows(study)
        rows = study.rows.only(index)
        grouped = {each.name for each in study.outline.encoding.groupings}
        columns = np.flatnonzero([f.measured and f.column not in grouped for f in study.matrix.encoding.features])
        treatment = study.outline.treatment.regressors(rows.t)
        targets = FixedEffects.of(rows).within(np.c_[np.nan_to_num(rows.y), treatment]) * rows.observed[:, None]
        x = study.matrix.take(index, columns)
        kept = screen(x, (targets / (targets.std(0) + 1e-300)).astype(np.float32), MOST_TESTED)
        return cls(rows, columns[kept], x[:, kept].clip(-4, 4), treatment)

    @property
    def weight(self) -> np.ndarray:
        return self.rows.weight * self.rows.observed

    def regression(self, pairs: list[Pair]) -> _Regression:
        """With those slopes, and each covariate and its square."""
        groups = FixedEffects.of(replace(self.rows, slopes=_slopes(self.rows, pairs, self.x)))
        root = np.sqrt(self.weight)[:, None]
        shared = groups.within(np.c_[self.x, self.x**2].astype(float)) * root
        left = groups.within(np.c_[np.nan_to_num(self.rows.y), self.treatment]) * root
        left -= shared @ np.linalg.lstsq(shared, left, 1e-6)[0]
        outcome, treatment = left[:, 0], left[:, 1:]
        lever = treatment @ np.linalg.pinv(treatment.T @ treatment)
        coef = outcome @ lever
        residual = outcome - treatment @ coef
        effects = Estimates.of(coef, lever * residual[:, None], Sampling.of(self.rows))
        return _Regression(effects, np.c_[residual, treatment] / (root + 1e-300), float((treatment**2).sum()))


def _slopes(rows: Rows, pairs: list[Pair], x: np.ndarray) -> np.ndarray:
    """As `Rows.slopes` has them."""
    assert rows.groups is not None
    slopes = np.zeros((*rows.groups.shape, len(pairs)), np.float32)
    for place, (grouping, column) in enumerate(pairs):
        slopes[:, grouping, place] = x[:, column]
    return slopes


def _plainly_differ(first: Estimates, second: Estimates) -> bool:
    """Hausman's test, with the sandwich variance of the difference."""
    identity = np.eye(len(first))
    differences = Estimates.stack([first, second]).contrast(np.c_[identity, -identity])
    return any(abs(each.value) > PLAINLY * each.std_error for each in differences)


def with_slopes(study: Study) -> Study:
    """With slopes for each level of a grouping, in the covariates whose slopes plainly differ between its levels.

    That may be in the outcome or in the treatment: where one differs much, the other need differ only a little to bias.
    Slopes that would take most of the treatment's variation must also plainly change the answer.
    """
    if study.rows.groups is None:
        return study
    pilot = _Pilot.of(study)
    assert pilot.rows.groups is not None
    plain = current = pilot.regression([])
    tests = {
        (k, j): _slopes_differ(level, pilot.x[:, j], plain.residuals, pilot.weight).max()
        for k, level in enumerate(pilot.rows.groups.T)
        for j in range(len(pilot.columns))
    }
    chosen: list[Pair] = []
    for pair in sorted((each for each in tests if tests[each] > PLAINLY), key=tests.__getitem__)[::-1][:MOST_SLOPES]:
        richer = pilot.regression([*chosen, pair])
        if richer.variation > LEAST_LEFT * plain.variation or _plainly_differ(current.effects, richer.effects):
            chosen.append(pair)
            current = richer
    if not chosen:
        return study
    x = study.matrix.take(np.arange(len(study.rows.t)), pilot.columns)
    return replace(study, rows=replace(study.rows, slopes=_slopes(study.rows, chosen, x)))
