"""How strong the measured covariates are as confounders, by which to judge an unmeasured one.

A covariate's strength is what the held-out predictions lose without it: of the outcome's variance, cf_y, and of the
mean square of the Riesz weights, cf_d. A refit would measure that. In its place, each prediction is regressed on what
a model without the covariate could know: the same models' predictions with the covariate held at two common values, and
splines of the other covariates, which stand in for it as far as they can.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from scipy.special import softmax

from deconfound.analysis import Analysis, Table, remembered
from deconfound.diagnostics.exposure import Exposure
from deconfound.inference.groups import FixedEffects
from deconfound.learners.features import relevance
from deconfound.study.encoding import Covariate
from deconfound.study.rows import Rows
from deconfound.study.study import Study

if TYPE_CHECKING:
    from deconfound.nuisance.fitting import Nuisance
    from deconfound.nuisance.stacking import Stacked

COLUMNS = ["covariate", "cf_y", "cf_d"]
MOST_TRIED, SHOWN = 10, 5
ROWS, CELLS = 4000, 1_000_000  # which measure a strength of 0.05 to about a seventh
ROWS_PER_COLUMN, MOST_COLUMNS = 100, 30  # of the other covariates, whose splines then fit under 5% of any noise
FEWEST_GROUPS = 20  # in the sample, or else rows are drawn singly
CHANCE_RELEVANCE = 15  # a chi-square that one in a thousand unrelated columns reaches, in any of its eight looks
RIDGE = 1e-9  # which only settles terms that repeat each other
MOST_STRENGTH = 0.99  # at 1 the bounds would be infinite


def gains(*, outcome: float, weights: float) -> tuple[float, float]:
    """cf_y and cf_d, from the ratios by which some covariates cut the noise and raise the weights' mean square."""
    return float(np.clip(outcome - 1, 0, MOST_STRENGTH)), float(np.clip(weights - 1, 0, MOST_STRENGTH))


def _noise_about(predictions: np.ndarray, values: np.ndarray, rows: Rows, weight: np.ndarray) -> float:
    """The mean square of what a regression on the (row, column) predictions leaves of `values`, within groups."""
    columns = np.c_[predictions, np.nan_to_num(values)]
    within = FixedEffects.of(rows, weight).within(columns - np.average(columns, 0, weight))
    within *= np.sqrt(weight / weight.sum())[:, None]
    left = within[:, -1] - within[:, :-1] @ np.linalg.lstsq(within[:, :-1], within[:, -1], 1e-6)[0]
    return float(left @ left) + 1e-300


def _splines(column: np.ndarray) -> np.ndarray:
    """A parabola, with hinges at the quartiles."""
    knots = np.unique(np.quantile(column, [0.25, 0.5, 0.75], method="lower"))
    knots = knots[(knots > column.min()) & (knots < column.max())]
    return np.c_[column, column**2, (column[:, None] - knots).clip(0)]


def _standardised(terms: np.ndarray) -> np.ndarray:
    terms = terms - terms.mean(0)
    return terms / (terms.std(0) + 1e-12)


@dataclass(frozen=True)
class _StandIns:
    """Splines of some of the matrix's columns, standardised, with their cross-products."""

    terms: np.ndarray
    column: np.ndarray  # of each term
    gram: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, columns: np.ndarray) -> Self:
        splines = [_splines(x[:, j].astype(float)) for j in columns]
        terms = _standardised(np.hstack([np.zeros((len(x), 0)), *splines]))
        return cls(terms, np.repeat(columns, [each.shape[1] for each in splines]), terms.T @ terms)

    def explained(self, values: np.ndarray, further: np.ndarray, without: list[int]) -> np.ndarray:
        """Each column's least-squares fit on the `further` terms, and on the splines of all other columns."""
        centre = values.mean(0)
        further = _standardised(further)
        kept = ~np.isin(self.column, without)
        across = (further.T @ self.terms)[:, kept]
        gram = np.block([[further.T @ further, across], [across.T, self.gram[np.ix_(kept, kept)]]])
        moments = np.r_[further.T @ (values - centre), (self.terms.T @ (values - centre))[kept]]
        coef = np.linalg.solve(gram + RIDGE * len(values) * np.eye(len(gram)), moments)
        of_splines = np.zeros((len(kept), values.shape[1]))
        of_splines[kept] = coef[further.shape[1] :]
        return centre + further @ coef[: further.shape[1]] + self.terms @ of_splines


@dataclass(frozen=True)
class _Sample:
    """Some of a study's rows, to be asked about by the models that never saw them."""

    study: Study
    nuisance: "Nuisance"
    index: np.ndarray
    rows: Rows  # with the outcome in the learners' units, and weights that undo the sampling

    @cached_property
    def x(self) -> np.ndarray:
        return self.study.matrix.take(self.index)

    @cached_property
    def outcome(self) -> np.ndarray:
        return self._received(self.nuisance.outcome.predictions()[self.index], self.rows.t)

    @cached_property
    def treatment(self) -> np.ndarray:
        return self.nuisance.treatment.predictions()[self.index]

    @cached_property
    def relevance(self) -> np.ndarray:
        """Of each column of the matrix, to the predictions."""
        targets = np.c_[self.outcome, self.treatment].astype(np.float32)
        targets = (targets - targets.mean(0)) / (targets.std(0) + 1e-12)
        return relevance(self.x, targets) * [feature.measured for feature in self.study.matrix.encoding.features]

    @cached_property
    def _stand_ins(self) -> _StandIns:
        count = min(MOST_COLUMNS, 1 + len(self.index) // ROWS_PER_COLUMN * 2, np.count_nonzero(self.relevance))
        return _StandIns.of(self.x, np.argsort(-self.relevance, kind="stable")[:count])

    @staticmethod
    def _received(values: np.ndarray, t: np.ndarray) -> np.ndarray:
        return values[np.arange(len(t)), t.astype(int) if values.shape[1] > 1 else 0][:, None]

    def _held_fixed(self, stack: "Stacked", own: list[int]) -> list[np.ndarray]:
        """The predictions with those columns at the values of a low row, and of a high one."""
        main = self.x[:, own[self.relevance[own].argmax()]]
        low = np.quantile(main, 0.25, method="lower")
        high = np.quantile(main, 0.75, method="higher")
        if low == high:  # a rare level, say
            high = main[np.abs(main - low).argmax()]
        x = np.tile(self.x, (2, 1))
        x[:, own] = np.repeat(self.x[[np.argmax(main == low), np.argmax(main == high)]][:, own], len(main), 0)
        return np.split(stack.predict(x, np.tile(self.index, 2), np.tile(self.rows.t, 2)), 2)

    def without(self, covariate: Covariate) -> tuple[np.ndarray, np.ndarray]:
        """The predictions of the outcome and of the treatment, as a fit without it would have them."""
        own = self.study.matrix.encoding.columns(covariate.name)
        explained = partial(self._stand_ins.explained, without=own)
        t = self.rows.t
        outcomes = [self._received(each, t) for each in self._held_fixed(self.nuisance.outcome, own)]
        given = self.nuisance.prepared.problem.coding.target(t)
        outcome = explained(self.outcome, np.hstack([*outcomes, given]))
        if self.rows.chance is not None:  # an experiment's chances are known, whatever is left out
            return outcome, self.treatment
        treatments = self._held_fixed(self.nuisance.treatment, own)
        if self.treatment.shape[1] == 1:
            return outcome, explained(self.treatment, np.hstack(treatments))
        long, *short = (_log_odds(each) for each in (self.treatment, *treatments))
        return outcome, softmax(explained(long, np.hstack(short)), axis=1)


def _log_odds(chances: np.ndarray) -> np.ndarray:
    logs = np.log(chances.clip(1e-6))
    return logs - logs[:, :1]


def _sample(exposure: Exposure, study: Study, nuisance: "Nuisance") -> _Sample:
    """As many from each arm or quarter of the doses, however rare. Small groups are drawn whole, for their effects."""
    rows = study.rows
    count, width = study.matrix.shape
    most = int(np.clip(CELLS // width, ROWS // 4, ROWS))
    unit = np.arange(count)
    if rows.groups is not None and rows.groups.max() > FEWEST_GROUPS * count / most:
        unit = rows.groups[:, rows.groups.max(0).argmax()]
    arm = exposure.strata(rows.t)[0]
    sizes = np.bincount(arm)
    chance = np.minimum(most / (np.count_nonzero(sizes) if count > most else 1) / sizes[arm], 1)
    index = np.flatnonzero(np.random.default_rng(0).random(unit.max() + 1)[unit] < chance)
    learned = replace(nuisance.prepared.winsorised, weight=rows.weight / chance)
    return _Sample(study, nuisance, index, learned.only(index))


def _strengths(analysis: Analysis, sample: _Sample) -> pd.DataFrame:
    rows, encoding = sample.rows, sample.study.matrix.encoding
    covariates = [each for each in encoding.covariates if not each.grouping and encoding.columns(each.name)]
    covariates.sort(key=lambda each: -sample.relevance[encoding.columns(each.name)].max())
    weight = rows.weight * rows.observed
    long = analysis.exposure.riesz_mean_square(analysis, rows, sample.treatment)
    lines = []
    related = [each for each in covariates if sample.relevance[encoding.columns(each.name)].max() > CHANCE_RELEVANCE]
    for covariate in covariates[: np.clip(len(related), SHOWN, MOST_TRIED)]:
        outcome, treatment = sample.without(covariate)
        noise = _noise_about(np.c_[outcome, sample.outcome], rows.y, rows, weight)
        cf_y, cf_d = gains(
            outcome=_noise_about(outcome, rows.y, rows, weight) / noise,
            weights=long / analysis.exposure.riesz_mean_square(analysis, rows, treatment),
        )
        lines.append((covariate.name, cf_y, cf_d))
    lines.sort(key=lambda line: (-line[1] * line[2], -line[1] - line[2]))
    return pd.DataFrame(lines[:SHOWN], columns=COLUMNS)


@remembered
def benchmarks(analysis: Analysis) -> Table:
    """The strongest covariates' cf_y and cf_d."""
    probe = analysis.origin("Benchmarks").fit.probe()
    if probe is None or probe.nuisance is None or not analysis.outline.encoding.features:
        return Table(pd.DataFrame(columns=COLUMNS))
    return Table(_strengths(analysis, _sample(analysis.exposure, probe.study, probe.nuisance)))
