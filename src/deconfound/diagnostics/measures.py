"""The covariates' means by arm, and how far apart they are before and after adjustment, from one pass over the rows.

A number is measured among the rows that have it. A level is a share of all rows, in which blanks are a level too.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from deconfound.analysis import Analysis, NotApplicable, Table, remembered
from deconfound.diagnostics.grouping import MISSING
from deconfound.inference.estimates import effective_size
from deconfound.study.encoding import FEWEST_TO_NAME, RARE, Covariate, Encoding
from deconfound.study.mapping import over_rows

OTHER = "(other levels)"
ALL = "(all levels)"
EVERYONE = "all"  # in place of a group's number
COUNT, SAMPLING, BEFORE, AFTER = range(4)  # the weights that the rows are summed under; any others follow
ONE = -1  # stands for a column of ones, after the matrix's own


@dataclass(frozen=True)
class Measure:
    """A sum of the matrix's columns, with the two-valued ones read as 0 and 1."""

    column: str
    level: str
    kind: str  # a feature's
    label: str  # in `balance()`; empty for a level that the others imply
    parts: dict[int, int]
    share: bool = True


def _measures(covariate: Covariate, places: list[int]) -> list[Measure]:
    """`places` has its columns in the matrix. The level that has no column is one less all the others."""
    name = covariate.name
    found = []
    rare = {}
    rest = {ONE: 1}
    for j, feature in zip(places, covariate.features, strict=True):
        if feature.kind in ("level", "missing"):
            rest[j] = -1
        if feature.kind == "level" and feature.level in covariate.rare:
            rare[j] = 1
        elif feature.measured:
            level = MISSING if feature.kind == "missing" else feature.level
            found.append(Measure(name, level, feature.kind, feature.label, {j: 1}, feature.binary))
    indicated = {feature.level for feature in covariate.features if feature.kind == "level"}
    others = [level for level in covariate.levels if level not in indicated]
    label = f"{name} = {RARE}" if rare else ""
    if others and covariate.rare.issuperset(others):
        rare = {j: rare.get(j, 0) + rest[j] for j in rest}
    elif others:
        found.append(Measure(name, others[0] if len(others) == 1 else OTHER, "level", "", rest))
    judged_as_a_whole = not covariate.common and any(feature.kind == "code" for feature in covariate.features)
    if rare and not judged_as_a_whole:
        found.append(Measure(name, RARE, "level", label, rare))
    return found


def _sums(
    groups: int, signs: np.ndarray, binary: np.ndarray, x: np.ndarray, group: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    out = np.zeros((1, groups, weights.shape[1] + 1, x.shape[1] + 1))
    for k in range(groups):
        own = x[group == k] * signs
        weight = weights[group == k]
        np.copyto(own, own > 0, where=binary)
        out[0, k, :-1] = np.c_[weight.T @ own, weight.sum(0)]
        out[0, k, -1, :-1] = weight[:, SAMPLING] @ np.square(own, out=own)
    return out


@dataclass(frozen=True)
class Sums:
    """(group, weight, measure)"""

    totals: np.ndarray
    present: np.ndarray  # the weights of the rows that have a value
    squares: np.ndarray  # (group, measure), under the sampling weight

    @property
    def means(self) -> np.ndarray:
        return self.totals / np.where(self.present > 1e-9 * self.present.max(2, keepdims=True), self.present, np.nan)

    @property
    def variances(self) -> np.ndarray:
        return (self.squares / self.present[:, SAMPLING].clip(1e-300) - self.means[:, SAMPLING] ** 2).clip(0)

    def pooled(self) -> "Sums":
        """As one group."""
        return Sums(*(each.sum(0, keepdims=True) for each in (self.totals, self.present, self.squares)))


def _summed(analysis: Analysis, measures: list[Measure], group: np.ndarray, weights: np.ndarray) -> Sums:
    matrix = analysis.origin("balance()").described.matrix
    features = matrix.encoding.features
    signs = np.sign([each.scale for each in features])
    binary = np.array([each.binary for each in features])
    jobs = [(partial(_sums, int(group.max()) + 1, signs, binary), None)]
    parts = over_rows("Balance", matrix, jobs, [group, weights], analysis.n_jobs)
    sums = np.sum([values.sum(0) for *_, values in parts], 0)
    blanks = {feature.column: j for j, feature in enumerate(features) if feature.kind == "missing"}

    def combined(loadings: list[dict[int, int]]) -> np.ndarray:
        cells = np.array([(j % sums.shape[2], m, sign) for m, each in enumerate(loadings) for j, sign in each.items()])
        matrix = sparse.csr_array((cells[:, 2], (cells[:, 0], cells[:, 1])), (sums.shape[2], len(loadings)))
        return (sums.reshape(-1, sums.shape[2]) @ matrix).reshape(*sums.shape[:2], -1)

    totals = combined([each.parts for each in measures])
    present = combined(
        [{ONE: 1} | ({} if each.share or each.column not in blanks else {blanks[each.column]: -1}) for each in measures]
    )
    return Sums(
        totals[:, :-1], present[:, :-1], np.where([m.share for m in measures], totals[:, SAMPLING], totals[:, -1])
    )


def _as_a_whole(level: np.ndarray, weight: np.ndarray, signed: np.ndarray) -> float:
    """For a column of many levels, the largest imbalance that any scoring of them has, less what chance gives.

    `signed` has each row's part in a difference of means. For two arms the measure is Yang and Dalton's, "A Unified
    Approach to Measuring the Effect Size between Two Groups Using SAS".
    """
    sizes = np.bincount(level, weight) / weight.sum() + 1e-100
    total, squares, fourths = (np.bincount(level, signed**power) for power in (1, 2, 4))
    excess = (total**2 - squares) @ (1 / sizes)
    chance = np.sqrt(2 * (squares**2 - fourths).clip(0) @ sizes**-2.0)
    return float(np.sqrt(excess)) if excess > 2 * chance else 0.0


def groups_of(analysis: Analysis) -> tuple[np.ndarray, list[str], np.ndarray]:
    """Each row's arm or quarter of the doses, their names, and the rows' sampling weights."""
    rows = analysis.by_row("Describing the rows").scores.rows
    codes, names = analysis.exposure.strata(rows.t)
    return codes.astype(np.int8), names, rows.weight if analysis.design.weighted else np.ones(len(codes))


def _in_own_units(encoding: Encoding, measures: list[Measure]) -> np.ndarray:
    """Each measure's centre and scale."""
    features = (None if each.share else encoding.features[min(each.parts)] for each in measures)
    return np.array([(0, 1) if each is None else (each.centre, abs(each.scale)) for each in features], float).T


def _unbiased(sums: Sums, weights: list[np.ndarray], share: np.ndarray) -> np.ndarray:
    """(group, measure): a number's variance times n / (n - 1), where n is the effective number of rows."""
    efficiency = np.array([effective_size(each) / len(each) for each in weights])
    sizes = efficiency[:, None] * sums.present[:, COUNT]
    return sums.variances * np.where(share, 1, sizes / np.maximum(sizes - 1, 1))


@remembered
def measured(analysis: Analysis) -> Table:
    """For each measure: `rows_k, mean_k, sd_k` of each group and of EVERYONE; `before_k, after_k` of each contrast's
    arm; and `weighted_k`, its mean in each of the design's `table1_weights`."""
    encoding = analysis.origin("balance()").study.outline.encoding
    if not encoding.features:
        raise NotApplicable("This study has no covariates to balance or describe.")
    measures = [m for covariate in encoding.covariates for m in _measures(covariate, encoding.columns(covariate.name))]
    share = np.array([each.share for each in measures])
    group, names, weight = groups_of(analysis)
    parts = analysis.exposure.balance_weights(analysis.by_row("balance()"), weight)
    others = analysis.design.table1_weights()
    sampling = weight / weight.sum()
    weights = np.column_stack([np.ones(len(group)), sampling, parts, *(sampling * each for each in others.values())])
    sums = _summed(analysis, measures, group, weights)
    everyone = sums.pooled()
    variances = _unbiased(sums, [weight[group == k] for k in range(len(names))], share)

    columns: dict[str, Any] = {
        name: [getattr(m, name) for m in measures] for name in ("column", "level", "kind", "label", "share")
    }
    centre, scale = _in_own_units(encoding, measures)
    counts = np.where(share, sums.totals[:, COUNT], sums.present[:, COUNT]).round()
    shown = np.where(share | (counts >= FEWEST_TO_NAME), 1, np.nan)  # a mean of fewer rows gives them away
    shown_for_all = np.where(counts > 0, shown, 1).prod(0)  # and so would the rest of the line, by subtraction
    described: list[tuple] = [(k, counts[k], sums.means[k], variances[k], shown[k]) for k in range(len(names))]
    described.append(
        (EVERYONE, counts.sum(0), everyone.means[0], _unbiased(everyone, [weight], share)[0], shown_for_all)
    )
    for key, count, means, variance, mask in described:
        columns[f"rows_{key}"] = count
        columns[f"mean_{key}"] = mask * (centre + scale * means[SAMPLING])
        columns[f"sd_{key}"] = mask * scale * np.sqrt(variance)
    for k, means in enumerate(everyone.means[0, AFTER + 1 :]):
        columns[f"weighted_{k}"] = shown_for_all * (centre + scale * means)
    for arm in analysis.contrasts:
        columns[f"before_{arm}"], columns[f"after_{arm}"] = analysis.exposure.imbalances(sums, variances, share, arm)
    table = pd.concat([pd.DataFrame(columns), *_wholes(analysis, group, weight, parts)], ignore_index=True)
    table.attrs = {"groups": list(names), "rows": np.bincount(group).tolist(), "weighted": list(others)}
    return Table(table)


def _wholes(analysis: Analysis, group: np.ndarray, weight: np.ndarray, parts: np.ndarray) -> list[pd.DataFrame]:
    """A line for each column that has too many levels for each to be a measure."""
    matrix = analysis.origin("balance()").described.matrix
    coded = [j for j, feature in enumerate(matrix.encoding.features) if feature.kind == "code"]
    lines = []
    for j, codes in zip(coded, matrix.take(np.arange(len(group)), np.array(coded)).T if coded else (), strict=True):
        name = matrix.encoding.features[j].column
        line = {"column": name, "level": ALL, "kind": "code", "label": f"{name} {ALL}", "share": False}
        for arm in analysis.contrasts:
            sign = analysis.exposure.signs(group, arm)
            before, after = (_as_a_whole(codes.astype(int) + 1, weight, sign * part) for part in parts.T)
            line |= {f"before_{arm}": before, f"after_{arm}": after}
        lines.append(pd.DataFrame([line]))
    return lines
