"""Are there comparable rows in every arm?"""

from contextlib import suppress

import numpy as np
import pandas as pd
from scipy.special import expit

from deconfound.analysis import Analysis, Table, remembered
from deconfound.designs.arms.absences import absences
from deconfound.diagnostics.overlap import BINS, unvaried
from deconfound.errors import DeconfoundError
from deconfound.findings import Finding, finding
from deconfound.fit import BALANCING, ByRow
from deconfound.inference.estimates import Estimates, effective_size
from deconfound.inference.peers import short_of_peers, unrepresented
from deconfound.inference.sampling import Sampling
from deconfound.inference.scores import Scores

QUANTILES = {"score_min": 0, "score_p5": 0.05, "score_median": 0.5, "score_p95": 0.95, "score_max": 1}


@remembered
def overlap(analysis: Analysis) -> Table:
    """Propensity scores and effective sizes by arm. The first finding is the verdict."""
    return _by_arm(analysis, analysis.by_row("overlap()"))


def _tolerated(by_row: ByRow) -> float:
    """The share of the population that may go unrepresented before it could move the estimate by a standard error.

    That is if its effect differed from the others' by as much as the effect and the outcome's noise together.
    """
    scores = by_row.scores
    rows = scores.rows
    share = rows.weight / rows.weight.sum()
    sizes = np.average(scores.contrasted(scores.predicted), 0, rows.weight * scores.population)
    errors = Estimates.of(sizes, share[:, None] * by_row.influence, Sampling.of(rows)).std_errors
    noise = np.average(scores.noise(), weights=rows.weight * rows.observed)
    return float((errors / np.sqrt(sizes**2 + noise + 1e-300)).min())


def _verdict(analysis: Analysis, by_row: ByRow, lacking: np.ndarray) -> list[Finding]:
    """`lacking` is each row's share of the population, if it is short of peers."""
    scores = by_row.arm_scores
    propensity = scores.propensity
    rows = scores.rows
    estimand = analysis.outline.spec.estimand
    tolerated = _tolerated(by_row)
    missed = unrepresented(rows, propensity, estimand, scores.control)
    if rows.chance is not None or missed.sum() <= tolerated:
        return [finding("overlap", share=float(lacking.sum()))]
    others = (
        name for name in ("att", "atc") if unrepresented(rows, propensity, name, scores.control).sum() <= tolerated
    )
    findings = [
        finding(
            "poor_overlap",
            estimand=estimand,
            share=float(lacking.sum()),
            better=next(others, "overlap"),
            weighting=scores.bounded is not None,
        )
    ]
    if analysis.source:
        with suppress(DeconfoundError):  # a streamed file may be gone
            findings += absences(analysis.source.described, rows.weight * scores.population, tolerated)
    return findings


def _by_arm(analysis: Analysis, by_row: ByRow) -> Table:
    scores = by_row.arm_scores
    rows = scores.rows
    treatment = analysis.outline.treatment
    bounded = np.zeros(len(rows.t), bool) if scores.bounded is None else scores.bounded
    lacking = short_of_peers(rows, scores.propensity, analysis.outline.spec.estimand, scores.control)
    lines = []
    for arm in treatment.order:
        own = (rows.t == arm) & rows.observed
        chances = np.quantile(scores.propensity[own, _shown_arm(scores, arm)], list(QUANTILES.values()))
        size = effective_size((rows.weight * by_row.columns[BALANCING])[own])
        lines.append(
            {"arm": treatment.levels[arm], "rows": int(own.sum()), "effective_rows": size}
            | dict(zip(QUANTILES, chances, strict=True))
            | {"weights_bounded": int(bounded[own].sum()), "unsupported_share": lacking[:, arm].sum()}
        )
    table = pd.DataFrame(lines)
    sizes = [[line["effective_rows"], line["rows"], line["arm"]] for line in lines]
    weights = finding("effective_rows", sizes=sizes, treatment=treatment.name, bounded=int(bounded.sum()))
    verdict = _verdict(analysis, by_row, lacking.max(1))
    return Table(table, [*verdict, *unvaried(analysis, scores), weights])


def _shown_arm(scores: Scores, arm: int) -> int:
    """Of two arms, both are described by their chance of treatment; of more, each by its own chance."""
    return scores.treated[0] if len(scores.treated) == 1 else arm


@remembered
def histogram(analysis: Analysis) -> Table:
    """`arm, low, high, share`: of each arm's propensity scores."""
    scores, treatment = analysis.by_row("This plot").arm_scores, analysis.outline.treatment
    rows, edges = scores.rows, np.linspace(0, 1, BINS + 1)
    if np.mean(scores.propensity.min(1) < 0.025) > 0.25:  # else they would all fall in one bar
        edges = expit(np.linspace(-9.3, 9.3, BINS + 1))
    chances = scores.propensity.clip(edges[0], edges[-1])
    parts = {
        treatment.levels[arm]: (chances[rows.t == arm, _shown_arm(scores, arm)], rows.weight[rows.t == arm])
        for arm in treatment.order
    }
    frames = [
        pd.DataFrame({"arm": arm, "low": edges[:-1], "high": edges[1:], "share": share})
        for arm, (values, weight) in parts.items()
        for share in [np.histogram(values, edges, weights=weight / weight.sum())[0]]
    ]
    return Table(pd.concat(frames, ignore_index=True))
