"""The effect within groups of rows, with intervals that hold for all groups at once."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from deconfound.analysis import Analysis, Table, remembered
from deconfound.diagnostics.comparison import never_negative
from deconfound.diagnostics.grouping import grouping
from deconfound.errors import DeconfoundError
from deconfound.findings import Finding, finding
from deconfound.fit import ByRow
from deconfound.inference.effects import effect_row, from_logs
from deconfound.inference.estimates import Estimate, Estimates
from deconfound.inference.projection import Projection, headline, indicator_basis
from deconfound.inference.scores import Scores
from deconfound.io import parsing
from deconfound.io.names import Names, plain
from deconfound.study.rows import Rows
from deconfound.study.structure import nested

FEWEST_ROWS = 10  # in each arm, as for a whole study
FEWEST_UNITS = 3  # members or clusters, for a variance
UNKNOWN = Estimate(np.nan, np.nan, np.nan)
RATIO = {"ratio": "estimate", "ratio_low": "ci_low", "ratio_high": "ci_high"}


def large_enough(rows: Rows, scores: Scores, wanted: np.ndarray) -> bool:
    """Has this subgroup members, and on each side of the comparison outcomes enough, in several clusters?"""
    seen = wanted & rows.observed
    if np.count_nonzero(scores.population[wanted]) < FEWEST_UNITS or not scores.varies_in(seen):
        return False
    for side in scores.sides & seen:
        if side.sum() < FEWEST_ROWS * scores.rows_per_comparison:
            return False
        if rows.cluster is not None and len(np.unique(rows.cluster[side])) < FEWEST_UNITS:
            return False
    return True


class Within(NamedTuple):
    """One arm's contrasts on one scale, for the subgroups that have any."""

    scale: str  # "difference", or "ratio" for logarithms
    arm: int
    groups: np.ndarray
    estimates: Estimates
    # From the joint level to each group's `estimate` to `p_value`, where Wald's intervals will not do.
    lines: Callable[[float], list[dict[str, Any]]] | None = None


def _log_ratios(projection: Projection, arm: int, groups: np.ndarray, at: np.ndarray) -> Iterator[Within]:
    """By the delta method, for the groups in which both means are above zero."""
    control = projection.scores.control
    means = projection.coef @ at.T
    defined = means[[arm, control]].min(0) > 1e-6 * np.abs(means).max()
    if defined.any():
        own, other = means[[arm, control]][:, defined]
        arms = np.eye(len(means))
        gradient = arms[arm] / own[:, None] - arms[control] / other[:, None]
        linearised = projection.estimates(gradient[:, :, None] * at[defined, None])
        yield Within("ratio", arm, groups[defined], replace(linearised, values=np.log(own / other)))


def on_subgroups(scores: Scores, codes: np.ndarray) -> tuple[Projection, np.ndarray, np.ndarray] | None:
    """The projection on the subgroups that are large enough; those that it identifies; and their basis points."""
    large = np.array([k for k in np.unique(codes) if large_enough(scores.rows, scores, codes == k)], int)
    if not len(large):
        return None
    projection = Projection(scores, indicator_basis(codes)[:, large])
    if not projection.identified.any():
        return None
    return projection, large[projection.identified], np.eye(len(large))[projection.identified]


def _extrapolated(by_row: ByRow, codes: np.ndarray, done: np.ndarray) -> Iterator[Within]:
    """Subgroups whose outcomes were set aside for their blank confounders get the overall effect, moved by as much as
    their predicted effects differ from everyone's."""
    scores = by_row.scores
    lacking = np.setdiff1d(codes, done) if by_row.as_read else ()
    groups = np.array([k for k in lacking if large_enough(by_row.described, scores, codes == k)], int)
    if not len(groups):
        return
    population = scores.rows.weight * scores.population
    overall = headline(scores)
    for column, arm in enumerate(scores.treated):
        effects = scores.predicted[:, arm] - scores.predicted[:, scores.control]
        effects = effects - np.average(effects, weights=population)
        gaps = np.bincount(codes, population * effects)[groups] / np.bincount(codes, population)[groups]
        copies = overall.take(np.full(len(groups), column))
        yield Within("extrapolated", arm, groups, replace(copies, values=copies.values + gaps))


def projected(analysis: Analysis, codes: np.ndarray, *, ratios: bool) -> Iterator[Within]:
    """The subgroups' contrasts of any design that has `Scores`."""
    by_row = analysis.by_row("subgroups()")
    groups = np.zeros(0, int)
    if found := on_subgroups(by_row.scores, codes):
        projection, groups, at = found
        for arm in analysis.contrasts:
            yield Within("difference", arm, groups, projection.contrast(arm, at))
            if ratios:
                yield from _log_ratios(projection, arm, groups, at)
    yield from _extrapolated(by_row, codes, groups)


def _interaction(analysis: Analysis, parts: list[Within], *, independent: bool) -> dict[int, float]:
    """By arm, the p-value that all subgroups are alike, with Bonferroni's correction for the arms."""
    tested = [each for each in parts if len(each.groups) > 1]
    arms = len(analysis.contrasts)
    return {each.arm: min(each.estimates.p_all_equal(independent=independent) * arms, 1) for each in tested}


def _lines(parts: list[Within], level: float, joint: float, limit: float) -> dict[tuple[int, int], dict[str, Any]]:
    """By arm and group."""
    found: dict[tuple[int, int], dict[str, Any]] = {}
    for part in parts:
        wald = (effect_row("", replace(each, limit=limit), level, joint) for each in part.estimates)
        lines = part.lines(joint) if part.lines else wald
        found |= {(part.arm, k): line for k, line in zip(part.groups, lines, strict=True)}
    return found


def _verdict(name: str, level: float, differences: dict[int, float], ratios: dict[int, float]) -> list[Finding]:
    if not differences:
        return [finding("subgroups_too_few", name=name)]
    p = min(differences.values())
    findings = [finding("subgroups_differ" if p < 1 - level else "subgroups_alike", name=name, p=p)]
    if ratios:
        findings.append(finding("subgroup_ratios", p=min(ratios.values())))
    return findings


def subgroups(analysis: Analysis, name: str, codes: np.ndarray, names: list[str]) -> Table:
    """`codes` has each analysed row's place in `names`."""
    by_row = analysis.by_row("subgroups()")
    rows = by_row.described
    level = analysis.outline.spec.level
    with_ratios = "subgroup_ratios" in analysis.design.questions and never_negative(analysis)
    parts: dict[str, list[Within]] = {"difference": [], "extrapolated": [], "ratio": []}
    for part in analysis.design.subgroup_contrasts(codes, ratios=with_ratios):
        parts[part.scale].append(part)

    independent = rows.cluster is None or (rows.crossing is None and nested(rows.cluster, codes))
    p_difference = _interaction(analysis, parts["difference"], independent=independent)
    p_ratio = _interaction(analysis, parts["ratio"], independent=independent)
    shown = parts["difference"] + parts["extrapolated"]
    joint = level ** (1 / max(sum(len(each.groups) for each in shown), 1))  # Šidák's, valid under any correlation
    differences = _lines(shown, level, joint, 1.0 if by_row.scores.binary else np.inf)
    logs = _lines(parts["ratio"], level, joint, np.inf)

    unknown = effect_row("", UNKNOWN, level)
    sizes = np.bincount(codes, rows.observed).astype(int)
    present = np.unique(codes)
    lines = []
    for arm, contrast in analysis.contrasts.items():
        tallies = analysis.design.subgroup_counts(codes, arm)
        for k in present:
            line = {"group": names[k], "rows": sizes[k]} | unknown | differences.get((arm, k), {})
            line |= {"contrast": contrast, "p_interaction": p_difference.get(arm, np.nan)}
            if with_ratios:
                ratio = from_logs(logs.get((arm, k), unknown))
                line |= {column: ratio[source] for column, source in RATIO.items()}
                line["p_interaction_ratio"] = p_ratio.get(arm, np.nan)
            lines.append(line | {column: each[k] for column, each in tallies.items()})
    table = pd.DataFrame(lines)
    table.attrs["by"] = name

    findings = _verdict(name, level, p_difference, p_ratio)
    if parts["extrapolated"]:
        findings.append(finding("subgroups_extrapolated", groups=len(parts["extrapolated"][0].groups)))
    if small := len(present) - len({k for _, k in differences}):
        findings.append(finding("subgroups_small", groups=small))
    return Table(table, findings)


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
    """By a column of the data. A saved result answers for those that were asked about, in any letter case."""
    if analysis.source:
        return named_subgroups(analysis, Names(analysis.source.study.source.columns).find(name, "asked for"))
    prefix = f"{named_subgroups.__name__}: "
    asked = {each.frame.attrs["by"]: each for key, each in analysis.tables.items() if key.startswith(prefix)}
    exact = name in asked or any(each.name == name for each in analysis.outline.encoding.covariates)
    found = [each for by, each in asked.items() if by == name or (not exact and plain(by) == plain(name))]
    return found[0] if len(found) == 1 else named_subgroups(analysis, name)


@remembered
def named_subgroups(analysis: Analysis, name: str) -> Table:
    outline = analysis.outline
    analysis.require_interval("subgroups()")
    if name in (outline.treatment.name, outline.outcome.name):
        raise DeconfoundError("Subgroups must be fixed before treatment, so not by the treatment or the outcome.")
    source = analysis.origin(f"Grouping by the name {name!r}, rather than by values,").study.source
    style = next((covariate.style for covariate in outline.encoding.covariates if covariate.name == name), None)
    return by_values(analysis, name, source.column(name), style)
