"""Checks that train the method afresh on altered data."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis, Table, remembered
from deconfound.diagnostics.sensitivity import BiasBound
from deconfound.errors import DeconfoundError
from deconfound.findings import finding
from deconfound.fit import Fit
from deconfound.inference.effects import effect_row
from deconfound.io.names import Names
from deconfound.study.encoding import Covariate, Encoding, Feature
from deconfound.study.loading import check_sizes
from deconfound.study.matrix import HELD_CELLS, Matrix
from deconfound.study.study import Study

PLACEBO = "placebo treatment"
SUBSETS = 3
SUBSET_SHARE = 0.8  # as in DoWhy's refuter
FALSE_ALARMS = 0.01  # for each check. At the intervals' 5%, one sound study in twenty would fail its placebo
# With so many rows, halves train well enough that two fits in two folds measure a covariate as one in five folds does,
# and cost less.
HALVED_BENCHMARK_ROWS = 10_000
FEWEST_IN_ARM = 3  # for a variance


def _some_rows(study: Study, share: float, rng: np.random.Generator) -> Study:
    """A random share of the clusters, in memory, and no more than fit there."""
    count, columns = study.matrix.shape
    unit = np.arange(count) if study.rows.cluster is None else study.rows.cluster
    share = min(share, HELD_CELLS / 2 / (count * max(columns, 1)))
    units = unit.max() + 1
    return study.only(rng.permutation(units)[unit] < share * units)


def _with_columns(study: Study, x: np.ndarray, covariates: list[Covariate]) -> Study:
    encoding, rows = Encoding(covariates), study.rows
    if rows.groups is not None:
        names = {covariate.name for covariate in covariates}
        kept = [grouping.name in names for grouping in study.outline.encoding.groupings]
        rows = replace(rows, groups=rows.groups[:, kept] if any(kept) else None)
    return replace(
        study, outline=replace(study.outline, encoding=encoding), rows=rows, matrix=Matrix.of_matrix(x, encoding)
    )


def _placebo(study: Study, rng: np.random.Generator) -> Study:
    rows = study.rows
    donor = rng.permutation(len(rows.t))
    if rows.cluster is not None:
        first = np.unique(rows.cluster, return_index=True)[1]
        if (rows.t[first][rows.cluster] == rows.t).all():  # whole clusters were treated, so shuffle those
            donor = rng.permutation(first)[rows.cluster]
    return replace(
        study, rows=replace(rows, t=rows.t[donor], chance=None if rows.chance is None else rows.chance[donor])
    )


def _with_noise(study: Study, rng: np.random.Generator) -> Study:
    x = study.matrix.take(np.arange(study.matrix.shape[0]))
    noise = Covariate("(noise)", "point", [], [Feature("(noise)", "number", "", 0.0, 1.0, False)], None)
    return _with_columns(
        study, np.c_[x, rng.standard_normal(len(x), np.float32)], [*study.outline.encoding.covariates, noise]
    )


def _refit(analysis: Analysis, study: Study, seed: int, *, quick: bool = False) -> Fit:
    outline = replace(study.outline, spec=replace(study.outline.spec, seed=seed))
    check_sizes(study.rows, outline.treatment, outline.outcome, FEWEST_IN_ARM)
    estimator = analysis.origin("A refit").estimator
    fit = estimator.quick_fit if quick and estimator.quick_fit else estimator.fit
    return fit(replace(study, outline=outline, headline_only=True), analysis.n_jobs)


def _alterations(study: Study, rng: np.random.Generator) -> Iterator[tuple[str, Study]]:
    yield PLACEBO, _placebo(_some_rows(study, 1, rng), rng)
    yield "random covariate", _with_noise(_some_rows(study, 1, rng), rng)
    for k in range(SUBSETS):
        yield f"subset {k + 1}", _some_rows(study, SUBSET_SHARE, rng)


@remembered
def refute(analysis: Analysis) -> Table:
    study = analysis.origin("refute()").study
    spec = analysis.outline.spec
    rng = np.random.default_rng([spec.seed, 1])
    lines = []
    for check, altered in _alterations(study, rng):
        found = _refit(analysis, altered, int(rng.integers(2**31)), quick=True).answer.means[0].differences()
        for arm, contrast in analysis.contrasts.items():
            expected = 0.0 if check == PLACEBO else analysis.estimates[arm].value
            low, high = found[arm].interval(1 - FALSE_ALARMS / len(found))
            line = {"check": check} | effect_row(contrast, found[arm], spec.level)
            lines.append(line | {"expected": expected, "passed": low <= expected <= high})
    table = pd.DataFrame(lines).drop(columns="p_value")
    if not analysis.has_interval:
        return Table(table.drop(columns="passed"), [finding("refutation_untested")])
    failed = table["check"][~table["passed"]].unique().tolist()
    return Table(table, [finding("refuted", checks=failed) if failed else finding("not_refuted")])


def _bounds(fit: Fit) -> dict[int, BiasBound]:
    return {arm: BiasBound.of(each, fit.rows, arm) for arm, each in fit.answer.means[0].differences().items()}


def _without(study: Study, names: set[str]) -> Study:
    encoding = study.outline.encoding
    kept = np.flatnonzero([feature.column not in names for feature in encoding.features])
    x = study.matrix.take(np.arange(study.matrix.shape[0]), kept)
    return _with_columns(study, x, [each for each in encoding.covariates if each.name not in names])


def _comparable(first: Fit, second: Fit) -> bool:
    """On the same rows and folds, two fits' noise cancels in the comparison."""
    same_rows = len(first.rows.scores.residual) == len(second.rows.scores.residual)
    return same_rows and np.array_equal(np.asarray(first.rows.scores.folds), np.asarray(second.rows.scores.folds))


@remembered
def refitted_benchmarks(analysis: Analysis, *names: str) -> Table:
    """`arm, covariate, cf_y, cf_d`: each named covariate's strength, by fitting without it."""
    origin = analysis.origin("A benchmark")
    seed = analysis.outline.spec.seed
    covariates = [covariate.name for covariate in analysis.outline.encoding.covariates]
    groups = {name: set(Names(covariates).expand([name], "benchmark, which must be a covariate")) for name in names}
    if any(len(group) == len(covariates) for group in groups.values()):
        raise DeconfoundError("A benchmark must leave at least one covariate to fit with.")
    study = _some_rows(origin.study, 1, np.random.default_rng(seed))
    long = origin.fit
    folds = long.rows.scores.folds
    quick = len(study.rows.t) >= HALVED_BENCHMARK_ROWS and folds is not None and len(folds) * (folds.max() + 1) > 4
    lines = []
    for name, group in groups.items():
        short = _refit(analysis, _without(study, group), seed, quick=quick)
        if not _comparable(long, short):
            long = _refit(analysis, study, seed, quick=quick)
        with_them = _bounds(long)
        lines += [(arm, name, *with_them[arm].gains_over(without)) for arm, without in _bounds(short).items()]
    return Table(pd.DataFrame(lines, columns=["arm", "covariate", "cf_y", "cf_d"]))
