"""The report's parts on strategies: the protocol, the results and the checks."""

from dataclasses import replace
from itertools import groupby

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis
from deconfound.designs.longitudinal import questions
from deconfound.designs.longitudinal.cohort import OBSERVED
from deconfound.designs.longitudinal.record import LATER_ROWS, Record
from deconfound.designs.survival.presentation import survival_table, time_label
from deconfound.diagnostics.balance import BALANCED
from deconfound.findings import finding
from deconfound.report import flow, parts
from deconfound.report.baseline import baseline
from deconfound.report.blocks import Block, Items, Row, Sheet, footnote
from deconfound.report.names import (
    event_of,
    form_of,
    moment_of,
    named,
    outcome_of,
    relabelled,
    treatment_of,
)
from deconfound.report.numbers import counted, figures_of, percent, with_interval
from deconfound.report.results import for_users, measure_cells
from deconfound.report.wording import sentence
from deconfound.study.study import Outline

SHOWN_TIMES = 6  # on the page. The exported tables have all
ENDINGS = {
    "deviated": "Deviated",
    "censored": "Dropped out",
    "competing": "Competing events",
    "events": "Events",
    "completed": "Followed it to the end",
}


def excluded(outline: Outline) -> list[tuple[str, int]]:
    """The reasons for which whole units were left out, with their rows."""
    return [(why, count) for why, count in outline.exclusions.items() if why != LATER_ROWS]


def flow_table(analysis: Analysis, follow_up: pd.DataFrame, *, events: bool) -> pd.DataFrame:
    shown = {name: words for name, words in ENDINGS.items() if follow_up[name].any() and (events or name != "events")}
    lines = []
    for line in follow_up.to_dict("records"):
        box = f"Units on “{line['strategy']}”"
        lines += [(flow.ARM, box, line["units"]), *((words, box, line[name]) for name, words in shown.items())]
    rows = analysis.census.read - sum(count for _, count in excluded(analysis.outline))
    table = flow.table(analysis, lines)
    table.loc[table["stage"] == flow.ANALYSED, "rows"] = rows
    return table[table["detail"] != LATER_ROWS].reset_index(drop=True)


def _plan(outline: Outline, plan: list[int | str]) -> str:
    """As in "as observed in periods 1 to 3, then on_drug = 1 from period 4"."""

    def action(entry: int | str) -> str:
        if isinstance(entry, str):
            return f"{treatment_of(outline)} as {named(outline, entry)} says"
        if entry == OBSERVED:
            return f"{treatment_of(outline)} as it would naturally be"
        return f"{treatment_of(outline)} = {outline.own['treatment'].levels[entry]}"

    spells = []
    first = 1
    for entry, run in groupby(plan):
        last = first + len(list(run)) - 1
        when = f"in period {first}" if first == last else f"in periods {first} to {last}"
        if last == len(plan):
            when = f"from period {first}" if first > 1 else "in every period"
        spells.append(f"{action(entry)} {when}")
        first = last + 1
    return ", then ".join(spells)


def protocol(analysis: Analysis) -> list[Block]:
    outline = analysis.outline
    record = analysis.answer.record["strategies"]
    spec = analysis.outline.spec
    arguments = spec.arguments()
    unit = named(outline, arguments["unit"])
    eligible = arguments.get("eligible")
    entry = f"first row with {named(outline, eligible)} = 1" if eligible else "first row"
    condition = f" that has a row with {named(outline, eligible)} = 1" if eligible else ""
    periods = counted(record["periods"], "period")
    if step := arguments.get("step"):
        span = f"Up to {moment_of(outline)}, in {periods} of length {step:,.10g}"
    else:
        span = f"For {moment_of(outline)}"
    outcome = f"{event_of(outline)}."
    if spec.competing:
        outcome += " Competing events are left to occur, and so prevent it."
    ending = "drop-out" if record["final"] else "an event or drop-out"
    components = {
        "Eligibility": f"Every unit in the table{condition}. The column “{unit}” tells units apart.",
        **{f"Strategy “{name}”": f"{_plan(outline, plan)}." for name, plan in record["plans"].items()},
        "Assignment": "A unit counts for each strategy until its treatment departs from it. Adjusting for its history "
        "in every period stands in for randomisation.",
        "Time zero": f"A unit's {entry}.",
        "Follow-up": f"{span}, or until {ending}.",
        "Outcome": outcome,
        "Contrast": f"Per protocol, against “{outline.treatment.levels[outline.treatment.chosen]}”: had every unit "
        "followed the strategy, and none dropped out.",
    }
    frame = pd.DataFrame(components.items(), columns=["component", "emulation"])
    sheet = Sheet.of("protocol", "The protocol of the trial that is emulated", frame, {}, on_page=False)
    return [Items([f"{name}: {words}" for name, words in components.items()]), sheet]


def assumptions(analysis: Analysis, record: Record) -> list[str]:
    treatment = treatment_of(analysis.outline)
    outcome = outcome_of(analysis.outline)
    independent = "clusters" if analysis.outline.spec.cluster else "units"
    lines = [
        f"Sequential exchangeability: in every period, the history holds every common cause of {treatment} and of "
        f"{outcome}. The data cannot confirm this.",
        "Dropping out depends only on that history, and on the period's treatment.",
        "The history's summary holds all that matters for the treatment and for dropping out, or all that matters for "
        "the outcome.",
        "Positivity: whatever its history, a unit that has followed a strategy could go on doing so.",
        "Within a period the covariates came first, then the treatment, and then the outcome. Values that are carried "
        "forward are the ones that decisions were based on.",
        f"Consistency: each value of {treatment} stands for one well-defined treatment.",
        f"One unit's treatment does not affect another's outcome, and {independent} are independent.",
    ]
    return [*lines, sentence(finding("grace_period", strategies=record["waiting"]))] if record["waiting"] else lines


def table1(analysis: Analysis) -> list[Block]:
    sheet = baseline(questions.at_time_zero(analysis))
    return [replace(sheet, title=f"{sheet.title}, at time zero")]


def _table2(analysis: Analysis) -> Sheet:
    outline = analysis.outline
    cells = measure_cells(analysis)
    quantities = [means.quantity for means in analysis.answer.means]
    rows = []
    for quantity in quantities:
        rows.append(Row([cells[quantity, 0].name], "head"))
        rows += [
            Row([outline.treatment.levels[k], *cells[quantity, k].figures], "sub") for k in outline.treatment.order
        ]
    for arm in analysis.contrasts:
        rows.append(Row([analysis.exposure.contrast_name(arm)], "head"))
        own = [each for (measure, which), each in cells.items() if which == arm and measure not in quantities]
        rows += [Row([each.name, *each.figures], "sub") for each in own]
    level = percent(outline.spec.level)
    notes = {
        f"The outcome is {event_of(outline)}.": True,
        "Adjusted: had every unit followed the strategy, and none dropped out.": True,
        "Crude: among those who follow it, until they stop, with no adjustment.": True,
        "The contrasts' intervals and p-values are simultaneous over the strategies.": len(analysis.contrasts) > 1,
    }
    title = f"Effect of {analysis.account.cause()} on {outcome_of(outline)}"
    header = ["", f"Crude\n({level} CI)", f"Adjusted\n({level} CI)", "p"]
    return Sheet("table2", title, for_users(analysis.table("table2")), header, rows, footnote(notes))


def results(analysis: Analysis) -> list[Block]:
    blocks: list[Block] = [_table2(analysis)]
    if analysis.answer.record["survival"]:
        blocks += [parts.forest(analysis), *(survival_table(analysis, adjusted=each) for each in (True, False))]
    return parts.cautioned(analysis, blocks)


def _some_times(frame: pd.DataFrame) -> pd.DataFrame:
    """The lines at evenly spaced times, with the first and the last."""
    times = frame["time"].unique()
    return frame[frame["time"].isin(times[np.linspace(0, len(times) - 1, SHOWN_TIMES).round().astype(int)])]


def adherence(analysis: Analysis) -> list[Block]:
    table = analysis.ask("adherence")
    rows = []
    for name, part in _some_times(table.frame).groupby("strategy", sort=False):
        rows.append(Row([str(name)], "head"))
        for line in part.to_dict("records"):
            counts = [f"{line[column]:,.0f}" for column in ("entering", "followers", "effective_size")]
            weights = [f"{line['weight_max']:.1f}", f"{line['unsupported_share']:.1%}"]
            rows.append(Row([f"{line['time']:,.6g}", *counts, *weights], "sub"))
    header = [
        time_label(analysis.outline),
        "Entering",
        "Followers",
        "Effective\nnumber",
        "Largest\nweight",
        "Unsupported",
    ]
    note = (
        "Each line is a period's start. Entering: those who have followed the strategy until then, with no event. "
        "Followers: those of them who follow it in this period too, who are the curves' number at risk. The effective "
        "number is how many equally weighted units would be as precise, with those who followed it until an event. "
        "The largest weight is in the followers' averages. Unsupported: the share of the population that has met a "
        "history in which next to nobody follows the strategy, or stays in the study."
    )
    return [
        *parts.check(analysis, "Positivity: how many follow each strategy?", table),
        parts.picture(analysis, "adherence", "Adherence over time"),
        Sheet("adherence", "Followers and their weights, by period", table.frame, header, rows, note),
    ]


def balance(analysis: Analysis) -> list[Block]:
    table = analysis.ask("balance")
    rows = []
    for name, part in _some_times(table.frame).groupby("strategy", sort=False):
        rows.append(Row([str(name)], "head"))
        for time, lines in part.groupby("time"):
            cells = []
            for side in ("before", "after"):
                worst = lines.to_dict("records")[int(lines[side].abs().argmax())]
                cells += [relabelled(analysis.outline, worst["covariate"]), f"{worst[side]:z.2f}"]
            rows.append(Row([f"{time:,.6g}", *cells], "sub"))
    header = [time_label(analysis.outline), "Least balanced\nbefore", "SMD", "Least balanced\nafter", "SMD"]
    note = (
        "SMD: the standardised difference between a period's followers and all who had followed the strategy until "
        "then, before and after weighting for that period's treatment."
    )
    shading = f"The shading marks the customary limit of {BALANCED}. Where few follow a strategy, chance exceeds it."
    return [
        *parts.check(analysis, "Balance: do the followers stand for everyone, in each period?", table),
        parts.picture(analysis, "balance", "Each covariate's balance, period by period", note=shading),
        Sheet("balance", "The least balanced covariate, by period", table.frame, header, rows, note),
    ]


def natural_course(analysis: Analysis) -> list[Block]:
    table = analysis.ask("natural_course")
    form = form_of(analysis)
    rows = []
    for line in _some_times(table.frame).to_dict("records"):
        observed = figures_of(line | {"estimate": line["observed"]}, form)[0]
        rows.append(Row([f"{line['time']:,.6g}", with_interval(line, form), observed]))
    unit = ", %" if form else ""
    level = percent(analysis.outline.spec.level)
    header = [time_label(analysis.outline), f"Natural course{unit} ({level} CI)", f"Observed{unit}"]
    note = "The natural course leaves every treatment as it was, and removes only drop-out."
    blocks = parts.check(analysis, "The natural course: does it match what was observed?", table)
    if analysis.answer.record["survival"]:
        blocks.append(parts.picture(analysis, "natural_course", "The natural course, beside the observed risk"))
    return [*blocks, Sheet("natural_course", "The natural course", table.frame, header, rows, note)]
