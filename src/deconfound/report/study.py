"""A study in words: who was analysed, what is assumed, and the arguments that repeat it."""

from dataclasses import asdict
from typing import Any

import numpy as np
import tomli_w

from deconfound.analysis import Analysis
from deconfound.family import Family
from deconfound.report.names import is_experiment, named, outcome_of, treatment_of
from deconfound.report.numbers import number

POSITIVITY = {
    "ate": "every kind of row could have had each treatment",
    "att": "every kind of treated row could have gone untreated",
    "atc": "every kind of untreated row could have been treated",
    "overlap": "some kinds of row could have had each treatment",
}


def who(analysis: Analysis) -> list[str]:
    outline, census, treatment = analysis.outline, analysis.census, analysis.outline.treatment
    lines = [f"{f'{census.analysed:,} of' if outline.exclusions else 'All'} {census.read:,} rows were analysed."]
    lines += [f"{count:,} were excluded because {reason}." for reason, count in outline.exclusions.items()]
    if missing := census.analysed - analysis.n_used:
        lines.append(f"{analysis.n_used:,} have an outcome. The {missing:,} that lack one stay in the population.")
    name = treatment.name + f" ({treatment_of(outline)})" * (treatment.name in outline.labels)
    if treatment.levels:
        counted = "with an outcome" if missing else "rows"
        sizes = ", ".join(f"{treatment.levels[arm]} ({census.observed[arm]:,} {counted})" for arm in treatment.order)
        lines.append(f"The treatment {name} is discrete: {sizes}. The first is the control.")
    else:
        doses = analysis.dose_response().support.grid()
        low, high = (number(each, np.ptp(doses) / 3) for each in doses[[0, -1]])
        lines.append(f"The treatment {name} is continuous, mostly from {low} to {high}.")
    if (followed := analysis.answer.follow_up) is not None:
        events, competing, censored, completed = followed[["events", "competing", "censored", "completed"]].sum()
        lines.append(
            f"By the horizon, {events:,} had the event, {f'{competing:,} had a competing event, ' * bool(competing)}"
            f"{censored:,} were censored, and {completed:,} were still followed without one."
        )
    if outline.spec.weights:
        lines.append(f"Rows are weighted by {named(outline, outline.spec.weights)}.")
    for name, count in zip(outline.spec.clusters, census.clusters, strict=False):
        lines.append(f"Rows fall in {count:,} clusters of {named(outline, name)}.")
    for each in outline.encoding.groupings:
        lines.append(f"Each level of {named(outline, each.name)} has an effect of its own.")
    return lines


def assumptions(analysis: Analysis) -> list[str]:
    outline, treatment = analysis.outline, treatment_of(analysis.outline)
    if is_experiment(analysis):
        lines = [f"Randomisation: {treatment} was assigned at random, with the stated chances, and is as assigned."]
    else:
        lines = [
            f"No unmeasured confounding: every common cause of {treatment} and {outcome_of(outline)} is among the "
            "covariates. The data cannot confirm this.",
            f"Positivity, or overlap: {POSITIVITY[outline.spec.estimand]}.",
        ]
    if outline.encoding.covariates:
        lines.append("The covariates were fixed before treatment: none is a consequence of it or of the outcome.")
    units = "rows" if not analysis.census.clusters else "clusters" if outline.spec.cluster else "groups"
    lines.append(f"Consistency: each value of {treatment} stands for one well-defined treatment.")
    lines.append(f"One row's treatment does not affect another's outcome, and {units} are independent.")
    if analysis.census.analysed > analysis.n_used:
        lines.append("Whether the outcome is missing depends only on the covariates and the treatment.")
    lines.append("Every row is followed from the moment its treatment was assigned.")
    if outline.spec.time:
        lines.append(
            "Censoring depends only on the covariates and the treatment, and every kind of row could have been "
            "followed to the horizon."
        )
    if outline.encoding.blank and not is_experiment(analysis):
        lines.append(
            "Whether a covariate is blank is unrelated to the outcome and to the effect, given the treatment and the "
            "covariates' true values."
        )
    return lines


def arguments(study: Analysis | Family) -> dict[str, Any]:
    """Those of `estimate`, other than the data and the method."""
    if isinstance(study, Analysis):
        return asdict(study.outline.spec)
    specs = {name: each.outline.spec for name, each in study.analyses.items()}
    first = next(iter(specs.values()))
    return asdict(first) | {
        "outcome": list(specs),
        "exclude": tuple(name for name in first.exclude if name not in specs),
        "event": {name: spec.event for name, spec in specs.items() if spec.event is not None} or None,
    }


def first_of(study: Analysis | Family) -> Analysis:
    return study if isinstance(study, Analysis) else next(iter(study.analyses.values()))


def spec_toml(study: Analysis | Family, data: str | None) -> str:
    """The study as `deconfound estimate --spec` reads it."""
    first = first_of(study)
    given = {"data": data} | arguments(study) | {"method": first.provenance.method, "data_sha256": first.outline.digest}
    return tomli_w.dumps({name: value for name, value in given.items() if value not in (None, (), {})})
