"""The report's first screen: the question, the answer, and whatever undermines it."""

from deconfound.analysis import Analysis
from deconfound.family import Family
from deconfound.findings import Finding
from deconfound.report.blocks import MINUS, Block, Heading, Items, Text
from deconfound.report.names import labelled, outcome_of
from deconfound.report.numbers import counted
from deconfound.report.phrases import series
from deconfound.report.summary import all_warnings, analyses_of
from deconfound.report.wording import is_concern, paragraph

MOST_OUTCOMES = 3  # to name in the title


def _concerns(analysis: Analysis) -> list[str]:
    """What the checks found against the estimate, besides the warnings."""
    lines = []
    for table in analysis.account.concerns():
        about: list[Finding] = []
        for each in table.findings:
            if each.code == "for_contrast":
                about = [each]
            if is_concern(each):
                lines.append(paragraph([*about, labelled(analysis.outline, each)]))
    return lines


def _title(analyses: list[Analysis]) -> str:
    names = [outcome_of(each.outline) for each in analyses]
    outcomes = series(names) if len(names) <= MOST_OUTCOMES else f"{len(names)} outcomes"
    return f"Effect of {analyses[0].account.cause()} on {outcomes}"


def opening(study: Analysis | Family) -> list[Block]:
    analyses = analyses_of(study)
    first = analyses[0]
    about = [
        first.provenance.file,
        counted(first.census.analysed, first.account.noun),
        counted(len(first.outline.encoding.covariates), "covariate"),
        f"{first.account.kind_of_study()}, {first.provenance.kind} estimate",
    ]
    blocks: list[Block] = [Heading(_title(analyses), 1), Text(" · ".join(filter(None, about)), "note")]
    blocks += [Text(words, "alarm") for words in all_warnings(study, alarms=True, labels=True)]
    headlines = [words for each in analyses for words in each.account.headline()]
    blocks += [Text(MINUS.sub("\N{MINUS SIGN}", words), "answer") for words in headlines]
    found = {outcome_of(each.outline): _concerns(each) for each in analyses}
    concerns = [
        words if all(words in other for other in found.values()) else f"For {name}: {words}"
        for name, own in found.items()
        for words in own
    ]
    if len(analyses) > 1:
        concerns.append("These intervals hold for one outcome. Those under Results hold for all at once.")
    warnings = all_warnings(study, alarms=False, labels=True)
    return [*blocks, Items([first.account.proviso(), *dict.fromkeys(concerns), *warnings])]
