"""What was asked on the way to a decision, as figures and as parts of the report."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from deconfound.analysis import Analysis, Table
from deconfound.decisions import modifiers
from deconfound.decisions.plan import Plan
from deconfound.diagnostics.effect_correction import corrected_effects
from deconfound.diagnostics.effect_errors import errors_of
from deconfound.errors import DeconfoundError, require_choice
from deconfound.inference.estimates import quantile
from deconfound.report.figures.canvas import BLUE, COLOURS, GREY, STYLES, canvas, label, legend, percentages
from deconfound.report.names import named, quantity_of, relabelled
from deconfound.report.wording import sentence
from deconfound.study.spec import as_names
from deconfound.study.study import Outline

KINDS = ("effect_by", "best_linear", "shift", "contrast", "policy", "gain_curve", "individual_effects")
RANKS = 50  # groups of rows in the figure of their effects, which then shows no one's own


class Asked(NamedTuple):
    name: str  # safe as a file's stem
    title: str
    table: Table
    draw: Callable[[], Figure]


def _effect(analysis: Analysis, width: int = 36) -> str:
    return label(f"Change in {quantity_of(analysis.outline)}{analysis.exposure.per_unit()}", width, 3)


def _percent(outline: Outline) -> str:
    return f"{100 * outline.spec.level:g}%"


def _forest(outline: Outline, table: pd.DataFrame, names: Any, measure: str) -> Figure:
    figure, [axes] = canvas(1.2 + 0.3 * len(table))
    places = -np.arange(len(table))
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.hlines(places, table["ci_low"], table["ci_high"], BLUE, linewidth=2)
    handles = axes.plot(table["estimate"], places, "o", color=BLUE)
    axes.set_yticks(places, [label(relabelled(outline, name), 28) for name in names])
    axes.set(xlabel=measure, ylim=(0.4 - len(table), 0.6))
    legend(figure, handles, [f"estimate and {_percent(outline)} interval"])
    return figure


def _with_arms(names: pd.Series, table: pd.DataFrame) -> pd.Series:
    return names + " (" + table["contrast"].str.rpartition(" vs ")[0] + ")" if "contrast" in table else names


def _band(axes: Axes, along: Any, curve: pd.DataFrame, colour: str, style: str = "-") -> list[Any]:
    line = axes.plot(along, curve["estimate"].where(curve["supported"]), style, color=colour, linewidth=2)
    axes.plot(along, curve["estimate"], ":", color=colour, linewidth=1)
    return line + [
        axes.fill_between(along, curve[f"{ends}_low"], curve[f"{ends}_high"], color=colour, alpha=alpha, linewidth=0)
        for ends, alpha in (("ci", 0.28), ("band", 0.13))
    ]


def _effect_by(analysis: Analysis, table: pd.DataFrame) -> Figure:
    outline = analysis.outline
    name, several = table.columns[0], "contrast" in table
    if table["slope"].isna().all():
        names = f"{name} = " + table[name].astype(str)
        return _forest(outline, table, _with_arms(names, table), _effect(analysis, 40))
    figure, [axes] = canvas()
    axes.axhline(0, color=GREY, linewidth=0.8)
    parts = dict(list(table.groupby("contrast", sort=False))) if several else {"estimate": table}
    drawn = [_band(axes, part[name], part, *look) for part, *look in zip(parts.values(), cycle(COLOURS), cycle(STYLES))]
    axes.set(xlabel=label(named(outline, name)), ylabel=_effect(analysis))
    names = [*map(label, parts), f"{_percent(outline)} interval", "band"]
    legend(figure, [each[0] for each in drawn] + drawn[0][1:], names)
    if table[name].dtype.kind == "M":
        figure.autofmt_xdate()
    return figure


def _best_linear(analysis: Analysis, table: pd.DataFrame) -> Figure:
    outline = analysis.outline
    slopes = table[table["term"] != "intercept"]
    table = slopes if len(slopes) else table
    return _forest(outline, table, _with_arms(table["term"], table), "Change in the effect per unit")


def _move(analysis: Analysis, table: pd.DataFrame) -> Figure:
    outline = analysis.outline
    return _forest(
        outline, table[:1], [table["contrast"][0].partition(": ")[2]], label(f"Change in {quantity_of(outline)}", 40)
    )


def _value(outline: Outline, table: pd.DataFrame) -> Figure:
    names = table["contrast"][:-1].str.removeprefix("policy ").str.replace("treating everyone with", "all")
    return _forest(outline, table[:-1], names, label(f"Change in {quantity_of(outline)}, net of costs", 40, 3))


def _gain_curve(outline: Outline, curve: pd.DataFrame) -> Figure:
    figure, [axes] = canvas()
    axes.axhline(0, color=GREY, linewidth=0.8)
    handles, end = _band(axes, curve["share"], curve, BLUE), curve[curve["supported"]].iloc[-1]
    handles += axes.plot([0, end["share"]], [0, end["estimate"]], "--", color=GREY, linewidth=1)
    axes.set(xlabel="Share of the rows treated, the most promising first", xlim=(0, 1))
    axes.set_ylabel(label(f"Gain in {quantity_of(outline)} per row, net of costs", 36, 3))
    percentages(axes.xaxis)
    legend(figure, handles, ["held out", f"{_percent(outline)} interval", "band", "at random"])
    return figure


def _individual_effects(analysis: Analysis) -> Figure:
    outline = analysis.outline
    effects = corrected_effects(analysis, "This figure")
    own = errors_of(analysis).own
    figure, [axes] = canvas()
    axes.axhline(0, color=GREY, linewidth=0.8)
    handles, arms, bands = [], sorted(analysis.contrasts), []
    for arm, colour, style in zip(analysis.contrasts, cycle(COLOURS), cycle(STYLES)):
        values = effects[:, arms.index(arm)]
        order = np.argsort(values, kind="stable")[: np.isfinite(values).sum()]
        groups = np.array_split(order, np.clip(len(order) // 5, 1, RANKS))
        along, middle = (np.arange(len(groups)) + 0.5) / len(groups), np.array([values[each].mean() for each in groups])
        handles += axes.plot(along, middle, style, color=colour, linewidth=2)
        if own is not None:
            margin = np.array([own[each, arms.index(arm)].mean() for each in groups])
            margin *= quantile(outline.spec.level, analysis.estimates[arm].df)
            bands.append(
                axes.fill_between(along, middle - margin, middle + margin, color=colour, alpha=0.2, linewidth=0)
            )
    axes.set(xlabel="Rows, from the lowest estimated effect to the highest", ylabel=_effect(analysis), xlim=(0, 1))
    percentages(axes.xaxis)
    names = [*map(label, analysis.contrasts.values())]
    if bands:
        names.append(f"typical {_percent(outline)} interval")
    legend(figure, handles + bands[:1], names)
    return figure


DRAWINGS: dict[str, tuple[str, Callable[[Analysis, pd.DataFrame], Figure]]] = {
    "effect_by": ("How the effect varies", _effect_by),
    "best_linear": ("The best linear summary of the effect", _best_linear),
    "shift": ("If every dose moved", _move),
    "contrast": ("One treatment against another", _move),
    "policy": ("Whom to treat", lambda analysis, table: _value(analysis.outline, table)),
    "gain_curve": (
        "The gain from treating each share of the rows",
        lambda analysis, table: _gain_curve(analysis.outline, table),
    ),
}


def _answer(key: str, otherwise: Table, analysis: Analysis) -> Table:
    return analysis.tables.get(key, otherwise)


def _tables(analysis: Analysis) -> list[tuple[str, Table]]:
    found = []
    for key, table in analysis.tables.items():
        kind = key.partition(": ")[0]
        if kind == "policy":
            verdict, *rules = table.findings
            frame = table.frame.copy()
            frame.attrs["rules"] = "\n".join(map(sentence, rules))
            found.append((kind, Table(frame, [verdict])))
        elif kind == "gain_curve":  # as a policy's value does, it spans both analyses of blanks already
            found.append((kind, table))
        elif kind in DRAWINGS:
            found.append((kind, analysis.answered(partial(_answer, key, table))))
    return found


def asked(analysis: Analysis) -> list[Asked]:
    """In the order in which they were asked."""
    found, counts, outline = [], Counter[str](), analysis.outline
    for kind, table in _tables(analysis):
        counts[kind] += 1
        (title, draw), first = DRAWINGS[kind], table.frame.columns[0]
        if kind == "effect_by":
            title += f" with {named(outline, first)}"
        name = f"{kind}_{counts[kind]}" if counts[kind] > 1 else kind
        found.append(Asked(name, title, table, partial(draw, analysis, table.frame)))
    return found


def plot(analysis: Analysis, kind: str, by: Any = None) -> Figure:
    """Of the columns `by`, or else of the last such question that was asked."""
    if kind == "individual_effects":
        return _individual_effects(analysis)
    tables = [table for each, table in _tables(analysis) if each == kind]
    if by is not None and kind == "best_linear":
        tables = [modifiers.ask(analysis, modifiers.best_linear, *as_names(by))]
    elif by is not None and kind == "effect_by":
        tables = [modifiers.ask(analysis, modifiers.effect_by, as_names(by)[0])]
    if not tables:
        raise DeconfoundError(
            f"There is nothing to draw yet. Call {'policy' if kind == 'gain_curve' else kind}() first."
        )
    return DRAWINGS[kind][1](analysis, tables[-1].frame)


def policy_plot(plan: Plan, kind: str) -> Figure:
    require_choice("kind of plot", kind, ("gain_curve", "value"))
    if kind == "value":
        return _value(plan.outline, plan.value.frame)
    return _gain_curve(plan.outline, plan.gain_curve.frame)
