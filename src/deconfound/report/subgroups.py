"""The table of subgroups."""

from typing import Any

import pandas as pd

from deconfound.analysis import Analysis
from deconfound.report.blocks import Row, Sheet, footnote
from deconfound.report.names import arm_of, form_of, named, outcome_of
from deconfound.report.numbers import p_value, percent, with_interval


def ratio_of(line: dict[Any, Any]) -> dict[str, float]:
    """A subgroup's ratio, under the names of an estimate."""
    ends = {"estimate": line["ratio"], "ci_low": line["ratio_low"], "ci_high": line["ratio_high"]}
    return ends | {"std_error": (line["ratio_high"] - line["ratio_low"]) / 4}


def _sizes(line: dict[Any, Any]) -> list[str]:
    if "events_arm" in line:
        return [f"{line[f'events_{side}']:,} / {line[f'rows_{side}']:,}" for side in ("control", "arm")]
    if "rows_arm" in line:
        return [f"{line['rows_control']:,}", f"{line['rows_arm']:,}"]
    return [f"{line['rows']:,}"]


def _size_headings(analysis: Analysis, frame: pd.DataFrame) -> list[str]:
    if "rows_arm" not in frame:
        return ["Rows"]
    outline = analysis.outline
    several = len(analysis.contrasts) > 1
    arms = ["Control", "Arm"] if several else [arm_of(outline, arm) for arm in outline.treatment.order]
    return [f"{arm}\n(events / rows)" if "events_arm" in frame else f"{arm}\n(rows)" for arm in arms]


def _subgroup_rows(analysis: Analysis, title: str, table: pd.DataFrame) -> list[Row]:
    """Of one variable and contrast."""
    lines = table.to_dict("records")
    tests = [cell for p in table.filter(like="p_interaction").iloc[0] for cell in ("", p_value(p))]
    rows = [Row([title, *("" for _ in _sizes(lines[0])), *tests], "head")]
    for line in lines:
        cells = [line["group"], *_sizes(line), with_interval(line, form_of(analysis), table["std_error"].min()), ""]
        if "ratio" in line:
            cells.append(with_interval(ratio_of(line), "ratio"))
        rows.append(Row(cells, "sub"))
    return rows


def subgroup_table(analysis: Analysis, tables: list[pd.DataFrame]) -> Sheet:
    outline = analysis.outline
    form = form_of(analysis)
    level = percent(analysis.outline.spec.level)
    frame = pd.concat({table.attrs["by"]: table for table in tables}, names=["variable"]).reset_index(0)
    several = len(analysis.contrasts) > 1
    rows = []
    for (name, contrast), part in frame.groupby(["variable", "contrast"], sort=False):
        title = named(outline, str(name))
        rows += _subgroup_rows(analysis, f"{title}: {contrast}" if several else title, part)
    header = ["Subgroup", *_size_headings(analysis, frame)]
    measure = "Slope" if "slope" in frame["contrast"].iloc[0] else "Difference"
    header += [f"{measure}{', points' if form else ''}\n(joint {level} CI)", "p for\ninteraction"]
    if "ratio" in frame:
        header += [f"{'Risk ratio' if form else 'Ratio of means'}\n(joint {level} CI)", "p for\ninteraction"]
    notes = {
        "Estimates are adjusted. Joint intervals are simultaneous over one variable's subgroups"
        f"{' and the arms' if several else ''}; nothing allows for looking at several variables.": True,
        "The tests allow for there being several arms, by Bonferroni's rule.": several,
        "Each p-value is for the scale on its left: an effect can vary on one and not on the other.": "ratio" in frame,
        "A subgroup with no estimate has too few rows.": frame["estimate"].isna().any(),
    }
    title = f"Effect of {analysis.account.cause()} on {outcome_of(outline)}, by subgroup"
    return Sheet("subgroups", title, frame, header, rows, footnote(notes))
