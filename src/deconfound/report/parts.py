"""The parts of a report that several designs share, and what a design needs to make its own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from deconfound.analysis import Analysis, Table
from deconfound.diagnostics.balance import BALANCED
from deconfound.diagnostics.missingness import missingness
from deconfound.diagnostics.summaries import chosen_subgroups
from deconfound.report import checks
from deconfound.report.baseline import baseline
from deconfound.report.blocks import Block, Heading, Items, Picture, Sheet, Text
from deconfound.report.headline import caution
from deconfound.report.names import labelled, outcome_of
from deconfound.report.subgroups import subgroup_table
from deconfound.report.wording import paragraph


def picture(analysis: Analysis, kind: str, title: str, *arguments: Any, note: str = "") -> Picture:
    """One of the design's `figures`, which is drawn only if it is shown."""
    return Picture(kind, title, lambda: analysis.account.figures()[kind](analysis, *arguments), note)


def verdict(analysis: Analysis, table: Table) -> Text:
    return Text(paragraph(labelled(analysis.outline, each) for each in table.findings))


def check(analysis: Analysis, heading: str, table: Table) -> list[Block]:
    """How each check opens: with its question, and its verdict."""
    return [Heading(heading, 3), verdict(analysis, table)] if table.findings else [Heading(heading, 3)]


def cautioned(analysis: Analysis, blocks: Sequence[Block]) -> list[Block]:
    """With the alarms at the foot of each table and figure."""
    words = caution(analysis)
    return [replace(b, note=f"{words} {b.note}".strip()) if isinstance(b, Sheet | Picture) else b for b in blocks]


def _subject(analysis: Analysis) -> str:
    return f"The effect of {analysis.account.cause()} on {outcome_of(analysis.outline)}"


def forest(analysis: Analysis) -> Picture:
    return picture(analysis, "effects", f"{_subject(analysis)}, before and after adjustment")


def flow(analysis: Analysis, events: bool = True) -> list[Block]:
    title = "From the rows read to the rows analysed"
    sheet = Sheet.of("flow", title, analysis.account.flow(events=events), {}, on_page=False)
    return [Text(" ".join(analysis.account.who())), picture(analysis, "flow", title, events), sheet]


def table1(analysis: Analysis) -> list[Block]:
    return [baseline(analysis)] if analysis.outline.encoding.features else []


def subgroups(analysis: Analysis) -> list[Block]:
    found = [chosen_subgroups(analysis, name) for name in analysis.outline.spec.subgroups]
    if not found:
        return []
    blocks: list[Block] = [Heading("Subgroups", 3), Items([verdict(analysis, each).words for each in found])]
    if not (tables := [each.frame for each in found if len(each.frame)]):
        return blocks
    title = f"{_subject(analysis)} in subgroups"
    note = "Joint intervals are simultaneous by variable."
    if len(analysis.contrasts) == 1:
        note += " The dashed line is the overall estimate."
    blocks += [subgroup_table(analysis, tables), picture(analysis, "subgroups", title, tables, note=note)]
    if any("ratio" in table and table["ratio"].notna().any() for table in tables):
        blocks.append(picture(analysis, "subgroup_ratios", f"{title}, as a ratio", tables, note=note))
    return cautioned(analysis, blocks)


def decisions(analysis: Analysis) -> list[Block]:
    from deconfound.report.decisions import asked

    blocks: list[Block] = []
    for name, title, table, draw in asked(analysis):
        blocks += check(analysis, title, table)
        if "rules" in table.frame.attrs:
            blocks.append(Text(table.frame.attrs["rules"], "code"))
        blocks += [Picture(name, title, draw), checks.decision_table(analysis, name, title, table.frame)]
    return cautioned(analysis, blocks)


def balance(analysis: Analysis) -> list[Block]:
    table = checks.shareable_balance(analysis)
    note = f"The shading marks the customary limit of {BALANCED}."
    if len(analysis.contrasts) > 1:
        note += " Each arm has its marks."
    return [
        *check(analysis, "Balance: did adjustment even out the covariates?", table),
        picture(analysis, "balance", "The covariates' balance, before and after adjustment", note=note),
        checks.balance_table(analysis),
    ]


def blanks(analysis: Analysis) -> list[Block]:
    if not any(each.kind == "missing" for each in analysis.outline.encoding.features):
        return []
    heading = "Blanks: do missing covariates foretell the outcome?"
    return [*check(analysis, heading, missingness(analysis)), checks.blanks_table(analysis)]


def sensitivity(analysis: Analysis) -> list[Block]:
    return [
        *check(analysis, "Sensitivity: what if a confounder was not measured?", analysis.ask("sensitivity")),
        picture(analysis, "sensitivity", "Bounds on the effect, by the strength of a confounder"),
        checks.sensitivity_table(analysis),
    ]


def negative_controls(analysis: Analysis) -> list[Block]:
    if "negative_controls" not in analysis.tables:
        return []
    heading = "Negative controls: is there an effect where there can be none?"
    return [*check(analysis, heading, analysis.tables["negative_controls"]), checks.controls_table(analysis)]


def refutation(analysis: Analysis) -> list[Block]:
    if "refute" not in analysis.tables:  # it takes five refits, so it is run only when asked for
        return []
    return [
        *check(analysis, "Refutation: does the method fail where it should?", analysis.ask("refute")),
        picture(analysis, "refute", "Refits on altered data"),
        checks.refute_table(analysis),
    ]


def estimates(analysis: Analysis) -> list[Block]:
    blocks: list[Block] = [checks.effects_table(analysis)]
    if analysis.has_interval and analysis.design.variance_parts():
        blocks.append(checks.variance_table(analysis))
    if analysis.answer.learners is not None:
        blocks.append(checks.learner_table(analysis, analysis.answer.learners))
    return blocks


def heterogeneity(analysis: Analysis) -> list[Block]:
    if not analysis.outline.encoding.covariates:
        return []
    return [
        *check(analysis, "Heterogeneity: does the effect differ between rows?", analysis.ask("heterogeneity")),
        picture(analysis, "heterogeneity", "Held-out against predicted effects"),
        checks.heterogeneity_table(analysis),
    ]


def network(analysis: Analysis) -> list[Block]:
    blocks = "The code's four blocks feed both networks, one, or neither."
    return [
        *check(analysis, "Inside one CausalEGM network", analysis.ask("latent")),
        picture(analysis, "latent", "CausalEGM's latent blocks", note=blocks),
        picture(analysis, "losses", "CausalEGM's training losses", note="The critics are its adversarial networks."),
        checks.latent_table(analysis),
    ]
