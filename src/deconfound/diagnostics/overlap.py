"""What the checks of overlap share, between arms and along a dose."""

import numpy as np

from deconfound.analysis import Analysis
from deconfound.findings import Finding, finding
from deconfound.inference.scores import Scores
from deconfound.study.structure import mixed_levels

BINS = 40  # of a histogram


def unvaried(analysis: Analysis, scores: Scores) -> list[Finding]:
    """For each grouping, its levels in which the treatment never varies."""
    rows, findings = scores.rows, []
    levels = () if rows.groups is None else rows.groups.T
    for grouping, level in zip(analysis.outline.encoding.groupings, levels, strict=False):
        if len(fixed := np.flatnonzero(~mixed_levels(level, rows.t)[level])):
            findings.append(
                finding("unvaried", name=grouping.name, levels=len(np.unique(level[fixed])), rows=len(fixed))
            )
    return findings
