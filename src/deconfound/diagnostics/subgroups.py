"""The effect within groups of rows, with intervals that hold for all groups at once."""

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from deconfound.diagnostics.verdict import with_verdict
from deconfound.errors import DeconfoundError
from deconfound.estimators.aipw.correction import ArmScores
from deconfound.estimators.dose.correction import DoseScores
from deconfound.estimators.matching.matched import Matched
from deconfound.inference.effects import effect_row
from deconfound.inference.intervals import Estimate, by_unit, clusterings
from deconfound.table import parsing
from deconfound.table.rows import Rows

MOST_GROUPS, MOST_NUMBERS, FEWEST_ROWS = 50, 10, 10


def grouping(name: str, column: parsing.Column, style: str) -> tuple[np.ndarray, list[str]]:
    """Each row's group, and the groups' names: the column's levels, or else its quarters."""
    if style == parsing.LEVELS:
        codes, names = parsing.levels(column)
        if len(names) > MOST_GROUPS:
            raise DeconfoundError(f"{name!r} has {len(names):,} levels; subgroups takes at most {MOST_GROUPS}.")
        codes, names = np.r_[np.argsort(np.argsort(names)), -1][codes], sorted(names)
    else:
        values = parsing.numbers(name, column, style)
        present = values[~np.isnan(values)]
        ends = np.unique(present)
        if len(ends) > MOST_NUMBERS:
            ends = np.unique(np.quantile(present, [0.25, 0.5, 0.75, 1], method="lower"))
        codes = np.where(np.isnan(values), -1, ends.searchsorted(values))
        dated = style not in parsing.PATTERNS or parsing.is_date(column)
        decimals = max(2 - int(np.floor(np.log10(np.diff(ends).min()))), 0) if len(ends) > 1 else 6

        def show(value: float) -> str:
            return str(np.datetime64(int(value), "D")) if dated else f"{round(value, decimals):.15g}"

        lows = [values[codes == k].min() for k in range(len(ends))]
        names = [
            show(low) if low == high else f"{show(low)} to {show(high)}" for low, high in zip(lows, ends, strict=True)
        ]
    return np.where(codes < 0, len(names), codes), [*names, "(missing)"]


def _large_enough(scores: ArmScores | DoseScores | Matched, wanted: np.ndarray) -> bool:
    rows = scores.rows
    seen = wanted & rows.observed
    if isinstance(scores, DoseScores):
        cells = [seen] if seen.sum() >= 5 * FEWEST_ROWS and len(np.unique(rows.t[seen])) > 2 else [seen & False]
    else:
        cells = [seen & (rows.t == arm) for arm in range(scores.propensity.shape[1])]
    return all(c.sum() >= FEWEST_ROWS and (rows.cluster is None or len(np.unique(rows.cluster[c])) >= 3) for c in cells)


def _correlation(rows: Rows, parts: dict, codes: np.ndarray, arm: int) -> np.ndarray:
    """Of the subgroups' estimates, which share the clusters that they cut across."""
    if rows.cluster is None:
        return np.eye(len(parts))
    influence = {k: part.rows.weight * part.linearised(arm).influence for k, part in parts.items()}
    sums = [
        np.stack([np.bincount(cluster[codes == k], each, cluster.max() + 1) for k, each in influence.items()], 1)
        for cluster in clusterings(rows)
        if cluster is not None
    ]
    units = by_unit(sums)
    units = units / (np.linalg.norm(units, axis=0) + 1e-300)
    return units.T @ units


def _homogeneity(estimates: list[Estimate], correlation: np.ndarray) -> float:
    """The p-value of Wald's test that all are equal, which allows for their variances being estimated."""
    values, errors, df = np.array([(each.value, each.error, each.df) for each in estimates]).T
    differences, count = np.diff(np.eye(len(values)), axis=0), len(values) - 1
    covariance = differences @ (correlation * np.outer(errors, errors)) @ differences.T
    wald = differences @ values @ np.linalg.pinv(covariance, hermitian=True) @ differences @ values
    pooled = len(df) / (1 / df).sum()
    # Welch's degrees of freedom where the subgroups share no units, and Hotelling's where they share all.
    apart = np.allclose(correlation, np.eye(len(df)))
    freedom = pooled * (count + 2) / 3 if apart else max(pooled - count + 1, 2)
    scale = 1 / (1 + 2 * (count - 1) / (3 * freedom)) if apart else freedom / (freedom + count - 1)
    return float(fdtrc(count, freedom, scale * wald / count))


def subgroups(
    scores: ArmScores | DoseScores | Matched,
    contrasts: dict[int, str],
    name: str,
    codes: np.ndarray,
    names: list[str],
    level: float,
) -> pd.DataFrame:
    parts = {k: scores.only(codes == k) for k in np.unique(codes) if _large_enough(scores, codes == k)}
    found = {k: parts[k].estimates() if k in parts else {} for k in np.unique(codes)}
    joint = level ** (1 / max(sum(map(len, found.values())), 1))  # Sidak's, valid under any correlation
    unknown = Estimate(np.nan, np.nan, np.nan)
    table = pd.DataFrame(
        {"group": names[k], "rows": int((scores.rows.observed & (codes == k)).sum())}
        | effect_row(contrast, each.get(arm, unknown), level, joint)
        for arm, contrast in contrasts.items()
        for k, each in found.items()
    )
    parts = {k: part for k, part in parts.items() if found[k]}
    chances = [
        _homogeneity([found[k][arm] for k in parts], _correlation(scores.rows, parts, codes, arm))
        for arm in (contrasts if len(parts) > 1 else ())
    ]
    verdict = f"Too few groups of {name} have enough rows to be compared."
    if chances:
        p_value = min(min(chances) * len(chances), 1)
        claim = "The effect differs" if p_value < 1 - level else "There is no evidence that the effect differs"
        verdict = f"{claim} between groups of {name} ({'p < 0.001' if p_value < 0.001 else f'p = {p_value:.3f}'})."
    if small := sum(not each for each in found.values()):
        verdict += f" {small} groups are too small, in some arm, for an estimate."
    table.attrs["by"] = name
    return with_verdict(table, verdict)
