"""The methods paragraphs, from the record of what ran."""

from contextlib import suppress

from deconfound.analysis import Analysis
from deconfound.diagnostics.balance import balance
from deconfound.diagnostics.comparison import regression
from deconfound.diagnostics.overlap import overlap
from deconfound.errors import DeconfoundError
from deconfound.findings import Finding, finding
from deconfound.inference.peers import SCARCE
from deconfound.report.names import (
    event_of,
    is_experiment,
    labelled,
    named,
    outcome_of,
    population_of,
    quantity_of,
    treatment_of,
)
from deconfound.report.numbers import counted, percent
from deconfound.report.references import REFERENCES
from deconfound.report.wording import paragraph
from deconfound.report.wording.steps import series

MOST_NAMED = 15  # covariates, beyond which the paragraph refers to Table 1


def _question(analyses: list[Analysis]) -> str:
    first = analyses[0]
    outline, levels = first.outline, first.outline.treatment.levels
    outcomes = series(["the " * bool(each.outline.outcome.levels) + quantity_of(each.outline) for each in analyses])
    if levels:
        arms = series([levels[arm] for arm in first.contrasts])
        target = f"the effect of {treatment_of(outline)} ({arms} against {levels[outline.treatment.chosen]})"
        target += f" on {outcomes}, {population_of(first)}"
    else:
        target = f"the dose-response curve of {outcomes} in {treatment_of(outline)}, and its average slope"
    known = {covariate.name for covariate in outline.encoding.covariates}
    names = [named(outline, name) for name in outline.order or sorted(known) if name in known]
    adjusted = series(names) if len(names) <= MOST_NAMED else f"the {len(known):,} covariates in Table 1"
    design = "a randomised experiment" if is_experiment(first) else "observational data"
    given = "" if is_experiment(first) else ", assuming no unmeasured confounding, positivity and consistency"
    covariates = f"We adjusted for {adjusted}{given}." if known else "We used no covariates."
    return f"Using {design}, we estimated {target}. {covariates}"


def _rows(analyses: list[Analysis]) -> str:
    counts, lost = {}, []
    for analysis in analyses:
        census, name = analysis.census, outcome_of(analysis.outline)
        reasons = [f"{count:,} because {reason}" for reason, count in analysis.outline.exclusions.items()]
        some = f"Of {counted(census.read, 'row')}, we excluded {series(reasons)}, and analysed {census.analysed:,}."
        counts[name] = some if reasons else f"All {census.read:,} rows were analysed."
        missing = census.analysed - analysis.n_used
        lost += [f"The outcome {name} was missing in {missing:,} of them."] * bool(missing)
    told = set(counts.values())
    sentences = told if len(told) == 1 else [f"For {name}: {words}" for name, words in counts.items()]
    return " ".join([*sentences, *(lost or ["None of them lacked an outcome."])])


def _cited_once(words: str) -> str:
    for key in REFERENCES:
        before, citation, after = words.partition(f" ({key})")
        words = before + citation + after.replace(f" ({key})", "")
    return words


def _in_order(steps: list[Finding]) -> list[Finding]:
    """The blanks were filled in before any model saw them."""
    return sorted(steps, key=lambda step: step.code != "blanks_flagged")


def _design(analysis: Analysis) -> list[Finding]:
    """What the rows' weights and clusters add to the estimator's own record."""
    spec, steps = analysis.outline.spec, []
    if spec.missing_outcome == "correct" and "the outcome is missing" in analysis.outline.exclusions:
        steps.append(finding("reweighted"))
    steps += [finding("sampling_weights", name=spec.weights)] if spec.weights else []
    if analysis.census.clusters and analysis.has_interval and spec.cluster:
        steps.append(finding("clustered", names=spec.clusters))
    if analysis.has_interval:
        steps.append(finding("confidence", level=percent(spec.level)))
        steps += [finding("arms_jointly")] * (len(analysis.contrasts) > 1)
    return steps


def _further(analysis: Analysis, shown: set[str]) -> list[Finding]:
    outline, steps = analysis.outline, []
    risks = bool(outline.outcome.levels and outline.treatment.levels)
    with suppress(DeconfoundError):
        steps += regression(analysis).findings
    steps += [finding("risk_scales")] * (risks and analysis.has_interval)
    if "overlap" in shown and outline.treatment.levels:
        table = overlap(analysis)
        facts = {"share": table.findings[0].facts["share"], "sizes": table.frame["effective_rows"].tolist()}
        steps.append(finding("overlap_checked", scarce=SCARCE, **facts))
    if "balance" in shown:
        largest = balance(analysis).frame["after"].abs().max()
        steps.append(finding("balance_checked", arms=bool(outline.treatment.levels), largest=largest))
    applies = {
        "subgroups": finding("subgroups_projected", names=list(outline.spec.subgroups)),
        "sensitivity": finding("sensitivity_bounded", e_value=risks),
        "negative_controls": finding("controls_checked", names=list(outline.spec.negative_controls)),
        "heterogeneity": finding("heterogeneity_tested"),
        "effect_by": finding("modifier_smoothed"),
        "best_linear": finding("modifiers_regressed"),
        "policy": finding("policy_valued"),
        "refute": finding("refitted"),
    }
    return steps + [step for name, step in applies.items() if name in shown]


def methods(analyses: list[Analysis], shown: set[str]) -> list[str]:
    """For the outcomes of one study, whose report has the tables named in `shown`."""
    first, alone = analyses[0], len(analyses) == 1

    def told(steps: list[list[Finding]]) -> str:
        """What was done for all outcomes, and then for some."""
        owners: dict[str, list[str]] = {}
        for each, own in zip(analyses, steps, strict=True):
            for step in own:
                owners.setdefault(paragraph([labelled(each.outline, step)]), []).append(event_of(each.outline))
        groups: dict[str, list[str]] = {"": []}
        for words, names in owners.items():
            groups.setdefault(f"For {series(names)}: " * (len(names) < len(analyses)), []).append(words)
        return _cited_once(" ".join(lead + " ".join(sentences) for lead, sentences in groups.items()).strip())

    jointly = [finding("outcomes_jointly")] * (not alone and first.has_interval)
    software = finding("software", version=first.provenance.versions["deconfound"], seed=first.outline.spec.seed)
    return [
        f"{_question(analyses)} {_rows(analyses)}",
        told([[*_in_order(each.answer.steps), *_design(each), *jointly] for each in analyses]),
        f"{told([_further(each, shown) for each in analyses])} {paragraph([software])}".strip(),
    ]
