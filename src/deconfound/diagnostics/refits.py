"""Checks that train the method afresh on altered data."""

from dataclasses import replace

import numpy as np
import pandas as pd

from deconfound.analysis import Findings, estimates_of, exposures_of
from deconfound.diagnostics.verdict import with_verdict
from deconfound.errors import DeconfoundError, listing
from deconfound.estimators import methods
from deconfound.estimators.fit import Fit
from deconfound.inference.effects import effect_row
from deconfound.inference.intervals import quantile
from deconfound.table.design import HELD_CELLS, Design
from deconfound.table.encoding import Covariate, Encoding, Feature
from deconfound.table.spec import Names
from deconfound.table.study import Study, check_sizes

SUBSETS, SUBSET_SHARE = 3, 0.8


def _some_rows(study: Study, share: float, rng: np.random.Generator) -> Study:
    """A random share of the clusters, in memory, and no more than fit there."""
    outline, (count, columns) = study.outline, study.design.shape
    unit = np.arange(count) if outline.rows.cluster is None else outline.rows.cluster
    wanted = (rng.permutation(unit.max() + 1) < min(share, HELD_CELLS / 2 / (count * columns)) * (unit.max() + 1))[unit]
    return study.only(wanted)


def _with_columns(study: Study, x: np.ndarray, covariates: list[Covariate]) -> Study:
    encoding, rows, names = Encoding(covariates), study.outline.rows, {covariate.name for covariate in covariates}
    if rows.groups is not None:
        kept = [grouping.name in names for grouping in study.outline.encoding.groupings]
        rows = replace(rows, groups=rows.groups[:, kept] if any(kept) else None)
    return replace(
        study, outline=replace(study.outline, encoding=encoding, rows=rows), design=Design.of_matrix(x, encoding)
    )


def _matrix(study: Study) -> np.ndarray:
    return study.design.take(np.arange(study.design.shape[0]))


def _placebo(study: Study, rng: np.random.Generator) -> Study:
    rows = study.outline.rows
    t = rng.permutation(rows.t)
    if rows.cluster is not None:
        of_cluster = rows.t[np.unique(rows.cluster, return_index=True)[1]]
        if (of_cluster[rows.cluster] == rows.t).all():  # whole clusters were treated, so shuffle those
            t = rng.permutation(of_cluster)[rows.cluster]
    return replace(study, outline=replace(study.outline, rows=replace(rows, t=t)))


def _with_noise(study: Study, rng: np.random.Generator) -> Study:
    x = _matrix(study)
    noise = Covariate("(noise)", "point", [], [Feature("(noise)", "number", "", 0.0, 1.0, False)], None)
    return _with_columns(
        study, np.c_[x, rng.standard_normal(len(x), np.float32)], [*study.outline.encoding.covariates, noise]
    )


def _refit(study: Study, method: methods.Method, seed: int, n_jobs: int | None) -> Fit:
    outline = replace(study.outline, spec=replace(study.outline.spec, seed=seed))
    check_sizes(outline.rows, outline.treatment, outline.outcome, 3)
    return methods.run(replace(study, outline=outline), method, n_jobs)


def refute(findings: Findings, study: Study, method: methods.Method, n_jobs: int | None) -> pd.DataFrame:
    spec, lines = study.outline.spec, []
    rng = np.random.default_rng([spec.seed, 1])
    checks = {"placebo treatment": (1.0, _placebo), "random covariate": (1.0, _with_noise)}
    for check in [*checks, *(f"subset {k + 1}" for k in range(SUBSETS))]:
        share, alter = checks.get(check, (SUBSET_SHARE, lambda study, rng: study))
        found = estimates_of(
            _refit(alter(_some_rows(study, share, rng), rng), method, int(rng.integers(2**31)), n_jobs)
        )
        for arm, contrast in findings.contrasts.items():
            each, expected = found[arm], 0.0 if alter is _placebo else findings.estimates[arm].value
            # Stricter than the intervals, or one sound study in twenty would fail its placebo.
            passed = abs(each.value - expected) <= quantile(1 - 0.01 / len(found), each.df) * each.error
            line = (
                {"check": check}
                | effect_row(contrast, each, spec.level)
                | {"expected": expected, "passed": bool(passed)}
            )
            lines.append({name: value for name, value in line.items() if name != "p_value"})
    table = pd.DataFrame(lines)
    if findings.method.kind == "plug-in":
        return with_verdict(
            table.drop(columns="passed"),
            "With no standard errors there is no test. Compare each estimate with `expected`.",
        )
    failed = table["check"][~table["passed"]].unique()
    return with_verdict(
        table,
        f"Failed: {listing(failed)}. The estimate is unstable or its interval too narrow; do not rely on it."
        if len(failed)
        else "All checks passed: a shuffled treatment shows no effect, and neither a random covariate nor "
        "dropping rows moves "
        "the estimate. These checks cannot detect an unmeasured confounder.",
    )


def benchmarks(
    study: Study, method: methods.Method, names: list[str], n_jobs: int | None
) -> dict[int, list[tuple[str, float, float]]]:
    """For each contrast, each named covariate's strength, by fitting without it."""
    seed, covariates = study.outline.spec.seed, study.outline.encoding.covariates
    known = Names([covariate.name for covariate in covariates])
    groups = {name: set(known.expand([name], "benchmark, which must be a covariate")) for name in names}
    if any(len(group) == len(covariates) for group in groups.values()):
        raise DeconfoundError("A benchmark must leave at least one covariate to fit with.")
    study = _some_rows(study, 1.0, np.random.default_rng(seed))
    long, x = exposures_of(_refit(study, method, seed, n_jobs)), _matrix(study)
    found: dict[int, list[tuple[str, float, float]]] = {arm: [] for arm in long}
    for name, group in groups.items():
        kept = [feature.column not in group for feature in study.outline.encoding.features]
        without = _with_columns(study, np.ascontiguousarray(x[:, kept]), [c for c in covariates if c.name not in group])
        for arm, short in exposures_of(_refit(without, method, seed, n_jobs)).items():
            found[arm].append((f"as strong as {name}", *long[arm].gains_over(short)))
    return found
