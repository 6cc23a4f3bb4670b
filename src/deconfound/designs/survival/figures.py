"""A survival study's curves."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from deconfound.analysis import Analysis
from deconfound.designs.survival.presentation import time_label
from deconfound.inference.survival import Survival
from deconfound.report.figures.canvas import COLOURS, FONT, GREY, SMALL, STYLES, WIDTH, Plot, label, legend, percentages
from deconfound.report.names import arm_of, event_name
from deconfound.study.roles import Variable

MOST_BANDS = 3  # more would hide one another


def _digits(time: float) -> int:
    """Its significant ones, or none for a whole number."""
    return len(f"{time:.9e}".partition("e")[0].rstrip("0")) if time % 1 else 0


def _ticks(counted: np.ndarray) -> np.ndarray:
    """Four to seven even times, the roundest at which the rows at risk were counted."""
    choices = [counted[-1] * np.arange(parts + 1) / parts for parts in (5, 4, 6, 3)]
    even = min(choices, key=lambda times: _digits(times[1]))
    return np.unique(counted[counted.searchsorted(even * (1 + 1e-9), "right") - 1])


def _panel(axes: Axes, analysis: Analysis, title: str, *, adjusted: bool, steps: bool) -> None:
    outline = analysis.outline
    treatment = outline.treatment
    table = analysis.table("survival", adjusted=adjusted)
    banded = len(treatment.levels) <= MOST_BANDS
    for arm, colour, style in zip(treatment.order, cycle(COLOURS), cycle(STYLES)):
        own = table[table["arm"] == treatment.levels[arm]]
        time, risk, low, high = own[["time", "risk", "band_low", "band_high"]].to_numpy().T
        axes.plot(time, risk, style, color=colour, drawstyle="steps-post" if steps else "default")
        if banded:
            axes.fill_between(time, low, high, step="post" if steps else None, color=colour, alpha=0.18, linewidth=0)
    if banded:
        title += f", with {100 * outline.spec.level:g}% simultaneous bands"
    axes.set_title(title, loc="left", size=FONT)
    axes.set_ylabel(label(f"Risk of {event_name(outline)}", 26), size=FONT)
    axes.tick_params(labelsize=SMALL)
    axes.spines[["top", "right"]].set_visible(False)
    percentages(axes.yaxis)


def _numbers_at_risk(axes: Axes, curves: Survival, treatment: Variable, ticks: np.ndarray) -> None:
    for (tick, row), count in np.ndenumerate(curves.known_at_risk(ticks)[:, treatment.order]):
        axes.text(ticks[tick], row, f"{count:,}", ha="center", va="center", size=SMALL)
    arms = [label(treatment.levels[arm], 12, 1) for arm in treatment.order]
    axes.set_yticks(range(len(arms)), arms, size=SMALL)
    axes.set_ylim(len(arms) - 0.5, -0.5)
    axes.set_title("Number at risk", loc="left", size=FONT, color=GREY)
    axes.tick_params(length=0, labelbottom=False, pad=14)
    axes.spines[:].set_visible(False)


def plot(analysis: Analysis, *, crude_steps: bool = True) -> Figure:
    """Crude and adjusted curves on one scale, above the numbers at risk."""
    outline = analysis.outline
    curves = analysis.answer.record["survival"]
    assert curves
    table_height = 0.1 + 0.17 * len(outline.treatment.levels)
    figure = Plot(figsize=(WIDTH, 4.8 + table_height), layout="constrained")
    crude, adjusted, below = figure.subplots(3, sharex=True, height_ratios=[2, 2, table_height])
    adjusted.sharey(crude)
    estimator = "Aalen-Johansen" if curves.crude_time.quantity == "time lost" else "Kaplan-Meier"
    _panel(crude, analysis, f"Crude ({estimator})", adjusted=False, steps=crude_steps)
    _panel(adjusted, analysis, "Adjusted", adjusted=True, steps=not curves.gradual.any())
    crude.set_ylim(0)
    ticks = _ticks(curves.counted)
    adjusted.set_xticks(ticks, [f"{tick:,.6g}" for tick in ticks])
    adjusted.tick_params(labelbottom=True)
    adjusted.set_xlabel(label(time_label(outline)), size=FONT)
    _numbers_at_risk(below, curves, outline.treatment, ticks)
    legend(figure, crude.lines, [label(arm_of(outline, arm), 30) for arm in outline.treatment.order])
    return figure
