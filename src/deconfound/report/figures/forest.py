"""Forest plots: a label, an interval and its numbers on each line."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from deconfound.analysis import Analysis, NotApplicable
from deconfound.family import Family
from deconfound.report.blocks import MINUS
from deconfound.report.figures.canvas import BLUE, GREY, ORANGE, SMALL, WIDTH, canvas, label
from deconfound.report.names import effect_of, event_of, factor_of, form_of, named, quantity_of
from deconfound.report.numbers import percent, with_interval
from deconfound.report.results import ANALYSES
from deconfound.report.subgroups import ratio_of
from deconfound.report.wording import FORMATS

LETTER = 0.062  # inches
LINE = 0.21
LABEL = 22  # letters


@dataclass(frozen=True)
class Line:
    words: str
    numbers: Mapping[Any, Any] | None = None  # none for a heading
    faint: bool = False
    aside: str = ""  # at a heading's right
    mark: float = np.nan


def _ratio_axis(axes: Axes) -> None:
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    wide = LogLocator(subs=(1, 2, 3, 5) if high / low < 8 else (1, 2, 5) if high / low < 50 else (1,), numticks=5)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]) if high / low < 3 else wide)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def _reach(lines: Sequence[Line], factor: int, null: float) -> tuple[float, float]:
    """Where an unbounded interval is cut off: a little beyond all that is finite."""
    names = ("estimate", "ci_low", "ci_high")
    values = np.array([null, *(factor * each.numbers[name] for each in lines if each.numbers for name in names)])
    values = values[np.isfinite(values)]
    margin = 0.2 * np.ptp(values)
    return values.min() - margin, values.max() + margin


def _interval(axes: Axes, line: Line, place: float, factor: int, reach: tuple[float, float]) -> None:
    assert line.numbers
    value, low, high = (factor * line.numbers[name] for name in ("estimate", "ci_low", "ci_high"))
    colour = GREY if line.faint else BLUE
    axes.plot(np.clip([low, high], *reach), [place, place], color=colour, linewidth=1.4, solid_capstyle="butt")
    for end, edge, arrow in zip((low, high), reach, "<>", strict=True):
        if np.isinf(end):
            axes.plot(edge, place, arrow, color=colour, markersize=4)
    axes.plot(value, place, "o" if line.faint else "s", color=colour, mfc="w" if line.faint else colour, markersize=5)
    axes.plot(factor * line.mark, place, "x", color=ORANGE)


def forest(lines: Sequence[Line], form: str, title: str, heading: str, reference: float | None = None) -> Figure:
    """`heading` stands over the numbers, and `reference` is marked by a dashed line."""
    errors = [each.numbers["std_error"] for each in lines if each.numbers and each.numbers["std_error"] > 0]
    precision = float(min(errors)) if errors else None
    factor = 100 if form == "points" else 1
    null = 1 if form == "ratio" else 0
    texts = [with_interval(each.numbers, form, precision) if each.numbers else "" for each in lines]
    labels = [
        label(each.words, LABEL) if each.numbers else label(each.words, 72 - len(each.aside), 1) for each in lines
    ]
    numbered = np.array([bool(each.numbers) for each in lines])
    heights = np.array([1 + 0.55 * each.count("\n") for each in labels]) + np.where(numbered, 0, 0.15)
    places = 0.5 * heights - heights.cumsum()
    indent = 0 if numbered.all() else 2
    letters = max(len(part) for each in compress(labels, numbered) for part in each.split("\n"))
    sides = LETTER * (letters + indent), LETTER * min(max(map(len, [*texts, heading])), 34)
    title = label(title, 68)
    height = 0.75 + 0.15 * title.count("\n") + LINE * heights.sum()
    figure, (left, axes, right) = canvas(height, 3, (sides[0], WIDTH - 0.4 - sum(sides), sides[1]))
    settings: dict[str, Any] = {"va": "center", "fontsize": SMALL, "in_layout": False}
    reach = _reach(lines, factor, null)
    for line, words, text, place in zip(lines, labels, texts, places, strict=True):
        if line.numbers is None:
            left.text(0, place, words, weight="bold", **settings)
            right.text(1, place, line.aside, ha="right", style="italic", **settings)
            continue
        left.text(LETTER * indent / sides[0], place, words, **settings)
        right.text(1, place, MINUS.sub("\N{MINUS SIGN}", text) or "no estimate", ha="right", **settings)
        _interval(axes, line, place, factor, reach)
    # The upright lines break at each heading, which may run across the plot.
    tops, bottoms = np.c_[places + heights / 2, places - heights / 2][numbered].T
    axes.vlines(np.full(len(tops), null), tops, bottoms, color="k", linewidth=0.7, zorder=1, snap=False)
    if reference is not None:
        at = np.full(len(tops), factor * reference)
        axes.vlines(at, tops, bottoms, color=GREY, linewidth=0.7, linestyle="--", zorder=1)
    for each in (left, axes, right):
        each.set(ylim=(-heights.sum() - 0.1, 0), yticks=[])
    left.set_axis_off()
    right.set_axis_off()
    left.set_zorder(1)
    axes.spines["left"].set_visible(False)
    axes.locator_params("x", nbins=4, steps=[1, 2, 5, 10], min_n_ticks=3)
    if form == "ratio":
        _ratio_axis(axes)
    right.set_title(heading, loc="right", fontsize=SMALL, color=GREY, pad=3)
    figure.supxlabel(title, fontsize=SMALL + 1)
    return figure


def _heading(analysis: Analysis, joint: bool) -> str:
    level = percent(analysis.outline.spec.level)
    return f"Estimate (joint {level} CI)" if joint else f"Estimate ({level} CI)"


def effects(analysis: Analysis) -> Figure:
    """Each headline contrast, by each analysis in Table 2."""
    table = analysis.table("table2")
    lines = []
    for contrast in analysis.effects()["contrast"][: len(analysis.contrasts)]:
        own = table[table["contrast"] == contrast].to_dict("records")
        if "arm" in table and (name := analysis.exposure.contrast_name(own[0]["arm"])):
            lines.append(Line(name))
        for each in own:
            name = ANALYSES.get(each["analysis"], each["analysis"].capitalize())
            lines.append(Line(name, each, faint=each["analysis"] != "adjusted"))
    return forest(lines, form_of(analysis), effect_of(analysis), _heading(analysis, len(analysis.contrasts) > 1))


def _subgroup_lines(analysis: Analysis, tables: list[pd.DataFrame], *, ratios: bool) -> list[Line]:
    several = len(analysis.contrasts) > 1
    lines = []
    for table in tables:
        name = named(analysis.outline, table.attrs["by"])
        if several:
            lines.append(Line(f"By {name}"))
        for contrast, part in table.groupby("contrast", sort=False):
            p = part.iloc[0].get("p_interaction_ratio" if ratios else "p_interaction", np.nan)
            test = "" if np.isnan(p) else f"interaction {FORMATS['p'](p)}"
            lines.append(Line(str(contrast) if several else name, aside=test))
            lines += [Line(each["group"], ratio_of(each) if ratios else each) for each in part.to_dict("records")]
    return lines


def subgroups(analysis: Analysis, tables: list[pd.DataFrame]) -> Figure:
    overall = analysis.effects()["estimate"][0] if len(analysis.contrasts) == 1 else None
    lines = _subgroup_lines(analysis, tables, ratios=False)
    return forest(lines, form_of(analysis), effect_of(analysis), _heading(analysis, True), overall)


def subgroup_ratios(analysis: Analysis, tables: list[pd.DataFrame]) -> Figure:
    if "ratio" not in tables[0]:
        raise NotApplicable("Ratios need arms, and an outcome that is never negative.")
    measure = "risk ratio" if form_of(analysis) else "ratio of means"
    table = analysis.table("table2")
    overall = table["estimate"][(table["analysis"] == "adjusted") & table["contrast"].str.startswith(measure)]
    title = f"{measure.capitalize()} of {event_of(analysis.outline)}"
    lines = _subgroup_lines(analysis, tables, ratios=True)
    return forest(lines, "ratio", title, _heading(analysis, True), overall.iloc[0] if len(overall) == 1 else None)


def refits(analysis: Analysis) -> Figure:
    lines = []
    for contrast, part in analysis.table("refute").groupby("contrast", sort=False):
        if len(analysis.contrasts) > 1:
            lines.append(Line(str(contrast)))
        lines += [Line(each["check"].capitalize(), each, mark=each["expected"]) for each in part.to_dict("records")]
    title = f"{effect_of(analysis)} (\N{MULTIPLICATION SIGN}: expected)"
    return forest(lines, form_of(analysis), title, _heading(analysis, False))


def outcomes(family: Family) -> Figure:
    """A panel for each outcome, since their units differ."""
    counts = [len(each.contrasts) for each in family.analyses.values()]
    figure, [unused] = canvas(0.3 + sum(0.55 + LINE * count for count in counts))
    unused.remove()
    joint = family.contrasts()
    panels = figure.subplots(len(counts), squeeze=False, height_ratios=counts)[:, 0]
    for axes, (name, analysis) in zip(panels, family.analyses.items(), strict=True):
        factor = factor_of(analysis)
        places = -np.arange(len(analysis.contrasts))
        own = analysis.effects()[: len(places)]
        together = joint[joint["outcome"] == name]
        reach = _reach([Line("", line) for each in (own, together) for line in each.to_dict("records")], factor, 0)
        handles = []
        for each, width in ((own, 3), (together, 1)):
            ends = factor * each[["ci_low", "ci_high"]].to_numpy().T
            handles.append(axes.hlines(places, *ends.clip(*reach), BLUE, linewidth=width))
            for end, edge, arrow in zip(ends, reach, "<>", strict=True):
                axes.plot(np.where(np.isinf(end), edge, np.nan), places, arrow, color=BLUE)
        axes.plot(factor * own["estimate"], places, "s", color=BLUE, mfc="w", markersize=5)
        axes.axvline(0, color="k", linewidth=0.7)
        axes.set_yticks(places, [label(each, 28) for each in analysis.contrasts.values()])
        axes.set_ylim(places[-1] - 0.6, 0.6)
        unit = ", percentage points" if factor > 1 else ""
        axes.set_title(
            label(quantity_of(analysis.outline).removeprefix("risk of ") + unit, 44),
            loc="left",
            weight="bold",
            fontsize=SMALL,
        )
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(labelsize=SMALL, left=False)
    level = percent(analysis.outline.spec.level)
    names = [f"{level} CI for one outcome", "for all outcomes at once"]
    figure.legend(handles, names, loc="outside upper center", ncols=2, frameon=False, fontsize=SMALL)
    return figure
