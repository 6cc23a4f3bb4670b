"""A panel's parts of the report."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis, Table
from deconfound.designs.did.record import OVER_TIMES, TWO_WAY, Record, independent
from deconfound.report import parts
from deconfound.report.blocks import Block, Heading, Picture, Row, Sheet, footnote
from deconfound.report.names import effect_of, form_of, named, outcome_of, relabelled
from deconfound.report.numbers import figures_of, number, p_value, percent, with_interval

MOST_LINES = 25  # of a table on the page; its file has them all
WIDEST = 3  # times the median band, beyond which one may run off the figure
ANALYSES = {"crude": "Without covariates", TWO_WAY: "Two-way fixed effects", "adjusted": "Cohort by cohort"}


def _record(analysis: Analysis) -> Record:
    return cast(Record, analysis.answer.record)


def excerpt(frame: pd.DataFrame) -> pd.DataFrame:
    """The lines nearest to the start of treatment, or else the first."""
    nearest = frame["since"].abs().nsmallest(MOST_LINES).index if "since" in frame else frame.index[:MOST_LINES]
    return frame[frame.index.isin(nearest)]


def _lone(analysis: Analysis) -> str:
    return f"one treated {independent(analysis.outline.spec)}"


def _why_no_interval(analysis: Analysis) -> str:
    """Of the effects, only the mean over times can lack one."""
    if analysis.effects()["std_error"].notna().all():
        return ""
    return f"The {OVER_TIMES} has no interval, because some of those times rest on {_lone(analysis)}."


def summary_tables(analysis: Analysis) -> dict[str, pd.DataFrame]:
    whole = analysis.ask("event_study").frame
    some = excerpt(whole)
    notes = {
        "By time since treatment. The band holds for all times at once.": True,
        f"These are {len(some)} of {len(whole):,} times; event_study() has all, from {_text(whole['since'].min())} to "
        f"{_text(whole['since'].max())}.": len(some) < len(whole),
        f"A line with no interval rests on {_lone(analysis)}.": some["std_error"].isna().any(),
    }
    reason = _why_no_interval(analysis)
    return {f"Effects. {reason}" if reason else "Effects": analysis.effects(), footnote(notes): some}


def estimates(analysis: Analysis) -> list[Block]:
    effects, *others = parts.estimates(analysis)
    assert isinstance(effects, Sheet)
    return [replace(effects, note=f"{effects.note} {_why_no_interval(analysis)}".strip()), *others]


def _text(value: Any) -> str:
    """A period, or a time since treatment."""
    if isinstance(value, str):
        return value
    if isinstance(value, pd.Timestamp):
        return str(value.date() if value == value.normalize() else value)
    return f"{value:.12g}"


def _subject(analysis: Analysis) -> str:
    return f"The effect of {analysis.account.cause()} on {outcome_of(analysis.outline)}"


def _with_excerpt(frame: pd.DataFrame, sheet: Callable[[pd.DataFrame], Sheet]) -> Sheet:
    whole, some = sheet(frame), excerpt(frame)
    if len(some) == len(frame):
        return whole
    note = f"{whole.note} These are {len(some)} of {len(frame):,} lines; export() writes them all.".strip()
    return replace(whole, excerpt=replace(sheet(some), note=note))


def _banded(analysis: Analysis, name: str, title: str, keys: dict[str, str], table: Table) -> Sheet:
    """`keys` has the headings of the columns that name a line."""
    form, level = form_of(analysis), percent(analysis.outline.spec.level)
    error = table.frame["std_error"][table.frame["std_error"] > 0].median()
    counts = ["Units"] if "units" in table.frame else []
    header = [*keys.values(), *counts, f"{'Points' if form else 'Estimate'} ({level} CI)", f"{level} band"]
    notes = {
        "An interval holds for one line, and the band for all at once.": True,
        f"A line with no interval rests on {_lone(analysis)}.": table.frame["std_error"].isna().any(),
    }

    def row(line: dict[Any, Any]) -> Row:
        names = [*(_text(line[key]) for key in keys), *(f"{line['units']:,}" for _ in counts)]
        if line["std_error"] == 0 == line["estimate"]:
            return Row([*names, "reference"])
        _, low, high = figures_of(line | {"ci_low": line["band_low"], "ci_high": line["band_high"]}, form, error)
        return Row([*names, with_interval(line, form, error), f"{low} to {high}" if low else ""])

    def sheet(frame: pd.DataFrame) -> Sheet:
        return Sheet(name, title, frame, header, list(map(row, frame.to_dict("records"))), footnote(notes))

    return _with_excerpt(table.frame, sheet)


def is_base(event_study: pd.DataFrame) -> pd.Series:
    zeros = (event_study["estimate"] == 0) & (event_study["std_error"] == 0)
    return zeros & (event_study["since"] < 0)


def extent(event_study: pd.DataFrame) -> np.ndarray:
    """Zero, every estimate and the bands, but for any so wide, from a handful of clusters, as to flatten the rest."""
    width = event_study["band_high"] - event_study["band_low"]
    shown = event_study[width <= WIDEST * width[width > 0].median()]
    values = np.r_[0, event_study["estimate"], shown["band_low"], shown["band_high"]]
    return np.array([values.min(), values.max()]) + np.array([-0.05, 0.05]) * np.ptp(values)


def event_study_picture(analysis: Analysis) -> Picture:
    table = analysis.table("event_study")
    low, high = extent(table)
    level = percent(analysis.outline.spec.level)
    notes = {
        f"Lines are {level} intervals, and the shading holds for all times at once.": True,
        "An arrow marks one that runs off the figure.": ((table["band_low"] < low) | (table["band_high"] > high)).any(),
        "The diamond is the base period, from which changes are measured.": is_base(table).any(),
        f"A cross rests on {_lone(analysis)}, and so has no interval.": table["std_error"].isna().any(),
        "Parallel trends would put earlier marks near zero.": True,
    }
    note = footnote(notes)
    return parts.picture(analysis, "event_study", f"{_subject(analysis)}, by time since it began", note=note)


def adoption(analysis: Analysis) -> list[Block]:
    frame = _record(analysis)["adoption"].frame
    headings = {"cohort": "First treated", "units": "Units" if "unit" in analysis.outline.spec.own_roles else "Rows"}
    sheet = Sheet.of("adoption", "Who was treated when", frame, headings, on_page=False)
    return [parts.picture(analysis, "adoption", sheet.title), sheet]


def table1(analysis: Analysis) -> list[Block]:
    outline = analysis.outline
    frame = analysis.table("table1")
    if len(frame) < 2:
        return []
    rows = []
    for name, statistic, *values in frame.to_numpy().tolist():
        shown = {"count": "{:,.0f}".format, "share": "{:z.1%}".format}.get(statistic)
        precision = np.nanmax(np.abs(values)) / 20
        cells = ["" if np.isnan(each) else shown(each) if shown else number(each, precision) for each in values]
        rows.append(Row([relabelled(outline, name), *cells]))
    note = "Means and shares of the known values in each unit's first row. Cohorts need not be alike."
    return [
        Sheet("table1", "The covariates, by the period of first treatment", frame, ["", *frame.columns[2:]], rows, note)
    ]


def _table2(analysis: Analysis) -> Sheet:
    frame, form = analysis.table("table2"), form_of(analysis)
    lines = frame.to_dict("records")
    level = percent(analysis.outline.spec.level)
    header = ["", "Rows", *(f"{ANALYSES[line['analysis']]}\n({level} CI)" for line in lines), "p"]
    cells = [with_interval(line, form, lines[-1]["std_error"]) for line in lines]
    row = Row([effect_of(analysis), f"{analysis.n_used:,}", *cells, p_value(lines[-1]["p_value"])])
    note = (
        f"Cohort by cohort: this study's estimate, {analysis.account.population()}; the p-value is for it. "
        "Two-way fixed effects: one regression on the same rows, with no covariates. It also compares later cohorts "
        "with those already treated, and so is biased if the effect changes over time."
    )
    return Sheet("table2", _subject(analysis), frame, header, [row], note)


def results(analysis: Analysis) -> list[Block]:
    subject = _subject(analysis)
    tables = [
        _table2(analysis),
        _banded(
            analysis,
            "event_study",
            f"{subject}, by time since it began",
            {"since": "Time since"},
            analysis.ask("event_study"),
        ),
        _banded(analysis, "cohorts", f"{subject}, by cohort", {"cohort": "First treated"}, analysis.ask("cohorts")),
    ]
    return parts.cautioned(analysis, tables)


def raw_trends(analysis: Analysis) -> list[Block]:
    frame = _record(analysis)["trends"].frame
    if frame.empty:
        return []
    title = f"The mean of {outcome_of(analysis.outline)} over time, by the period of first treatment"
    note = "Unadjusted. A mark is filled once most of its rows are treated."
    return [parts.picture(analysis, "trends", title, note=note), Sheet.of("trends", title, frame, {}, on_page=False)]


def earlier_trends(analysis: Analysis) -> list[Block]:
    findings = [each for each in analysis.ask("event_study").findings if each.code.startswith("did_trends")]
    return parts.check(analysis, "Earlier trends: were they parallel before treatment?", Table(findings=findings))


def sensitivity(analysis: Analysis) -> list[Block]:
    table, form = analysis.ask("sensitivity"), form_of(analysis)
    error, rows = analysis.estimates[1].std_error, []
    for line in table.frame.to_dict("records"):
        _, *bounds = figures_of({"estimate": 0, "ci_low": line["low"], "ci_high": line["high"]}, form, error)
        _, *interval = figures_of(line | {"estimate": 0}, form, error)
        rows.append(Row([f"{line['multiple']:g}", " to ".join(bounds), " to ".join(interval)]))
    header = ["Multiple of the largest earlier break", "Bounds", f"{percent(analysis.outline.spec.level)} CI"]
    title = "Bounds on the effect, by the size of a break in the trends"
    return [
        *parts.check(analysis, "Sensitivity: what if the trends parted?", table),
        parts.picture(analysis, "sensitivity", title),
        Sheet("sensitivity", title, table.frame, header, rows),
    ]


def cells(analysis: Analysis) -> list[Block]:
    outline = analysis.outline
    keys = {"cohort": "First treated", "period": named(outline, outline.spec.roles["period"])}
    title = f"{_subject(analysis)}, by cohort and period"
    return [Heading("Each cohort in each period", 3), _banded(analysis, "cells", title, keys, analysis.ask("cells"))]
