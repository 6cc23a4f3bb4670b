"""The tables of a paper's results: the estimates side by side, the dose-response curve, and several outcomes."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis
from deconfound.diagnostics.comparison import regression, tally
from deconfound.errors import DeconfoundError
from deconfound.family import Family
from deconfound.inference.effects import Means, needed_to_treat
from deconfound.report.blocks import SEPARATE, Row, Sheet, footnote
from deconfound.report.names import (
    arm_of,
    contrast_of,
    effect_of,
    event_of,
    form_of,
    outcome_of,
    population_of,
    quantity_of,
    time_unit_of,
    treatment_of,
)
from deconfound.report.numbers import figures_of, needed, p_value, percent, with_interval

NEEDED = "number needed to treat"
ANALYSES = {"crude": "Crude", "regression": "Plain regression", "adjusted": "Adjusted"}


def _with_needed(table: pd.DataFrame) -> pd.DataFrame:
    """After the other contrasts."""
    lines = [
        {"measure": NEEDED, "arm": line["arm"], "contrast": NEEDED + line["contrast"].removeprefix("risk difference")}
        | needed_to_treat(line["estimate"], line["ci_low"], line["ci_high"])
        for line in table[table["measure"] == "risk difference"].to_dict("records")
    ]
    arms = table["measure"] == "risk"
    return pd.concat([table[~arms], pd.DataFrame(lines), table[arms]]) if lines else table


def compared(analysis: Analysis) -> pd.DataFrame:
    """`analysis`, and the columns of `Means.measures`."""
    outline, answer, positive = analysis.outline, analysis.answer, tally(analysis).frame.attrs["positive"]

    def measures(*means: Means) -> pd.DataFrame:
        tables = (each.measures(outline.treatment.levels, outline.spec.level, positive=positive) for each in means)
        return pd.concat(map(_with_needed, tables))

    tables = {"crude": measures(answer.crude, *([answer.survival.crude_time] if answer.survival else []))}
    with suppress(DeconfoundError):
        tables["regression"] = _with_needed(regression(analysis).frame)
    tables["adjusted"] = measures(*answer.means)
    return pd.concat(tables, names=["analysis"]).reset_index(0).reset_index(drop=True)


def table2(analysis: Analysis) -> pd.DataFrame:
    return compared(analysis).drop(columns=["measure", "arm"])


def _measure_row(
    analysis: Analysis, measure: str, lines: dict[str, Any], shown: list[str], error: float
) -> tuple[str, list[str]]:
    """What the measure is called, and its cells."""
    own, risks = lines["adjusted"], measure.startswith("risk") or (measure == "average slope" and form_of(analysis))
    if measure == NEEDED:
        return NEEDED.capitalize(), [needed(lines[name]) if name in lines else "" for name in shown]
    form = "ratio" if "ratio" in measure else "points" if risks else ""

    def cell(line: dict[str, Any]) -> str:
        certain = measure == "risk" and not 1e-6 < line["estimate"] < 1 - 1e-6  # its interval would mean nothing
        return with_interval(line | {"ci_low": np.nan} if certain else line, form, error) or "not defined"

    cells = [cell(lines[name]) if name in lines else "" for name in shown]
    unit = ", %" if measure == "risk" else ", percentage points" * (form == "points")
    if "time" in measure and not form and (times := time_unit_of(analysis.outline)):
        unit = f", {times}"
    return measure.capitalize() + unit, cells + [p_value(own["p_value"])] * analysis.has_interval


def main_results(analysis: Analysis) -> Sheet:
    outline, table, counts = analysis.outline, compared(analysis), tally(analysis).frame
    shown = [name for name in ANALYSES if name in set(table["analysis"])]
    found: dict[tuple[str, int], dict[str, Any]] = {}
    for line in sorted(table.to_dict("records"), key=lambda line: line["analysis"] != "adjusted"):
        found.setdefault((line["measure"], line["arm"]), {})[line["analysis"]] = line
    errors = (
        table[table["analysis"] == ("adjusted" if analysis.has_interval else "crude")]
        .groupby("measure")["std_error"]
        .max()
    )  # which set the digits
    worded = {
        key: _measure_row(analysis, key[0], lines, shown, errors[key[0]])
        for key, lines in found.items()
        if "adjusted" in lines
    }
    sizes = [f"{line.observed:,}" for line in counts.itertuples()]
    sizes = (
        [f"{count:,} / {size}" for count, size in zip(counts["events"], sizes, strict=True)]
        if "events" in counts
        else sizes
    )
    levels, rows = [means.quantity for means in analysis.answer.means], []
    for quantity in levels if outline.treatment.levels else ():
        rows.append(Row([worded[quantity, 0][0]], "head"))
        rows += [
            Row([arm_of(outline, arm), sizes[arm] * (quantity == levels[0]), *worded[quantity, arm][1]], "sub")
            for arm in outline.treatment.order
        ]
    for arm in analysis.contrasts:
        own = [each for (measure, which), each in worded.items() if which == arm and measure not in levels]
        if outline.treatment.levels:
            rows += [
                Row([contrast_of(analysis, arm)], "head"),
                *(Row([words, "", *cells], "sub") for words, cells in own),
            ]
        else:
            rows += [Row([words, sizes[0], *cells]) for words, cells in own]
    level = percent(outline.spec.level)
    header = ["", "Events / rows" if "events" in counts else "Rows"]
    header += [ANALYSES[name] + f"\n({level} CI)" * (analysis.has_interval or name != "adjusted") for name in shown]
    title = f"Effect of {treatment_of(outline)} on {outcome_of(outline)}"
    return Sheet(
        "table2", title, table2(analysis), header + ["p"] * analysis.has_interval, rows, _results_note(analysis, table)
    )


def _results_note(analysis: Analysis, table: pd.DataFrame) -> str:
    outline, count = analysis.outline, table[table["measure"] == NEEDED]
    used = tally(analysis).frame["used"].sum()
    event = outline.outcome.levels and outline.outcome.levels[outline.outcome.chosen]
    notes = {
        f"Adjusted: the {analysis.provenance.kind} estimate, {population_of(analysis)}.": True,
        "Each p-value tests the adjusted estimate against no effect.": analysis.has_interval,
        f"An arm's adjusted {analysis.answer.crude.quantity} is what that whole population would have in the arm.": (
            outline.treatment.levels
        ),
        "Crude: with no covariates" + ", allowing for censoring" * bool(outline.spec.time) + ".": True,
        f"Events and risks are of {event_of(outline)}, and times are up to then.": analysis.answer.survival,
        "Plain regression: main effects of the covariates only.": "regression" in set(table["analysis"]),
        f"An event is {outcome_of(outline)} = {event}.": event and outline.spec.time is None,
        "Rows are those with an outcome.": analysis.census.analysed > analysis.n_used,
        f"The adjusted estimate uses the {used:,} matched rows, and the others use all.": used < analysis.n_used,
        "Counts are unweighted, and estimates weighted.": outline.spec.weights,
        "The contrasts' intervals and p-values are simultaneous over the arms; an arm's own interval is not.": (
            len(analysis.contrasts) > 1
        ),
        SEPARATE: len(analysis.contrasts) == 1,
        "A number needed to treat is negative for one event fewer, and positive for one more: if the event is harmful, "
        "those are the numbers needed to benefit and to harm.": len(count),
        "Where the risk difference may be zero, its interval passes through infinity.": (
            count["ci_low"] * count["ci_high"] < 0
        ).any(),
    }
    return footnote(notes)


def curve_excerpt(analysis: Analysis) -> pd.DataFrame:
    """The curve at about ten round doses."""
    doses = analysis.curve()["dose"].to_numpy()
    steps = 10 ** np.floor(np.log10(np.ptp(doses) / 12)) * np.array([1, 2, 5, 10])
    step = steps[np.ptp(doses) / steps <= 13][0]
    return analysis.curve(step * np.arange(np.ceil(doses.min() / step), np.floor(doses.max() / step) + 1))


def curve_table(analysis: Analysis) -> Sheet:
    outline, form, level, rows = analysis.outline, form_of(analysis), percent(analysis.outline.spec.level), []
    excerpt = curve_excerpt(analysis)
    for line in excerpt.assign(std_error=excerpt["std_error"].median()).to_dict("records"):  # the same digits in all
        _, low, high = figures_of(line | {"ci_low": line["band_low"], "ci_high": line["band_high"]}, form)
        band, supported = f"{low} to {high}" * bool(low), "yes" if line["supported"] else "no"
        rows.append(Row([f"{line['dose']:z,.12g}", with_interval(line, form), band, supported]))
    header = [treatment_of(outline), f"{'Risk, %' if form else 'Mean'} ({level} CI)", f"{level} band", "Supported"]
    note = (
        "An interval holds for one dose. The band is simultaneous: it holds for all supported doses at once. A dose is "
        "supported if enough rows, of enough kinds, had about that dose."
    )
    title = f"Mean {quantity_of(outline)} if everyone had each dose".replace("Mean risk", "Risk", 1)
    return Sheet("curve", title, analysis.curve(), header, rows, note)


def outcome_table(family: Family) -> Sheet:
    joint, rows = iter(family.contrasts().to_dict("records")), []
    for analysis in family.analyses.values():
        form, several = form_of(analysis), len(analysis.contrasts) > 1
        rows += [Row([effect_of(analysis)], "head")] * several
        for line, contrast in zip(analysis.effects().to_dict("records"), analysis.contrasts.values(), strict=False):
            low, high = figures_of(together := next(joint), form)[1:]
            cells = [with_interval(line, form), p_value(line["p_value"]), f"{low} to {high}" * bool(low)]
            cells = [f"{analysis.n_used:,}", *cells, p_value(together["p_value"])]
            rows.append(Row([contrast, *cells], "sub") if several else Row([effect_of(analysis), *cells]))
    level = percent(analysis.outline.spec.level)
    header = ["Outcome", "Rows", f"Adjusted\n({level} CI)", "p", f"Simultaneous\n{level} CI", "Adjusted\np"]
    note = (
        "The first interval and p-value hold for one outcome. The simultaneous interval and the adjusted p-value hold "
        "for all the lines at once, given how their estimates are correlated."
    )
    return Sheet(
        "effects", f"Effect of {treatment_of(analysis.outline)} on each outcome", family.effects(), header, rows, note
    )
