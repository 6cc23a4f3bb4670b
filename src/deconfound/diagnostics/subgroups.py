"""The effect within groups of rows, with intervals that hold for all groups at once."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse
from scipy.special import fdtrc

from deconfound.analysis import Analysis, Table, remembered
from deconfound.errors import DeconfoundError
from deconfound.findings import finding
from deconfound.inference.effects import effect_row
from deconfound.inference.intervals import Estimate
from deconfound.inference.projection import Joint, Projection
from deconfound.inference.scores import Scores
from deconfound.table import parsing
from deconfound.table.encoding import FEWEST_TO_NAME, RARE
from deconfound.table.spec import Names, plain
from deconfound.table.structure import nested

MOST_GROUPS, MOST_NUMBERS, FEWEST_ROWS = 50, 10, 10


def grouping(name: str, column: parsing.Column, style: str) -> tuple[np.ndarray, list[str]]:
    """Each row's group, and the groups' names: the column's levels, or else its quarters."""
    if style == parsing.LEVELS:
        codes, names = parsing.levels(column)
        common = np.bincount(codes[codes >= 0], minlength=len(names)) >= FEWEST_TO_NAME
        if common.sum() > MOST_GROUPS or (len(names) > MOST_GROUPS and not common.any()):
            raise DeconfoundError(f"{name!r} has {len(names):,} levels; subgroups takes at most {MOST_GROUPS}.")
        shown = np.where(common, np.array(names, object), RARE)
        names = sorted(set(shown), key=lambda each: (each == RARE, each))
        codes = np.array([*map(names.index, shown), -1])[codes]
    else:
        values = parsing.numbers(name, column, style)
        present = values[~np.isnan(values)]
        ends = np.unique(present)
        if len(ends) > MOST_NUMBERS:
            ends = np.unique(np.quantile(present, [0.25, 0.5, 0.75, 1], method="lower"))
        codes = np.where(np.isnan(values), -1, ends.searchsorted(values))
        dated = parsing.is_moment(column, style)
        decimals = max(2 - int(np.floor(np.log10(np.diff(ends).min()))), 0) if len(ends) > 1 else 6

        def show(value: float) -> str:
            return str(np.datetime64(int(value), "D")) if dated else f"{round(value, decimals):.15g}"

        lows = [values[codes == k].min() for k in range(len(ends))]
        names = [
            show(low) if low == high else f"{show(low)} to {show(high)}" for low, high in zip(lows, ends, strict=True)
        ]
    return np.where(codes < 0, len(names), codes), [*names, "(missing)"]


def _large_enough(scores: Scores, wanted: np.ndarray) -> bool:
    rows = scores.rows
    seen = wanted & rows.observed
    if scores.propensity is None:
        cells = [seen & (seen.sum() >= 5 * FEWEST_ROWS and len(np.unique(rows.t[seen])) > 2)]
    else:
        cells = [seen & own for own in scores.received.T]
    if np.count_nonzero(scores.population[wanted]) < 3:
        return False
    return all(c.sum() >= FEWEST_ROWS and (rows.cluster is None or len(np.unique(rows.cluster[c])) >= 3) for c in cells)


def homogeneity(estimates: Joint, *, apart: bool) -> float:
    """The p-value of Wald's test that all are equal, which allows for their variances being estimated."""
    differences, count = np.diff(np.eye(len(estimates.values)), axis=0), len(estimates.values) - 1
    gaps = differences @ estimates.values
    wald = gaps @ np.linalg.pinv(differences @ estimates.covariance @ differences.T, hermitian=True) @ gaps
    pooled = len(estimates.df) / (1 / estimates.df).sum()
    # Welch's degrees of freedom where the subgroups share no units, and Hotelling's where they share all.
    freedom = pooled * (count + 2) / 3 if apart else max(pooled - count + 1, 2)
    scale = 1 / (1 + 2 * (count - 1) / (3 * freedom)) if apart else freedom / (freedom + count - 1)
    return float(fdtrc(count, freedom, scale * wald / count))


def subgroups(analysis: Analysis, name: str, codes: np.ndarray, names: list[str]) -> Table:
    """`codes` has each analysed row's place in `names`."""
    scores, level, present = analysis.by_row("subgroups()").scores, analysis.outline.spec.level, np.unique(codes)
    rows, large = scores.rows, np.array([k for k in present if _large_enough(scores, codes == k)], int)
    found: dict[int, dict[int, Estimate]] = {arm: {} for arm in analysis.contrasts}
    chances, apart = [], rows.cluster is None or (rows.crossing is None and nested(rows.cluster, codes))
    if len(large):
        indicators = sparse.csc_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
        projection = Projection(scores, indicators[:, large])
        at, large = np.eye(len(large))[projection.identified], large[projection.identified]
    for arm in found if len(large) else ():
        estimates = projection.contrast(arm, at)
        limit = 1.0 if scores.binary else np.inf
        found[arm] = {k: replace(each, limit=limit) for k, each in zip(large, estimates, strict=True)}
        chances += [homogeneity(estimates, apart=apart)] if len(large) > 1 else []
    joint = level ** (1 / max(len(large) * len(found), 1))  # Sidak's, valid under any correlation
    sizes, unknown = np.bincount(codes, rows.observed).astype(int), Estimate(np.nan, np.nan, np.nan)
    table = pd.DataFrame(
        {"group": names[k], "rows": sizes[k]} | effect_row(contrast, found[arm].get(k, unknown), level, joint)
        for arm, contrast in analysis.contrasts.items()
        for k in present
    )
    table.attrs["by"] = name
    findings = [finding("subgroups_too_few", name=name)]
    if chances:
        p_value = min(min(chances) * len(chances), 1)
        findings = [finding("subgroups_differ" if p_value < 1 - level else "subgroups_alike", name=name, p=p_value)]
    small = len(present) - len(large)
    return Table(table, findings + [finding("subgroups_small", groups=small)] * (small > 0))


def by_values(analysis: Analysis, name: str, column: parsing.Column, style: str | None = None) -> Table:
    """`column` has a value for each input row."""
    analysis.require_interval("subgroups()")
    included = analysis.by_row("subgroups()").roster.included
    if len(column) != len(included):
        raise DeconfoundError(f"Give one group for each of the {len(included):,} input rows.")
    column = column.filter(included)
    style = style or parsing.styles_of(pa.table({name: column}), ())[name]
    return subgroups(analysis, name, *grouping(name, column, style))


def by_name(analysis: Analysis, name: str) -> Table:
    return named_subgroups(analysis, plain(name))


@remembered
def named_subgroups(analysis: Analysis, name: str) -> Table:
    outline = analysis.outline
    analysis.require_interval("subgroups()")
    if name in (plain(outline.treatment.name), plain(outline.outcome.name)):
        raise DeconfoundError("Subgroups must be fixed before treatment, so not by the treatment or the outcome.")
    source = analysis.origin(f"Grouping by the name {name!r}, rather than by values,").study.source
    name = Names(source.columns).find(name, "asked for")
    style = next((covariate.style for covariate in outline.encoding.covariates if covariate.name == name), None)
    return by_values(analysis, name, source.column(name), style)
