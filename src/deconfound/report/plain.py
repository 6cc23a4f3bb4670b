"""A result as plain values, ready for JSON."""

import json
from typing import Any

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis
from deconfound.diagnostics.summaries import chosen_subgroups
from deconfound.family import Family
from deconfound.report.headline import gravest_first
from deconfound.report.study import arguments, first_of
from deconfound.report.summary import all_warnings, lead
from deconfound.report.wording import paragraph, sentence


def _of_one(analysis: Analysis) -> dict[str, Any]:
    outline = analysis.outline
    effects = analysis.effects()
    crude = analysis.design.crude()
    single = len(analysis.contrasts) == 1
    out: dict[str, Any] = {
        name: effects[name][0] if single else None for name in ("estimate", "std_error", "ci_low", "ci_high", "p_value")
    }
    out |= {
        "n_used": analysis.n_used,
        "warnings": [sentence(each) for each in gravest_first(analysis)],
        "headline": " ".join(lead(analysis)),
        "treatment_type": analysis.exposure.kind,
        "method": analysis.provenance.method,
        "n_rows": analysis.census.read,
        "n_missing_outcome": analysis.census.analysed - analysis.n_used,
        "excluded": outline.exclusions,
        "crude": {name: crude[arm] for arm, name in analysis.contrasts.items() if arm in crude},
        "effects": effects,
    }
    out |= analysis.account.details()
    if analysis.answer.learners is not None:
        out["learners"] = analysis.answer.learners
    if controls := analysis.tables.get("negative_controls"):
        out["negative_controls"] = {
            "verdict": paragraph(controls.findings),
            "effects": controls.frame,
        }
    for name in outline.spec.subgroups:
        table = chosen_subgroups(analysis, name)
        out.setdefault("subgroups", {})[name] = {
            "verdict": paragraph(table.findings),
            "effects": table.frame,
        }
    return out | _origin(analysis)


def _origin(study: Analysis | Family) -> dict[str, Any]:
    first = first_of(study)
    return {"spec": arguments(study), "data_sha256": first.outline.digest, "versions": first.provenance.versions}


def _of_several(family: Family) -> dict[str, Any]:
    return {
        "headline": " ".join(lead(family)),
        "warnings": all_warnings(family, alarms=True) + all_warnings(family, alarms=False),
        "effects": family.effects(),
        "outcomes": {name: _of_one(each) for name, each in family.analyses.items()},
    } | _origin(family)


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return value.to_dict("records")
    return value.item() if isinstance(value, np.generic) else str(value)  # a date


def as_dict(study: Analysis | Family) -> dict[str, Any]:
    facts = _of_one(study) if isinstance(study, Analysis) else _of_several(study)
    return json.loads(json.dumps(facts, default=_plain), parse_constant=lambda _: None)
