"""The tables of a paper's results: the estimates side by side, and several outcomes."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from deconfound.analysis import Analysis, Table
from deconfound.diagnostics.comparison import regression, tally
from deconfound.errors import DeconfoundError
from deconfound.family import Family
from deconfound.inference.effects import Means, needed_to_treat
from deconfound.report.blocks import SEPARATE, Row, Sheet, footnote
from deconfound.report.names import (
    effect_of,
    form_of,
    outcome_of,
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


def compared(analysis: Analysis, crude: list[Means]) -> Table:
    """The crude means, a plain regression's and the adjusted ones: `analysis`, and the columns of `Means.measures`."""
    outline = analysis.outline
    positive = tally(analysis).frame.attrs["positive"]

    def measures(means_of: Callable[[Analysis], list[Means]]) -> pd.DataFrame:
        def lines(k: int, each: Analysis) -> Table:
            return Table(means_of(each)[k].measures(outline.treatment.levels, outline.spec.level, positive=positive))

        count = len(means_of(analysis))
        return pd.concat(_with_needed(analysis.answered(partial(lines, k)).frame) for k in range(count))

    tables = {"crude": measures(lambda _: crude)}
    with suppress(DeconfoundError):  # nobody would fit one to this table
        tables["regression"] = _with_needed(regression(analysis).frame)
    tables["adjusted"] = measures(lambda each: each.answer.means)
    return Table(pd.concat(tables, names=["analysis"]).reset_index(0).reset_index(drop=True))


def for_users(table: pd.DataFrame) -> pd.DataFrame:
    """Table 2 without the columns by which the report lays it out."""
    return table.drop(columns=["measure", "arm"], errors="ignore")


class Cells(NamedTuple):
    """One measure's line of Table 2."""

    name: str
    figures: list[str]  # from each analysis, and then the p-value


def _analyses(table: pd.DataFrame) -> list[str]:
    return [name for name in ANALYSES if name in set(table["analysis"])]


def _cells(analysis: Analysis, measure: str, lines: list[dict[Any, Any] | None], error: float) -> Cells:
    """`lines` has each analysis's, if it gives this measure, and ends with the adjusted one."""
    if measure == NEEDED:
        return Cells(NEEDED.capitalize(), [needed(line) if line else "" for line in lines])
    form, unit, factor = analysis.account.measure_format(measure)

    def shown(line: dict[Any, Any]) -> str:
        scaled = {name: factor * line[name] for name in ("estimate", "ci_low", "ci_high")}
        return with_interval(scaled, form, factor * error) or "not defined"

    figures = [shown(line) if line else "" for line in lines]
    if analysis.has_interval and lines[-1]:
        figures.append(p_value(lines[-1]["p_value"]))
    return Cells(measure.capitalize() + unit, figures)


def measure_cells(analysis: Analysis) -> dict[tuple[str, int], Cells]:
    """By measure and arm."""
    table = analysis.table("table2")
    lines = {(each["analysis"], each["measure"], each["arm"]): each for each in table.to_dict("records")}
    for_digits = table[table["analysis"] == ("adjusted" if analysis.has_interval else "crude")]
    errors = for_digits.groupby("measure")["std_error"].max()
    shown = _analyses(table)
    return {
        (measure, arm): _cells(analysis, measure, [lines.get((name, measure, arm)) for name in shown], errors[measure])
        for which, measure, arm in lines
        if which == "adjusted"
    }


def sizes(counts: pd.DataFrame) -> list[str]:
    """Each line of the tally's rows, after its events if it has them."""
    if "events" in counts:
        return [f"{line.events:,} / {line.observed:,}" for line in counts.itertuples()]
    return [f"{count:,}" for count in counts["observed"]]


def table2(analysis: Analysis, rows: list[Row], notes: list[str]) -> Sheet:
    """Each row has a label, a size and a measure's `figures`."""
    outline = analysis.outline
    table = analysis.table("table2")
    header = ["", "Events / rows" if "events" in tally(analysis).frame else "Rows"]
    for name in _analyses(table):
        has_interval = analysis.has_interval or name != "adjusted"
        header.append(f"{ANALYSES[name]}\n({percent(outline.spec.level)} CI)" if has_interval else ANALYSES[name])
    if analysis.has_interval:
        header.append("p")
    title = f"Effect of {treatment_of(outline)} on {outcome_of(outline)}"
    return Sheet("table2", title, for_users(table), header, rows, _footnote(analysis, table, notes))


def _footnote(analysis: Analysis, table: pd.DataFrame, own: list[str]) -> str:
    counts = table[table["measure"] == NEEDED]
    notes = {
        f"Adjusted: the {analysis.provenance.kind} estimate, {analysis.account.population()}.": True,
        "Each p-value tests the adjusted estimate against no effect.": analysis.has_interval,
        **dict.fromkeys(own, True),
        "Plain regression: main effects of the covariates only.": "regression" in _analyses(table),
        "Rows are those with an outcome.": analysis.census.analysed > analysis.n_used,
        "Counts are unweighted, and estimates weighted.": analysis.outline.spec.weights,
        "The contrasts' intervals and p-values are simultaneous over the arms; an arm's own interval is not.": (
            len(analysis.contrasts) > 1
        ),
        SEPARATE: len(analysis.contrasts) == 1,
        "A number needed to treat is negative for one event fewer, and positive for one more: if the event is harmful, "
        "those are the numbers needed to benefit and to harm.": len(counts),
        "Where the risk difference may be zero, its interval passes through infinity.": (
            counts["ci_low"] * counts["ci_high"] < 0
        ).any(),
    }
    return footnote(notes)


def outcome_table(family: Family) -> Sheet:
    joint = iter(family.contrasts().to_dict("records"))
    rows = []
    for analysis in family.analyses.values():
        form = form_of(analysis)
        several = len(analysis.contrasts) > 1
        if several:
            rows.append(Row([effect_of(analysis)], "head"))
        for line, contrast in zip(analysis.effects().to_dict("records"), analysis.contrasts.values(), strict=False):
            together = next(joint)
            cells = [f"{analysis.n_used:,}", with_interval(line, form), p_value(line["p_value"])]
            cells += [" to ".join(filter(None, figures_of(together, form)[1:])), p_value(together["p_value"])]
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
