"""The diagnostics' figures."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from deconfound.analysis import Analysis
from deconfound.diagnostics.balance import BALANCED
from deconfound.diagnostics.sensitivity import bounds_by_arm
from deconfound.report.checks import shareable_balance
from deconfound.report.figures.canvas import (
    BLUE,
    COLOURS,
    GREY,
    MARKERS,
    ORANGE,
    canvas,
    label,
    legend,
    percentages,
)
from deconfound.report.names import effect_of, factor_of, relabelled
from deconfound.report.numbers import percent

MOST_LINES = 25
WORST_LEFT = 5  # the least balanced after adjustment, which are always among the lines


def love_plot(analysis: Analysis) -> Figure:
    """With several arms, each measure has a mark for each."""
    outline = analysis.outline
    table = shareable_balance(analysis).frame
    size = table[["before", "after"]].abs().groupby(table["covariate"], sort=False).max()
    rank = size.max(axis=1).where(size["after"].rank(ascending=False, method="first") > WORST_LEFT, np.inf)
    names = size.loc[rank.nlargest(MOST_LINES).index, "before"].sort_values(kind="stable").index
    table = table[table["covariate"].isin(names)]
    figure, [axes] = canvas(1.0 + 0.16 * len(names))
    places = names.get_indexer(table["covariate"])
    axes.axvspan(-BALANCED, BALANCED, color=GREY, alpha=0.13, linewidth=0)
    axes.axvline(0, color="k", linewidth=0.7)
    axes.locator_params("x", nbins=5)
    axes.grid(axis="y", color="#e4e4e4", linewidth=0.5)
    handles = axes.plot(table["before"], places, "x", color=ORANGE, markersize=5)
    handles += axes.plot(table["after"], places, "o", color=BLUE, markersize=4)
    labels = (relabelled(outline, name) for name in names)  # a level, at the end, matters most
    axes.set_yticks(range(len(names)), [label(n if len(n) <= 36 else f"{n[:17]}…{n[-18:]}", 40, 1) for n in labels])
    axes.set_ylim(-0.7, len(names) - 0.3)
    measure = analysis.exposure.imbalance_label()
    some = f"\n(the {len(names)} least balanced of {len(size):,})" if len(size) > len(names) else ""
    axes.set_xlabel(label(measure, 36) + some)
    legend(figure, handles, ["before adjustment", "after"])
    return figure


def sensitivity_plot(analysis: Analysis) -> Figure:
    figure, [axes] = canvas(3.0)
    factor = factor_of(analysis)
    by_arm = bounds_by_arm(analysis)
    level = analysis.outline.spec.level
    handles = []
    shares = np.linspace(0, np.clip(1.4 * max(each.robustness(level) for each in by_arm.values()), 0.04, 0.9), 40)
    for arm, colour, hatch in zip(analysis.contrasts, cycle(COLOURS), cycle(["", "//", "\\\\", ".."]), strict=False):
        bounds = factor * pd.DataFrame([by_arm[arm].bounds(share, share, level) for share in shares])
        handles.append(axes.fill_between(shares, bounds["low"], bounds["high"], color=colour, alpha=0.3, hatch=hatch))
        lines = axes.plot(shares, bounds[["ci_low", "ci_high"]], "--", color=colour, linewidth=1)
    axes.axhline(0, color="k", linewidth=0.7)
    axes.set_xlabel("Share of the remaining variation, in outcome and\ntreatment, that a confounder explains")
    axes.set(ylabel=label(effect_of(analysis), 34, 3), xlim=(0, shares[-1]))
    percentages(axes.xaxis)
    names = [label(name, 30) for name in analysis.contrasts.values()] if len(handles) > 1 else ["bounds"]
    legend(figure, [*handles, lines[0]], [*names, f"{percent(level)} CI"])
    return figure


def calibration_plot(analysis: Analysis) -> Figure:
    figure, [axes] = canvas(3.0)
    factor = factor_of(analysis)
    table = analysis.table("heterogeneity").dropna(subset="predicted")
    handles = []
    for (_, part), colour, marker in zip(table.groupby("contrast", sort=False), cycle(COLOURS), cycle(MARKERS)):
        predicted, estimate, low, high = (factor * part[n] for n in ("predicted", "estimate", "ci_low", "ci_high"))
        axes.vlines(predicted, low, high, colour, linewidth=1.2)
        handles += axes.plot(predicted, estimate, marker, color=colour, markersize=5)
    ends = factor * table["predicted"].agg(["min", "max"])
    handles += axes.plot(ends, ends, "--", color=GREY, linewidth=0.8)
    axes.set(
        xlabel="Predicted effect before shrinkage, in fifths of the rows", ylabel=label(effect_of(analysis), 34, 3)
    )
    names = [label(name, 30) for name in analysis.contrasts.values()] if len(handles) > 2 else ["held-out effect"]
    legend(figure, handles, [*names, "perfect calibration"])
    return figure
