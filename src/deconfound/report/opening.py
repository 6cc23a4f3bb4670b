"""The report's first screen: the question, the answer, and whatever undermines it."""

from collections.abc import Callable
from contextlib import suppress

from deconfound.analysis import Analysis, Table
from deconfound.diagnostics.balance import balance
from deconfound.diagnostics.cautions import cautions
from deconfound.diagnostics.missingness import missingness
from deconfound.diagnostics.sensitivity import sensitivity
from deconfound.errors import DeconfoundError
from deconfound.family import Family
from deconfound.findings import Finding
from deconfound.report.blocks import MINUS, Block, Heading, Items, Text
from deconfound.report.headline import headline, proviso
from deconfound.report.names import is_experiment, labelled, outcome_of, treatment_of
from deconfound.report.numbers import counted
from deconfound.report.summary import all_warnings, analyses_of
from deconfound.report.wording import paragraph
from deconfound.report.wording.steps import series

CONCERNS = {"unbalanced", "blanks_foretell", "benchmark_erases", "benchmark_widens", "refuted"}
IN_BRIEF = {
    "poor_overlap": "{share:.0%} of the population lack comparable rows, so their effect is extrapolated",
    "poor_support": "{share:.0%} of the rows had a dose that few comparable rows had",
    "earlier_alarm": "overlap is poor",
    "seldom_followed": "{share:.0%} of the population were seldom followed to the horizon",
    "like_follow_up": "the outcome may be a censored time",
    "controls_failed": "a negative control failed",
    "assignment_mismatch": "the arms' sizes do not fit the stated design",
}


def caution(analysis: Analysis) -> str:
    """For the foot of each table and figure of results, which may be read without the first screen."""
    found = [IN_BRIEF[each.code].format(**each.facts) for each in cautions(analysis).findings if each.code in IN_BRIEF]
    return f"Caution: {'; '.join(found)}." * bool(found)


def _concerns(analysis: Analysis) -> list[str]:
    """What the checks found against the estimate, besides the warnings."""
    tables, lines = [analysis.tables.get("refute", Table())], []
    questions: list[Callable[[Analysis], Table]] = [balance, missingness, sensitivity]
    for question in [] if is_experiment(analysis) else questions:
        with suppress(DeconfoundError):
            tables.append(question(analysis))
    for table in tables:
        about: list[Finding] = []
        for each in table.findings:
            about = [each] if each.code == "for_contrast" else about
            lines += [paragraph([*about, labelled(analysis.outline, each)])] * (each.code in CONCERNS)
    return lines


def _title(analyses: list[Analysis]) -> str:
    outlines = [each.outline for each in analyses]
    outcomes = series([outcome_of(each) for each in outlines]) if len(outlines) <= 3 else f"{len(outlines)} outcomes"
    return f"Effect of {treatment_of(outlines[0])} on {outcomes}"


def opening(study: Analysis | Family) -> list[Block]:
    analyses = analyses_of(study)
    first, method = analyses[0], analyses[0].provenance
    sizes = counted(first.census.analysed, "row"), counted(len(first.outline.encoding.covariates), "covariate")
    design = f"{'experiment' if is_experiment(first) else 'observational study'}, {method.kind} estimate"
    blocks: list[Block] = [
        Heading(_title(analyses), 1),
        Text(" · ".join(filter(None, [method.file, *sizes, design])), "note"),
    ]
    blocks += [Text(words, "alarm") for words in all_warnings(study, alarms=True, labels=True)]
    blocks += [Text(MINUS.sub("\N{MINUS SIGN}", words), "answer") for each in analyses for words in headline(each)]
    found = {outcome_of(each.outline): _concerns(each) for each in analyses}
    concerns = [
        f"For {name}: " * any(words not in other for other in found.values()) + words
        for name, own in found.items()
        for words in own
    ]
    concerns += ["These intervals hold for one outcome. Those under Results hold for all at once."] * (len(found) > 1)
    return [*blocks, Items([proviso(first), *dict.fromkeys(concerns), *all_warnings(study, alarms=False, labels=True)])]
