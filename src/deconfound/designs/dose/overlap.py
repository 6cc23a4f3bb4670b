"""Are there comparable rows at every dose?"""

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis, Table, remembered
from deconfound.designs.dose.record import curve_of
from deconfound.diagnostics.overlap import BINS, unvaried
from deconfound.findings import finding
from deconfound.inference.support import Support

TOLERATED = 0.25  # the share of the rows that may have an unsupported dose: the two tails always do


def supported_range(support: Support) -> list[float]:
    """The ends of the longest run of supported doses, and the width of the whole grid; empty if there is none."""
    doses = support.grid()
    flags = np.r_[False, support(doses) & (doses != support.atom), False]
    starts, stops = np.flatnonzero(np.diff(flags.astype(int))).reshape(-1, 2).T
    if not len(starts):
        return []
    longest = np.argmax(stops - starts)
    return [float(doses[starts[longest]]), float(doses[stops[longest] - 1]), float(np.ptp(doses))]


@remembered
def overlap(analysis: Analysis) -> Table:
    """Support by dose. The first finding is the verdict."""
    scores = analysis.by_row("overlap()").scores
    support = curve_of(analysis).support
    share = 1 - float(np.average(support(scores.rows.t), weights=scores.rows.weight))
    doses = supported_range(support)
    verdict = (
        finding("poor_support", share=share, doses=doses) if share > TOLERATED else finding("support", doses=doses)
    )
    return Table(support.table(), [verdict, *unvaried(analysis, scores)])


@remembered
def histogram(analysis: Analysis) -> Table:
    """`arm, low, high, share`: of the doses, with no arm."""
    rows = analysis.by_row("This plot").scores.rows
    grid = curve_of(analysis).support.grid()
    edges = np.linspace(grid[0], grid[-1], BINS + 1)
    share = np.histogram(rows.t, edges, weights=rows.weight / rows.weight.sum())[0]
    return Table(pd.DataFrame({"arm": "", "low": edges[:-1], "high": edges[1:], "share": share}))
