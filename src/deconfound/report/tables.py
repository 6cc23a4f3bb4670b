"""A result as tables and plain values."""

import json
from dataclasses import asdict
from html import escape
from typing import Any

from deconfound.analysis import Analysis
from deconfound.diagnostics import cautions
from deconfound.report import text
from deconfound.report.wording import sentence


def as_dict(analysis: Analysis) -> dict[str, Any]:
    outline, effects = analysis.outline, analysis.effects()
    single = len(analysis.contrasts) == 1
    out: dict[str, Any] = {
        name: effects[name][0] if single else None for name in ("estimate", "std_error", "ci_low", "ci_high")
    }
    out |= {
        "n_used": analysis.n_used,
        "warnings": [sentence(each) for each in cautions.cautions(analysis).findings],
        "headline": " ".join(text.warnings(analysis, alarms=True) + text.headline(analysis)),
        "treatment_type": "discrete" if outline.treatment.levels else "continuous",
        "method": analysis.provenance.method,
        "n_rows": analysis.census.read,
        "n_missing_outcome": analysis.census.analysed - analysis.n_used,
        "excluded": outline.exclusions,
        "crude": {name: text.crude(analysis)[arm] for arm, name in analysis.contrasts.items()},
        "effects": effects.to_dict("records"),
    }
    if not outline.treatment.levels:
        out["curve"] = analysis.curve().to_dict("records")
    if analysis.answer.learners is not None:
        out["learners"] = analysis.answer.learners.to_dict("records")
    out |= {"spec": asdict(outline.spec), "data_sha256": outline.digest, "versions": analysis.provenance.versions}
    return json.loads(json.dumps(out), parse_constant=lambda _: None)


def notebook_html(analysis: Analysis) -> str:
    lead = text.warnings(analysis, alarms=True) + text.headline(analysis)
    notes = "".join(f"<li>{escape(warning)}</li>" for warning in text.warnings(analysis, alarms=False))
    table = text.shown(analysis.effects()).to_html(index=False, escape=True)
    # These classes keep MathJax away from dollar signs in the user's names.
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(" ".join(lead))}</p>{table}<ul>{notes}</ul></div>'
