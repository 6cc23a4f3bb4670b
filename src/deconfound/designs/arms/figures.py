"""The figure of the arms' overlap."""

from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from deconfound.analysis import Analysis
from deconfound.designs.arms.overlap import histogram
from deconfound.report.figures.canvas import COLOURS, STYLES, canvas, label, legend, percentages
from deconfound.report.names import arm_of

LOG_ODDS_TICKS = [0.0001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.9999]


def propensity_scores(analysis: Analysis) -> Figure:
    outline = analysis.outline
    treatment = analysis.outline.treatment
    bars = histogram(analysis).frame
    figure, [axes] = canvas(2.6)
    handles = []
    for (_, own), colour, style in zip(bars.groupby("arm", sort=False), cycle(COLOURS), cycle(STYLES)):
        edges = np.r_[own["low"], own["high"].iloc[-1]]
        handles.append(axes.stairs(own["share"], edges, color=colour, linestyle=style, linewidth=1.6))
    which = arm_of(outline, 1 - treatment.chosen) if len(treatment.levels) == 2 else "the arm received"
    axes.set(xlabel=label(f"Propensity score: the chance of {which}"), ylabel="Share of the arm")
    if bars["low"][0] > 0:
        axes.set_xscale("logit")
        axes.set_xlabel(f"{axes.get_xlabel()}\n(log-odds scale)")
        axes.set_xticks(LOG_ODDS_TICKS, [str(tick) for tick in LOG_ODDS_TICKS])
        axes.minorticks_off()
    percentages(axes.yaxis)
    legend(figure, handles, [label(arm_of(outline, arm), 30) for arm in treatment.order])
    return figure
