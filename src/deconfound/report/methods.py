"""The methods paragraphs, from the record of what ran."""

from deconfound.analysis import Analysis
from deconfound.findings import Finding, finding
from deconfound.report.names import event_of, labelled, named, outcome_of, quantity_of
from deconfound.report.numbers import counted
from deconfound.report.phrases import series
from deconfound.report.wording import gathered, paragraph
from deconfound.study.study import Outline

MOST_NAMED = 15  # covariates, beyond which the paragraph refers to Table 1


def adjusted_for(outline: Outline, assuming: str = "") -> str:
    known = {covariate.name for covariate in outline.encoding.covariates}
    if not known:
        return "We used no covariates."
    names = [named(outline, name) for name in outline.order or sorted(known) if name in known]
    covariates = series(names) if len(names) <= MOST_NAMED else f"the {len(known):,} covariates in Table 1"
    return f"We adjusted for {covariates}{assuming}."


def rows_analysed(analyses: list[Analysis]) -> str:
    counts = {}
    lost = []
    for analysis in analyses:
        census = analysis.census
        name = outcome_of(analysis.outline)
        reasons = [f"{count:,} because {reason}" for reason, count in analysis.outline.exclusions.items()]
        some = f"Of {counted(census.read, 'row')}, we excluded {series(reasons)}, and analysed {census.analysed:,}."
        counts[name] = some if reasons else f"All {census.read:,} rows were analysed."
        if missing := census.analysed - analysis.n_used:
            lost.append(f"The outcome {name} was missing in {missing:,} of them.")
    distinct = set(counts.values())
    sentences = distinct if len(distinct) == 1 else [f"For {name}: {words}" for name, words in counts.items()]
    return " ".join([*sentences, *(lost or ["None of them lacked an outcome."])])


def _cited_once(words: str) -> str:
    for key in gathered("REFERENCES"):
        before, citation, after = words.partition(f" ({key})")
        words = before + citation + after.replace(f" ({key})", "")
    return words


def _told(analyses: list[Analysis], steps: list[list[Finding]]) -> str:
    """What was done for all outcomes, and then for some."""
    owners: dict[str, list[str]] = {}
    for analysis, own in zip(analyses, steps, strict=True):
        for step in own:
            owners.setdefault(paragraph([labelled(analysis.outline, step)]), []).append(event_of(analysis.outline))
    by_lead: dict[str, list[str]] = {"": []}
    for words, names in owners.items():
        lead = f"For {series(names)}: " if len(names) < len(analyses) else ""
        by_lead.setdefault(lead, []).append(words)
    return _cited_once(" ".join(lead + " ".join(sentences) for lead, sentences in by_lead.items()).strip())


def _outcome(outline: Outline) -> str:
    return f"the {quantity_of(outline)}" if outline.outcome.levels else quantity_of(outline)


def methods(analyses: list[Analysis], shown: set[str]) -> list[str]:
    """For the outcomes of one study, whose report has the tables named in `shown`."""
    first = analyses[0]
    outcomes = series([_outcome(each.outline) for each in analyses])
    jointly = [finding("outcomes_jointly")] if len(analyses) > 1 and first.has_interval else []
    further = _told(analyses, [each.account.further_steps(shown) for each in analyses])
    software = finding("software", version=first.provenance.versions["deconfound"], seed=first.outline.spec.seed)
    return [
        f"{first.account.aim(outcomes)} {first.account.sample(analyses)}",
        _told(analyses, [[*each.account.steps(), *jointly] for each in analyses]),
        f"{further} {paragraph([software])}".strip(),
    ]
