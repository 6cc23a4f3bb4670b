"""The table of subgroups."""

from typing import Any

import pandas as pd

from deconfound.analysis import Analysis
from deconfound.report.blocks import Row, Sheet, footnote
from deconfound.report.names import arm_of, form_of, named, outcome_of, treatment_of
from deconfound.report.numbers import p_value, percent, with_interval


def ratio_of(line: dict[Any, Any]) -> dict[str, float]:
    """A subgroup's ratio, under the names of an estimate."""
    ends = {"estimate": line["ratio"], "ci_low": line["ratio_low"], "ci_high": line["ratio_high"]}
    return ends | {"std_error": (line["ratio_high"] - line["ratio_low"]) / 4}


def _subgroup_rows(analysis: Analysis, title: str, table: pd.DataFrame) -> list[Row]:
    """Of one variable and contrast."""
    sides, rows = ["control", "arm"] * ("rows_arm" in table), []
    for line in table.to_dict("records"):
        events = [f"{line[f'events_{side}']:,} / " if "events_arm" in line else "" for side in sides]
        counts = [f"{each}{line[f'rows_{side}']:,}" for each, side in zip(events, sides, strict=True)]
        cells = [
            *(counts or [f"{line['rows']:,}"]),
            with_interval(line, form_of(analysis), table["std_error"].min()),
            "",
        ]
        cells += [with_interval(ratio_of(line), "ratio")] if "ratio" in line else []
        rows.append(Row([line["group"], *cells], "sub"))
    tests = [cell for p in table.filter(like="p_interaction").iloc[0] for cell in ("", p_value(p))]
    return [Row([title, *[""] * max(len(sides), 1), *tests], "head"), *rows]


def subgroup_table(analysis: Analysis, tables: list[pd.DataFrame]) -> Sheet:
    outline, form, level = analysis.outline, form_of(analysis), percent(analysis.outline.spec.level)
    frame = pd.concat({table.attrs["by"]: table for table in tables}, names=["variable"]).reset_index(0)
    several, rows = len(analysis.contrasts) > 1, []
    for (name, contrast), part in frame.groupby(["variable", "contrast"], sort=False):
        rows += _subgroup_rows(analysis, named(outline, str(name)) + f": {contrast}" * several, part)
    arms = ["Control", "Arm"] if several else [arm_of(outline, arm) for arm in outline.treatment.order]
    header = ["Subgroup", *([f"{arm}\n({'events / ' * ('events_arm' in frame)}rows)" for arm in arms] or ["Rows"])]
    header += [
        f"{'Difference' if arms else 'Slope'}{', points' * bool(form)}\n(joint {level} CI)",
        "p for\ninteraction",
    ]
    header += [f"{'Risk ratio' if form else 'Ratio of means'}\n(joint {level} CI)", "p for\ninteraction"] * (
        "ratio" in frame
    )
    notes = {
        "Estimates are adjusted. Joint intervals are simultaneous over one variable's subgroups"
        f"{' and the arms' * several}; nothing allows for looking at several variables.": True,
        "The tests allow for there being several arms, by Bonferroni's rule.": several,
        "Each slope is averaged over the whole study's doses.": not arms,
        "Each p-value is for the scale on its left: an effect can vary on one and not on the other.": "ratio" in frame,
        "A subgroup with no estimate has too few rows.": frame["estimate"].isna().any(),
    }
    title = f"Effect of {treatment_of(outline)} on {outcome_of(outline)}, by subgroup"
    return Sheet("subgroups", title, frame, header, rows, footnote(notes))
