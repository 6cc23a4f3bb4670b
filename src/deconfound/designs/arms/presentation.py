"""Sentences and tables that compare arms."""

from dataclasses import replace
from typing import Any

import numpy as np

from deconfound.analysis import Analysis
from deconfound.diagnostics.comparison import tally
from deconfound.inference.peers import SCARCE
from deconfound.report import results
from deconfound.report.blocks import Row, Sheet
from deconfound.report.checks import HEADINGS
from deconfound.report.headline import crude_figure
from deconfound.report.names import arm_of, outcome_of, treatment_of
from deconfound.report.numbers import figures_of, with_interval
from deconfound.study.study import Outline

Line = dict[Any, Any]


def cause(outline: Outline, arm: int) -> str:
    treatment = outline.treatment
    arms = f"{treatment.levels[arm]} rather than {treatment.levels[treatment.chosen]}"
    if treatment.name in outline.labels:
        return f"{treatment_of(outline)} ({arms})"
    return f"Having {treatment.name} = {arms}"


def unadjusted(analysis: Analysis, arm: int, line: Line) -> list[str]:
    crude = crude_figure(analysis, arm, line)
    return [f"Without adjustment the figure is {crude}."] if crude else []


def _ratio(analysis: Analysis, arm: int) -> Line | None:
    """Of the arm's mean to the control's, if the outcome has a true zero."""
    table = analysis.table("ratios")
    lines = table[(table["arm"] == arm) & table["estimate"].notna()].to_dict("records")
    return lines[0] if lines else None


def risk_ratio(analysis: Analysis, arm: int, difference: Line) -> list[str]:
    if not analysis.outline.outcome.levels or not (ratio := _ratio(analysis, arm)):
        return []
    words = f"The adjusted risk ratio is {with_interval(ratio, 'ratio')}"
    if (difference["ci_low"] <= 0 <= difference["ci_high"]) != (ratio["ci_low"] <= 1 <= ratio["ci_high"]):
        return [f"{words}: the two scales disagree at the margin, and the difference is the primary measure."]
    return [f"{words}."]


def relative_change(analysis: Analysis, arm: int) -> list[str]:
    """As in "+4.1% (1.2 to 7.0)": the ratio of the means, less one."""
    if not (ratio := _ratio(analysis, arm)) or not np.isfinite(ratio["ci_high"]):
        return []
    change = ratio | {name: ratio[name] - 1 for name in ("estimate", "ci_low", "ci_high")}
    value, low, high = figures_of(change, "points")
    sign = "" if value.startswith("-") else "+"
    return [f"That is a relative change of {sign}{value}% ({low} to {high})."]


def event_notes(outline: Outline) -> list[str]:
    outcome, notes = outline.outcome, ["Crude: with no covariates."]
    if outcome.levels:
        notes.append(f"An event is {outcome_of(outline)} = {outcome.levels[outcome.chosen]}.")
    return notes


def table2(analysis: Analysis, notes: list[str]) -> Sheet:
    """Each quantity by arm, and then each contrast on every scale."""
    outline = analysis.outline
    cells = results.measure_cells(analysis)
    sizes = results.sizes(tally(analysis).frame)
    quantities = [measure for measure, arm in cells if arm == outline.treatment.chosen]
    rows = []
    for quantity in quantities:
        rows.append(Row([cells[quantity, 0].name], "head"))
        for arm in outline.treatment.order:
            size = sizes[arm] if quantity == quantities[0] else ""
            rows.append(Row([arm_of(outline, arm), size, *cells[quantity, arm].figures], "sub"))
    for arm in analysis.contrasts:
        rows.append(Row([analysis.exposure.contrast_name(arm)], "head"))
        own = [each for (measure, which), each in cells.items() if which == arm and measure not in quantities]
        rows += [Row([each.name, "", *each.figures], "sub") for each in own]
    meaning = f"An arm's adjusted {quantities[0]} is what that whole population would have in the arm."
    return results.table2(analysis, rows, [meaning, *notes])


def overlap_table(analysis: Analysis) -> Sheet:
    which = "the treated arm" if len(analysis.outline.treatment.levels) == 2 else "the arm received"
    note = (
        f"The propensity score is the chance of {which}, given the covariates. Effective rows: how many equally "
        "weighted rows would be as precise. The last column is the share of the target population that lacks "
        f"comparable rows in this arm: one like it would weigh over {SCARCE} times the arm's mean."
    )
    frame = analysis.table("overlap")
    shown = frame.loc[:, :"unsupported_share"]  # any later columns have a table of their own
    return replace(Sheet.of("overlap", "Overlap, by arm", shown, HEADINGS, note=note), frame=frame)
