"""A study in words: who was analysed, and the arguments that repeat it."""

from typing import Any

import tomli_w

from deconfound.analysis import Analysis
from deconfound.family import Family
from deconfound.report.names import named, treatment_of
from deconfound.study.study import Outline


def rows_analysed(analysis: Analysis) -> list[str]:
    census = analysis.census
    exclusions = analysis.outline.exclusions
    some = f"{census.analysed:,} of" if exclusions else "All"
    lines = [f"{some} {census.read:,} rows were analysed."]
    lines += [f"{count:,} were excluded because {reason}." for reason, count in exclusions.items()]
    if missing := census.analysed - analysis.n_used:
        lines.append(f"{analysis.n_used:,} have an outcome. The {missing:,} that lack one stay in the population.")
    return lines


def treatment_named(outline: Outline) -> str:
    """Its column, and any label."""
    name = outline.treatment.name
    return f"{name} ({treatment_of(outline)})" if name in outline.labels else name


def sampling(analysis: Analysis) -> list[str]:
    outline = analysis.outline
    lines = []
    if outline.spec.weights:
        lines.append(f"Rows are weighted by {named(outline, outline.spec.weights)}.")
    if outline.spec.strata:
        lines.append(f"The sample is stratified by {named(outline, outline.spec.strata)}.")
    for name, count in zip(outline.spec.clusters, analysis.census.clusters, strict=False):
        lines.append(f"Rows fall in {count:,} clusters of {named(outline, name)}.")
    for each in outline.encoding.groupings:
        lines.append(f"Each level of {named(outline, each.name)} has an effect of its own.")
    return lines


def arguments(study: Analysis | Family) -> dict[str, Any]:
    """Those of its entry point, other than the data and the method."""
    first = first_of(study).account.arguments()
    if isinstance(study, Analysis):
        return first
    specs = {name: each.outline.spec for name, each in study.analyses.items()}
    return first | {
        "outcome": list(specs),
        "exclude": tuple(name for name in first["exclude"] if name not in specs),
        "event": {name: spec.event for name, spec in specs.items() if spec.event is not None} or None,
    }


def first_of(study: Analysis | Family) -> Analysis:
    return study if isinstance(study, Analysis) else next(iter(study.analyses.values()))


def spec_toml(study: Analysis | Family, data: str | None) -> str:
    """The study as the flag `--spec` reads it."""
    first = first_of(study)
    given = {"data": data} | arguments(study) | {"method": first.provenance.method, "data_sha256": first.outline.digest}
    return tomli_w.dumps({name: value for name, value in given.items() if value not in (None, (), {})})
