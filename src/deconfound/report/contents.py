"""What the report says, in the order that a reader needs it: the answer, the rows, the results, the checks, the
methods, and last the models."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from deconfound.analysis import Analysis, Table
from deconfound.diagnostics import balance, heterogeneity, latent, overlap, sensitivity, subgroups
from deconfound.diagnostics.missingness import missingness
from deconfound.errors import DeconfoundError
from deconfound.family import Family
from deconfound.report import checks, results
from deconfound.report.authors import to_add
from deconfound.report.baseline import baseline
from deconfound.report.blocks import Block, Heading, Items, Picture, Sheet, Text
from deconfound.report.decisions import asked
from deconfound.report.figures import figure
from deconfound.report.flow import flow
from deconfound.report.follow_up import follow_up_table, survival_table
from deconfound.report.glossary import defined
from deconfound.report.methods import methods
from deconfound.report.names import is_experiment, labelled, main_figure_of, outcome_of, population_of, treatment_of
from deconfound.report.opening import caution, opening
from deconfound.report.references import cited
from deconfound.report.study import assumptions, spec_toml, who
from deconfound.report.subgroups import subgroup_table
from deconfound.report.summary import analyses_of
from deconfound.report.wording import paragraph

Part = Callable[[Analysis], list[Block]]  # raises DeconfoundError if it does not apply


def _picture(name: str, title: str, *arguments: Any, note: str = "") -> Picture:
    return Picture(name, title, partial(figure, name, *arguments), note)


def _verdict(analysis: Analysis, table: Table) -> Text:
    return Text(paragraph(labelled(analysis.outline, each) for each in table.findings))


def _asked(analysis: Analysis, name: str) -> Table:
    if name not in analysis.tables:
        raise DeconfoundError(f"{name} was not asked for.")
    return analysis.tables[name]


def _observational(analysis: Analysis) -> Analysis:
    if is_experiment(analysis):
        raise DeconfoundError("An experiment has no confounding, and its overlap is by design.")
    return analysis


def _cautioned(analysis: Analysis, blocks: list[Block]) -> list[Block]:
    words = caution(analysis)
    return [replace(b, note=f"{words} {b.note}".strip()) if isinstance(b, Sheet | Picture) else b for b in blocks]


def _subject(analysis: Analysis) -> str:
    return f"{treatment_of(analysis.outline)} on {outcome_of(analysis.outline)}"


def _forest(analysis: Analysis) -> Picture:
    return _picture("effects", f"The effect of {_subject(analysis)}, before and after adjustment", analysis)


def _main_figure(analysis: Analysis) -> list[Block]:
    kind, outline = main_figure_of(analysis), analysis.outline
    title = f"The dose-response curve of {outcome_of(outline)} in {treatment_of(outline)}"
    note = "Where the curve bends, read it rather than the average slope."
    if kind == "survival":
        title = f"The risk of {outcome_of(outline)} over time, by {treatment_of(outline)}"
        note = f"Adjusted risks are {population_of(analysis)}. Numbers at risk are unweighted."
    return _cautioned(
        analysis, [_forest(analysis) if kind == "effects" else _picture(kind, title, analysis, note=note)]
    )


def _flow(analysis: Analysis, events: bool = True) -> list[Block]:
    sheet = Sheet.of("flow", "From the rows read to the rows analysed", flow(analysis, events), {}, on_page=False)
    return [Text(" ".join(who(analysis))), _picture("flow", sheet.title, analysis, events), sheet]


def _baseline(analysis: Analysis) -> list[Block]:
    return [baseline(analysis)]


def _results(analysis: Analysis) -> list[Block]:
    blocks: list[Block] = [results.main_results(analysis)]
    if analysis.answer.survival:
        blocks += [_forest(analysis), *(survival_table(analysis, adjusted=each) for each in (True, False))]
    elif analysis.answer.curve:
        blocks += [results.curve_table(analysis)]
    return [*_cautioned(analysis, blocks), *follow_up_table(analysis)]


def _subgroups(analysis: Analysis) -> list[Block]:
    found = [subgroups.chosen_subgroups(analysis, name) for name in analysis.outline.spec.subgroups]
    blocks: list[Block] = [Heading("Subgroups", 3), Items([_verdict(analysis, each).words for each in found])]
    if not (tables := [each.frame for each in found if len(each.frame)]):
        return blocks if found else []
    title, note = f"The effect of {_subject(analysis)} in subgroups", "Joint intervals are simultaneous by variable."
    note += " The dashed line is the overall estimate." * (len(analysis.contrasts) == 1)
    blocks += [subgroup_table(analysis, tables), _picture("subgroups", title, analysis, tables, note=note)]
    if any("ratio" in table and table["ratio"].notna().any() for table in tables):
        blocks += [_picture("subgroup_ratios", f"{title}, as a ratio", analysis, tables, note=note)]
    return _cautioned(analysis, blocks)


def _blanks(analysis: Analysis) -> list[Block]:
    verdict = _verdict(analysis, missingness(analysis))
    return [Heading("Blanks: do missing covariates foretell the outcome?", 3), verdict, checks.blanks_table(analysis)]


def _overlap(analysis: Analysis) -> list[Block]:
    return [
        Heading("Overlap: are there comparable rows?", 3),
        _verdict(analysis, overlap.overlap(_observational(analysis))),
        _picture(
            "overlap",
            "Propensity scores, by arm" if analysis.outline.treatment.levels else "Support, by dose",
            analysis,
        ),
        checks.overlap_table(analysis),
    ]


def _balance(analysis: Analysis) -> list[Block]:
    note = f"The shading marks the customary limit of {balance.BALANCED}."
    return [
        Heading("Balance: did adjustment even out the covariates?", 3),
        _verdict(analysis, balance.balance(analysis).shareable(analysis.outline.encoding)),
        _picture(
            "balance",
            "The covariates' balance, before and after adjustment",
            analysis,
            note=note + " Each arm has its marks." * (len(analysis.contrasts) > 1),
        ),
        checks.balance_table(analysis),
    ]


def _sensitivity(analysis: Analysis) -> list[Block]:
    return [
        Heading("Sensitivity: what if a confounder was not measured?", 3),
        _verdict(analysis, sensitivity.sensitivity(_observational(analysis))),
        _picture("sensitivity", "Bounds on the effect, by the strength of a confounder", analysis),
        checks.sensitivity_table(analysis),
    ]


def _controls(analysis: Analysis) -> list[Block]:
    verdict = _verdict(analysis, _asked(analysis, "negative_controls"))
    return [
        Heading("Negative controls: is there an effect where there can be none?", 3),
        verdict,
        checks.controls_table(analysis),
    ]


def _refute(analysis: Analysis) -> list[Block]:
    table = _asked(analysis, "refute")
    return [
        Heading("Refutation: does the method fail where it should?", 3),
        _verdict(analysis, table),
        _picture("refute", "Refits on altered data", analysis, table.frame),
        checks.refute_table(analysis),
    ]


def _heterogeneity(analysis: Analysis) -> list[Block]:
    if not analysis.outline.encoding.covariates:
        return []
    return [
        Heading("Heterogeneity: does the effect differ between rows?", 3),
        _verdict(analysis, heterogeneity.heterogeneity(analysis)),
        _picture("heterogeneity", "Held-out against predicted effects", analysis),
        checks.heterogeneity_table(analysis),
    ]


def _decisions(analysis: Analysis) -> list[Block]:
    blocks: list[Block] = []
    for name, title, table, draw in asked(analysis):
        blocks += [Heading(title, 3), _verdict(analysis, table)] if table.findings else [Heading(title, 3)]
        blocks += [Text(table.frame.attrs["rules"], "code")] if "rules" in table.frame.attrs else []
        blocks += [Picture(name, title, draw), checks.decision_table(analysis, name, title, table.frame)]
    return _cautioned(analysis, blocks)


def _models(analysis: Analysis) -> list[Block]:
    learners = analysis.answer.learners
    return [checks.effects_table(analysis), *([] if learners is None else [checks.learner_table(analysis, learners)])]


def _network(analysis: Analysis) -> list[Block]:
    return [
        Heading("Inside one CausalEGM network", 3),
        _verdict(analysis, latent.latent(analysis)),
        _picture(
            "latent",
            "CausalEGM's latent blocks",
            analysis,
            note="The code's four blocks feed both networks, one, or neither.",
        ),
        _picture("losses", "CausalEGM's training losses", analysis, note="The critics are its adversarial networks."),
        checks.latent_table(analysis),
    ]


SECTIONS: dict[str, list[Part]] = {
    "Who was analysed": [_flow, _baseline],
    "Results": [_results, _subgroups],
    "Decisions": [_decisions],
    "Checks": [_overlap, _balance, _blanks, _sensitivity, _controls, _refute],
    "Appendix": [_models, _heterogeneity, _network],
}


def _blocks(part: Part, analysis: Analysis) -> list[Block]:
    try:
        return part(analysis)
    except DeconfoundError:
        return []


def _alike(first: list[Block], second: list[Block]) -> bool:
    """Do two outcomes give a part the same tables?"""
    sheets = [[each.frame for each in blocks if isinstance(each, Sheet)] for blocks in (first, second)]
    return len(first) == len(second) and all(a.equals(b) for a, b in zip(*sheets, strict=True))


def _of_outcome(block: Block, number: int, analysis: Analysis) -> Block:
    """Its files go in a folder by number, since an outcome's name may be no name for a file."""
    if isinstance(block, Sheet | Picture):
        return replace(block, name=f"outcome_{number}/{block.name}")
    return replace(block, depth=4) if isinstance(block, Heading) else block


def _section(parts: list[Part], analyses: list[Analysis]) -> list[Block]:
    """What all outcomes share, and then each one's own."""
    shared, own = [], [list[Block]() for _ in analyses]
    for part in parts:
        first, *others = found = [_blocks(part, each) for each in analyses]
        if (part in (_results, _models, _main_figure) and others) or not all(_alike(first, each) for each in others):
            own = [before + blocks for before, blocks in zip(own, found, strict=True)]
        else:
            shared += first
    for k, (analysis, blocks) in enumerate(zip(analyses, own, strict=True), 1):
        shared += [Heading(outcome_of(analysis.outline), 3)] * bool(blocks)
        shared += [_of_outcome(block, k, analysis) for block in blocks]
    return shared


def contents(study: Analysis | Family, data: str | None = None) -> list[Block]:
    """`data` is where the spec is to look for the table."""
    analyses, several = analyses_of(study), isinstance(study, Family)
    parts = dict(SECTIONS)
    if len(analyses) > 1:  # without their events, the outcomes can share one flow diagram
        parts["Who was analysed"] = [partial(_flow, events=False), _baseline]
        parts["Results"] = [_main_figure, *parts["Results"]]
    sections = {title: _section(own, analyses) for title, own in parts.items()}
    if isinstance(study, Family):
        sections["Results"][:0] = _cautioned(analyses[0], [results.outcome_table(study)])
    if several and len(analyses) == 1:  # the outcomes' table has the name of this one
        sections["Appendix"] = sections["Appendix"][1:]
    shown = {each.name.split("/")[-1] for own in sections.values() for each in own if isinstance(each, Sheet)}
    paragraphs, appendix, provenance = methods(analyses, shown), sections.pop("Appendix"), analyses[0].provenance
    sections["Methods"] = [
        *map(Text, paragraphs),
        Heading("Assumptions", 3),
        Items(list(dict.fromkeys(words for each in analyses for words in assumptions(each))), numbered=True),
        Heading("References", 3),
        Items(cited(" ".join(paragraphs))),
        Heading("For the authors to add", 3),
        Items(to_add(analyses[0])),
    ]
    if terms := defined(" ".join(paragraphs[1:])):
        appendix += [Heading("Terms used in the methods", 3), Items(terms)]
    sections["Appendix"] = [
        *appendix,
        Heading("Reproducing this analysis", 3),
        Text(
            "These are the arguments of deconfound.estimate. With a named method and a data file, save them as "
            "study.toml and run: deconfound estimate --spec study.toml"
        ),
        Text(spec_toml(study, data or provenance.file), "code"),
        Text(", ".join(f"{name} {version}" for name, version in provenance.versions.items()), "note"),
    ]
    blocks = opening(study)
    blocks += [_picture("outcomes", "The effect on each outcome", study)] if several else _main_figure(analyses[0])
    for title, own in sections.items():
        blocks += [Heading(title), *own] if own else []
    return blocks
