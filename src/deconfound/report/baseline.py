"""Table 1: the covariates by arm."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis
from deconfound.diagnostics.description import description
from deconfound.diagnostics.grouping import MISSING
from deconfound.diagnostics.measures import EVERYONE
from deconfound.report.blocks import Row, Sheet, footnote
from deconfound.report.names import named
from deconfound.report.numbers import number
from deconfound.report.phrases import series
from deconfound.storage.sharing import without_unnamed
from deconfound.study.encoding import FEWEST_TO_NAME, RARE
from deconfound.study.roles import OFF_ON

STATISTICS = {"mean": "mean (SD)"} | dict.fromkeys(("median", "date", "time"), "median (IQR)")
OWN_COLUMNS = ("variable", "level", "smd_before", "smd_after")
ALL = "All"
MOST_LINES = 200  # on the page: four sheets of paper
EXCERPT = 20  # a longer table is cut to about twice this many lines
Line = Mapping[Any, Any]
Key = int | str  # a group's number, or EVERYONE


def _cell(line: Line, k: Key, precision: float) -> str:
    count, mean, spread = (line.get(f"{name}_{k}", np.nan) for name in ("rows", "mean", "sd"))
    quartiles = [line.get(f"{name}_{k}", np.nan) for name in ("median", "low", "high")]
    if line["shown"] == "share":
        return f"{mean:z.1%}" if np.isnan(count) else f"{count:,.0f} ({mean:z.1%})"

    def show(value: float) -> str:  # a year has no comma
        year = 1800 < mean < 2200 and spread < 100
        return number(value, max(precision, 1)).replace(",", "") if year else number(value, precision)

    if line["shown"] == "mean" and not np.isnan(mean):
        return show(mean) + ("" if np.isnan(spread) else f" ({show(spread)})")
    if np.isnan(quartiles).any():
        return ""
    if line["shown"] == "date":
        return "{} ({}, {})".format(*(np.datetime64(int(each + 0.01), "D") for each in quartiles))
    if line["shown"] == "time":
        return "{} ({}, {})".format(*("{:02}:{:02}".format(*divmod(round(each * 1440), 60)) for each in quartiles))
    return "{} ({}, {})".format(*map(show, quartiles))


def _precision(line: Line, groups: list[Key]) -> float:
    """One for the whole line, which shows the spread to two or three figures."""
    spreads = [line.get(f"sd_{k}", np.nan) for k in groups]
    ranges = [line.get(f"high_{k}", np.nan) - line.get(f"low_{k}", np.nan) for k in groups]
    precision = max(np.nan_to_num(ranges)) / 3 or max(np.nan_to_num(spreads)) / 3
    quartiles = np.array([line.get(f"{name}_{k}", np.nan) for name in ("low", "median", "high") for k in groups])
    whole = (np.abs(quartiles - quartiles.round()) < 1e-4 * precision).all()
    return max(precision, 10) if whole else precision


def _weighted_cell(line: Line, k: int, precision: float) -> str:
    """Weights that may be negative give a mean, and no quartiles."""
    mean = line.get(f"weighted_{k}", np.nan)
    if np.isnan(mean) or line["shown"] not in ("share", "mean", "median"):
        return ""
    if line["shown"] == "share":
        return f"{np.clip(mean, 0, 1):z.1%}"
    return number(mean, precision) if line["shown"] == "mean" else f"mean {number(mean, precision)}"


def _described(analysis: Analysis) -> pd.DataFrame:
    return without_unnamed(description(analysis), analysis.outline.encoding).frame


def table1(analysis: Analysis) -> pd.DataFrame:
    outline = analysis.outline
    described = _described(analysis)
    weighted = described.attrs.get("weighted", [])
    order = analysis.exposure.order(len(described.attrs["groups"]))
    names: dict[Key, str] = {k: described.attrs["groups"][k] for k in order}
    sizes: dict[Key, int] = {k: described.attrs["rows"][k] for k in order}
    if set(names.values()) & {*OWN_COLUMNS, ALL, *weighted}:
        names = {k: f"{outline.treatment.name} = {name}" for k, name in names.items()}
    if f"mean_{EVERYONE}" in described:
        names[EVERYONE] = ALL
    lines = []
    for line in described.to_dict("records"):
        precision = _precision(line, list(sizes))
        cells = [_cell(line, k, precision) for k in names]
        cells += [_weighted_cell(line, k, precision) for k in range(len(weighted))]
        level = STATISTICS.get(line["shown"], line["level"])
        lines.append([named(outline, line["column"]), level, *cells, line["before"], line["after"]])
    table = pd.DataFrame(lines, columns=[*OWN_COLUMNS[:2], *names.values(), *weighted, *OWN_COLUMNS[2:]])
    table.attrs = {"rows": {names[k]: size for k, size in sizes.items()}, "note": _note(analysis)}
    return table


def _note(analysis: Analysis) -> str:
    outline = analysis.outline
    described = description(analysis).frame
    shown = set(described["shown"])
    levels = set(described["level"])
    weighted = described.attrs.get("weighted", [])
    notes = {
        "Values are before adjustment, and are n (%) of the column's rows unless stated.": True,
        f"All but the counts is weighted by {named(outline, str(outline.spec.weights))}.": outline.spec.weights,
        "IQR: first and third quartiles, given for a skewed covariate, a date or a time.": shown
        & {"median", "date", "time"},
        f"Quartiles come from a random {described.attrs['sampled']:,} rows.": described.attrs["sampled"],
        f"{series(weighted)}: estimated shares and means, which no rows can be counted for.": weighted,
        "Means, medians and their differences are among the rows with a value.": MISSING in levels,
        f"Levels that fewer than {FEWEST_TO_NAME} rows share are pooled.": RARE in levels,
        analysis.exposure.imbalance_note(): True,
    }
    return footnote(notes)


def _rows(table: pd.DataFrame, columns: np.ndarray) -> list[Row]:
    """A number, or the one level of a yes-or-no covariate, shares its variable's line. Other levels go under it."""
    rows = []
    by_column = dict[str, list[list[str]]]()
    for column, (variable, level, *cells, before, after) in zip(columns, table.to_numpy().tolist(), strict=True):
        sides = ("" if np.isnan(each) else f"{each:z.2f}" for each in (before, after))
        by_column.setdefault(column, []).append([variable, level, *cells, *sides])
    for lines in by_column.values():
        answers = [line[1].lower() for line in lines if line[1] != MISSING]
        if tuple(answers) in OFF_ON:  # the "no" says nothing that the "yes" does not
            lines = lines[1:]
        (variable, level, *cells), *others = lines
        if level != MISSING and (level in STATISTICS.values() or all(other[1] == MISSING for other in others)):
            joint = ", " if level in STATISTICS.values() or not cells[0] else " = "
            rows.append(Row([variable + joint + level, *cells]))
        else:
            rows += [Row([variable], "head"), Row([level, *cells], "sub")]
        rows += [Row(other[1:], "sub") for other in others]
    return rows


def _excerpt(table: pd.DataFrame, columns: np.ndarray) -> np.ndarray:
    """Whole covariates: the first, and the least balanced of the rest."""
    sizes = table[["smd_before", "smd_after"]].abs().max(axis=1).groupby(columns, sort=False).agg(["max", "size"])
    first = sizes["size"].cumsum().shift(fill_value=0) < EXCERPT
    rest = sizes[~first].sort_values("max", ascending=False, kind="stable")
    return np.isin(columns, [*sizes.index[first], *rest.index[rest["size"].cumsum() <= EXCERPT]])


def baseline(analysis: Analysis) -> Sheet:
    table = table1(analysis)
    columns = _described(analysis)["column"].to_numpy()
    sizes = table.attrs["rows"]
    by, names = analysis.exposure.strata_heads(list(sizes))
    header = ["Covariate", *(f"{name}\n(n = {count:,})" for name, count in zip(names, sizes.values(), strict=True))]
    header += [
        f"{ALL}\n(n = {sum(sizes.values()):,})" if name == ALL else name for name in table.columns[2 + len(sizes) : -2]
    ]
    measure = analysis.exposure.imbalance
    header += [f"{measure}\nbefore", f"{measure}\nafter"]
    title = f"Covariates, by {by}"
    sheet = Sheet("table1", title, table, header, _rows(table, columns), table.attrs["note"])
    if len(table) <= MOST_LINES:
        return sheet
    some = _excerpt(table, columns)
    note = f"Shown are the first and the least balanced of {len(set(columns)):,} covariates; table1() has all. "
    return replace(sheet, excerpt=replace(sheet, rows=_rows(table[some], columns[some]), note=note + sheet.note))
