"""An instrumental-variable study's sentences and tables."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis, Table, remembered
from deconfound.designs.arms.presentation import cause
from deconfound.findings import finding
from deconfound.report.blocks import Row, Sheet, footnote
from deconfound.report.headline import crude_figure, effect_sentence
from deconfound.report.names import form_of, named, outcome_of, quantity_of, treatment_of
from deconfound.report.numbers import figures_of, p_value, percent, with_interval
from deconfound.report.study import treatment_named
from deconfound.study.roles import Variable
from deconfound.study.study import Outline

AS_TREATED = "as treated"
Line = dict[Any, Any]
Pieces = list[tuple[float, float]]


def against(variable: Variable) -> str:
    control, other = variable.order
    return f"{variable.levels[other]} vs {variable.levels[control]}"


def _change_in(outline: Outline, variable: Variable) -> str:
    """The subject of a sentence on what the treatment or the instrument does."""
    if not variable.levels:
        return f"One more unit of {named(outline, variable.name)}"
    return cause(replace(outline, treatment=variable), variable.order[1])


def _first_stage_form(outline: Outline) -> str:
    return "points" if outline.own["treatment"].levels else ""


def set_in_words(pieces: Pieces, line: Line, form: str) -> str:
    """An unbounded confidence set, to the digits of its `line`."""
    if len(pieces) == 1:
        return "every value"
    _, below, above = figures_of(line | {"ci_low": pieces[0][1], "ci_high": pieces[-1][0]}, form)
    return f"every value below {below} or above {above}"


def _effect(analysis: Analysis, line: Line, pieces: Pieces) -> list[str]:
    outline = analysis.outline
    form = form_of(analysis)
    if np.isfinite([line["ci_low"], line["ci_high"]]).all():
        sentences = [effect_sentence(analysis, _change_in(outline, outline.own["treatment"]), line)]
        if line["ci_low"] <= 0 <= line["ci_high"]:
            sentences.append("That interval includes zero, so the data are compatible with no effect.")
        [arm] = analysis.contrasts
        if crude := crude_figure(analysis, arm, line):
            sentences.append(f"With the same instrument but no covariates, the figure is {crude}.")
        return sentences
    unit = " percentage points" if form else ""
    return [
        f"The effect of {analysis.account.cause()} on {'the ' if form else ''}{quantity_of(outline)} is unbounded by "
        f"these data, because the instrument is too weak: the {percent(outline.spec.level)} confidence set holds "
        f"{set_in_words(pieces, line, form)}{unit if len(pieces) > 1 else ''}.",
        f"The point estimate, {figures_of(line, form)[0]}{unit}, should not be relied on.",
    ]


def sentences(analysis: Analysis, pieces: Pieces, strength: float) -> list[str]:
    outline = analysis.outline
    effect, first_stage, own = analysis.effects().to_dict("records")

    def amount(line: Line, form: str) -> str:
        value, low, high = figures_of(line, form)
        return f"{value}{' points' if form else ''} ({low} to {high})"

    treatment = outline.own["treatment"]
    moved = analysis.account.cause()
    if treatment.levels:
        moved = f"the chance of {moved} = {treatment.levels[treatment.order[1]]}"
    outcome = f"the {quantity_of(outline)}" if form_of(analysis) else quantity_of(outline)
    change = _change_in(outline, outline.treatment)
    return [
        *_effect(analysis, effect, pieces),
        f"The instrument has {_f_statistic(strength)}.",
        f"{change} changes {moved} by {amount(first_stage, _first_stage_form(outline))}.",
        f"Its own effect on {outcome} is {amount(own, form_of(analysis))}.",
    ]


def _f_statistic(strength: float) -> str:
    if strength > 10_000:  # as when everyone complies
        return "a first-stage F of over 10,000"
    return f"a first-stage F of {strength:,.{int(strength < 100)}f}"


def who_had_what(analysis: Analysis) -> list[str]:
    outline = analysis.outline
    instrument = outline.treatment
    treatment = outline.own["treatment"]
    kind = "is an amount"
    if instrument.levels:
        counted = "with an outcome" if analysis.census.analysed > analysis.n_used else "rows"
        sizes = (f"{instrument.levels[arm]} ({analysis.census.observed[arm]:,} {counted})" for arm in instrument.order)
        kind = f"has two values: {', '.join(sizes)}"
    received = f"compares {against(treatment).replace(' vs ', ' with ')}" if treatment.levels else "is an amount"
    return [
        f"The instrument {treatment_named(outline)} {kind}.",
        f"The treatment {analysis.account.cause()} {received}.",
    ]


@remembered
def instrument_left(analysis: Analysis) -> Table:
    """What overlap comes to for an amount: the share of its variance that the covariates leave."""
    scores = analysis.by_row("overlap()").scores
    rows = scores.rows
    left, whole = (np.cov(each, aweights=rows.weight) for each in (scores.treatment_residual[:, 0], rows.t))
    share = min(float(left / whole), 1)
    name = analysis.outline.treatment.name
    table = pd.DataFrame({"instrument": [name], "unexplained_share": [share]})
    return Table(table, [finding("instrument_left", name=name, share=share)])


def table2(analysis: Analysis, pieces: Pieces, strength: float) -> Sheet:
    """The effect, and the instrument's two effects whose ratio it is."""
    outline = analysis.outline
    table = analysis.table("table2")
    crude, adjusted = (table[table["analysis"] == name].to_dict("records") for name in ("crude", "adjusted"))
    treatment = analysis.account.cause()
    instrument = treatment_of(outline)
    names = [
        adjusted[0]["contrast"].partition(":")[0].capitalize(),
        f"First stage: {instrument} on {treatment}",
        f"The instrument's own effect: {instrument} on {outcome_of(outline)}",
    ]
    forms = [form_of(analysis), _first_stage_form(outline), form_of(analysis)]
    rows = []
    for name, form, before, after in zip(names, forms, crude, adjusted, strict=True):
        figures = [with_interval(line, form, after["std_error"]) for line in (before, after)]
        rows.append(Row([f"{name}, percentage points" if form else name, *figures, p_value(after["p_value"])]))
    [naive] = table[table["analysis"] == AS_TREATED].to_dict("records")
    name = "As treated, ignoring the instrument" + (", percentage points" if forms[0] else "")
    rows.append(Row([name, with_interval(naive, forms[0]), "", ""]))
    level = percent(outline.spec.level)
    notes = {
        f"Adjusted: the {analysis.provenance.kind} estimate, {analysis.account.population()}.": True,
        "Crude: with no covariates, which makes the first line two-stage least squares.": True,
        "The first line is the ratio of the third to the second. Its interval and p-value are Anderson and Rubin's, "
        f"and hold however weak the instrument is. This one has {_f_statistic(strength)}.": True,
        f"The adjusted confidence set holds {set_in_words(pieces, adjusted[0], forms[0])}.": len(pieces) > 1,
        f"As treated: the least-squares regression on {treatment} alone, which any confounding biases.": True,
    }
    header = ["", f"Crude\n({level} CI)", f"Adjusted\n({level} CI)", "p"]
    title = f"Effect of {treatment} on {outcome_of(outline)}, with {instrument} as the instrument"
    return Sheet("table2", title, table, header, rows, footnote(notes))
