"""Are there comparable rows in every arm, or at every dose?"""

import numpy as np
import pandas as pd

from deconfound.diagnostics.verdict import with_verdict
from deconfound.errors import DeconfoundError
from deconfound.estimators.aipw.correction import ArmScores
from deconfound.estimators.dose.correction import DoseScores
from deconfound.estimators.matching.matched import Matched
from deconfound.inference.intervals import effective_size
from deconfound.inference.peers import short_of_peers
from deconfound.inference.support import Support
from deconfound.table.structure import mixed_levels
from deconfound.table.study import Outline

TOLERATED = 0.1  # share of the population that may be short of peers


def refuse_separation(outline: Outline, propensity: np.ndarray, in_sample_columns: int = 0) -> None:
    """Refuse if the scores set an arm wholly apart. A model fitted on these very rows can do that by chance."""
    t = outline.rows.t
    for arm, level in enumerate(outline.treatment.levels):
        own, others = propensity[t == arm, arm], propensity[t != arm, arm]
        if min(len(own), len(others)) >= 10 + 5 * in_sample_columns and own.min() > others.max():
            raise DeconfoundError(
                f"The arms do not overlap at all: the covariates tell without error who has {outline.treatment.name} = "
                f"{level}, so no rows are comparable. Exclude any covariate that records the treatment or its result."
            )


def refuse_determined_dose(outline: Outline, scores: DoseScores) -> None:
    if np.var(scores.score - scores.expected) < 0.002 * np.var(scores.score):
        raise DeconfoundError(
            f"The covariates determine the dose {outline.treatment.name!r}, so there is no overlap: no comparable rows "
            "had different doses. Exclude any covariate that records the dose or its result."
        )


def unsupported(scores: ArmScores | Matched, estimand: str) -> float:
    return float(short_of_peers(scores.rows, scores.propensity, estimand, scores.control).max(1).sum())


def overlap_warning(scores: ArmScores | Matched) -> str | None:
    if (share := unsupported(scores, scores.estimand)) <= TOLERATED:
        return None
    better = next((name for name in ("att", "atc") if unsupported(scores, name) <= TOLERATED), "overlap")
    who = {"att": "the effect on the treated, the ATT", "atc": "the effect on the untreated, the ATC"}
    return (
        f"Poor overlap: the data do not support the {scores.estimand.upper()}. {share:.0%} of its population have "
        "almost no comparable rows in another arm, so their effect is extrapolated and the interval may miss. The "
        f"data do support {who.get(better, 'the effect where the arms overlap')}: estimand={better!r}"
        f"{' with method=' + repr('auto') if better == 'overlap' and isinstance(scores, Matched) else ''}."
    )


def _unvaried(outline: Outline) -> str:
    """A sentence for each grouping with levels in which the treatment never varies."""
    rows, sentences = outline.rows, []
    for grouping, level in zip(outline.encoding.groupings, () if rows.groups is None else rows.groups.T, strict=False):
        if len(fixed := np.flatnonzero(~mixed_levels(level, rows.t)[level])):
            sentences.append(
                f" In {len(np.unique(level[fixed])):,} levels of {grouping.name}, with {len(fixed):,} rows, the "
                "treatment never varies: they stay in the population, and their effect is extrapolated."
            )
    return "".join(sentences)


def arm_overlap(outline: Outline, scores: ArmScores | Matched) -> pd.DataFrame:
    rows, lines = scores.rows, []
    weight = rows.weight * scores.balancing
    bounded = scores.bounded() if isinstance(scores, ArmScores) else np.zeros(len(weight), bool)
    lacking = short_of_peers(rows, scores.propensity, scores.estimand, scores.control).sum(0)
    two = len(outline.treatment.levels) == 2
    for arm in outline.treatment.order:
        own = (rows.t == arm) & rows.observed
        quantiles = np.quantile(scores.propensity[own, 1 - scores.control if two else arm], [0, 0.05, 0.5, 0.95, 1])
        lines.append(
            {
                "arm": outline.treatment.levels[arm],
                "rows": int(own.sum()),
                "effective_rows": effective_size(weight[own]),
            }
            | dict(zip(["score_min", "score_p5", "score_median", "score_p95", "score_max"], quantiles, strict=True))
            | {"weights_bounded": int(bounded[own].sum()), "unsupported_share": lacking[arm]}
        )
    table = pd.DataFrame(lines)
    sizes = "; ".join(
        f"{line['effective_rows']:,.0f} of {line['rows']:,} with {outline.treatment.name} = {line['arm']}"
        for line in lines
    )
    verdict = overlap_warning(scores) or (
        f"Overlap is adequate: {unsupported(scores, scores.estimand):.0%} of the population lack comparable rows in "
        "another arm."
    )
    verdict += _unvaried(outline)
    return with_verdict(
        table, f"{verdict} Effective rows after weighting: {sizes}. Weights bounded: {bounded.sum():,}."
    )


def supported_range(support: Support) -> str:
    """The longest run of supported doses, in words."""
    doses = support.grid()
    flags = np.r_[False, support(doses) & (doses != support.atom), False]
    starts, stops = np.flatnonzero(np.diff(flags.astype(int))).reshape(-1, 2).T
    if not len(starts):
        return ""
    longest = np.argmax(stops - starts)
    low, high = doses[starts[longest]], doses[stops[longest] - 1]
    digits = 3 + int(np.log10(max(abs(low), abs(high)) / (np.ptp(doses)) + 1))
    return f"from {low:,.{digits}g} to {high:,.{digits}g}" if high < 1000 else f"from {low:,.0f} to {high:,.0f}"


def support_warning(scores: DoseScores, support: Support) -> str | None:
    share = 1 - np.average(support(scores.rows.t), weights=scores.rows.weight)
    if share <= 0.25:
        return None
    where = supported_range(support)
    return (
        f"Poor overlap: {share:.0%} of rows had a dose that few comparable rows had, so much of the curve, and its "
        "average slope, rest on extrapolation. "
        + (f"The data support doses {where}." if where else "No dose is well supported.")
    )


def dose_overlap(outline: Outline, scores: DoseScores, support: Support) -> pd.DataFrame:
    verdict = support_warning(scores, support) or (
        f"The data support doses {supported_range(support)}: each has at least 20 rows near it, of kinds that cover at "
        "least half of the population."
    )
    return with_verdict(support.table(), verdict + _unvaried(outline))
