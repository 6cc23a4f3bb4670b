"""A result as plain values, ready for JSON."""

import json
from typing import Any

from deconfound.analysis import Analysis
from deconfound.diagnostics import cautions, subgroups
from deconfound.family import Family
from deconfound.report.headline import crude
from deconfound.report.study import arguments, first_of
from deconfound.report.summary import all_warnings, lead
from deconfound.report.wording import paragraph, sentence


def _of_one(analysis: Analysis) -> dict[str, Any]:
    outline, effects = analysis.outline, analysis.effects()
    single = len(analysis.contrasts) == 1
    out: dict[str, Any] = {
        name: effects[name][0] if single else None for name in ("estimate", "std_error", "ci_low", "ci_high")
    }
    out |= {
        "n_used": analysis.n_used,
        "warnings": [sentence(each) for each in cautions.cautions(analysis).findings],
        "headline": " ".join(lead(analysis)),
        "treatment_type": "discrete" if outline.treatment.levels else "continuous",
        "method": analysis.provenance.method,
        "n_rows": analysis.census.read,
        "n_missing_outcome": analysis.census.analysed - analysis.n_used,
        "excluded": outline.exclusions,
        "crude": {name: crude(analysis)[arm] for arm, name in analysis.contrasts.items()},
        "effects": effects.to_dict("records"),
    }
    if not outline.treatment.levels:
        out["curve"] = analysis.curve().to_dict("records")
    if analysis.answer.follow_up is not None:
        out["follow_up"] = analysis.answer.follow_up.to_dict("records")
    if analysis.answer.survival:
        out["survival"] = analysis.survival().to_dict("records")
    if analysis.answer.learners is not None:
        out["learners"] = analysis.answer.learners.to_dict("records")
    if controls := analysis.tables.get("negative_controls"):
        out["negative_controls"] = {
            "verdict": paragraph(controls.findings),
            "effects": controls.frame.to_dict("records"),
        }
    for name in outline.spec.subgroups:
        table = subgroups.chosen_subgroups(analysis, name)
        out.setdefault("subgroups", {})[name] = {
            "verdict": paragraph(table.findings),
            "effects": table.frame.to_dict("records"),
        }
    return out | _origin(analysis)


def _origin(study: Analysis | Family) -> dict[str, Any]:
    first = first_of(study)
    return {"spec": arguments(study), "data_sha256": first.outline.digest, "versions": first.provenance.versions}


def _of_several(family: Family) -> dict[str, Any]:
    return {
        "headline": " ".join(lead(family)),
        "warnings": all_warnings(family, alarms=True) + all_warnings(family, alarms=False),
        "effects": family.effects().to_dict("records"),
        "outcomes": {name: _of_one(each) for name, each in family.analyses.items()},
    } | _origin(family)


def as_dict(study: Analysis | Family) -> dict[str, Any]:
    facts = _of_one(study) if isinstance(study, Analysis) else _of_several(study)
    return json.loads(json.dumps(facts), parse_constant=lambda _: None)
